"""Training, planning and resuming a joint job. Torch and Ray are imported only once needed."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from raysim.experiment.joint.rounds import Rounds
from raysim.job.load import JobLike, job_name, load_joint
from raysim.job.overrides import split_key
from raysim.job.schema.cluster import load_resources
from raysim.job.schema.joint import JointJob
from raysim.job.user_code.objects import Objects
from raysim.joint import protocol
from raysim.joint.clock import VirtualClock, WaitingClock
from raysim.joint.results import checkpoint
from raysim.joint.results.folder import JointFolder, check_room, folder_again, new_folder
from raysim.joint.results.history import History
from raysim.joint.results.run import JointRun
from raysim.joint.sites.matched import MatchedSite
from raysim.joint.timeline import Timeline
from raysim.results.checkpoint import latest, round_of
from raysim.results.folder import JOB, fresh_folder
from raysim.util.errors import InputError
from raysim.vertical.in_process import InProcessSites
from raysim.vertical.matching import check_available
from raysim.vertical.protocol import Sites

Overrides = Mapping[str, Any] | None


def train(
    job: JobLike, out: Path | None, overrides: Overrides, actors: int | str | None, progress: bool
) -> JointRun:
    checked = _checked(job, out, overrides)
    has_actors = _has_actors(actors, checked)
    with _hosted(checked, has_actors, out or Path("runs")) as (sites, clock):
        matched = protocol.match(checked, sites)
        timeline = Timeline(matched)
        protocol.start(matched.job, sites)
        with new_folder(out or fresh_folder(job_name(job))) as folder:
            rounds = Rounds(matched, timeline, clock, sites, folder, History())
            rounds.play(job_name(job), has_actors, progress)
    return JointRun(folder.path)


def plan(job: JobLike, out: Path | None, overrides: Overrides, progress: bool) -> JointRun:
    """The tables are read and matched in this process, as the times depend on their sizes."""
    checked, name = _checked(job, out, overrides), f"{job_name(job)}-plan"
    sites = InProcessSites({site: MatchedSite() for site in checked.sites})
    matched = protocol.match(checked, sites)
    timeline = Timeline(matched)
    with new_folder(out or fresh_folder(name)) as folder:
        rounds = Rounds(matched, timeline, VirtualClock(sites), None, folder, History())
        rounds.play(name, False, progress)
    return JointRun(folder.path)


def resume(path: Path, overrides: Overrides, actors: int | str | None, progress: bool) -> JointRun:
    with folder_again(path) as folder:
        if job := _job_to_resume(folder, overrides or {}):
            has_actors = folder.info["actors"] > 0 if actors is None else _has_actors(actors, job)
            with _hosted(job, has_actors, path) as (sites, clock):
                matched = protocol.match(job, sites)
                timeline = Timeline(matched)
                protocol.start(job, sites)
                history = checkpoint.restore(folder.path, job, sites)
                rounds = Rounds(matched, timeline, clock, sites, folder, history)
                rounds.play(folder.info["name"], has_actors, progress)
    return JointRun(folder.path)


def refuse(given: Objects, **arguments: Any) -> None:
    """Arguments of `plan` and `resume` that mean nothing for a joint job."""
    for name, value in (vars(given) | arguments).items():
        if value is not None:
            reason = (
                "its sites run on this machine, where their files are"
                if name in ("cluster", "address")
                else "its tables, models and rounds all come from its job"
            )
            raise InputError(f"{name}: does not apply to joint training, as {reason}. Remove it.")


def _checked(job: JobLike, out: Path | None, overrides: Overrides) -> JointJob:
    checked = load_joint(job, overrides)
    check_available(checked.matching)
    if out is not None:
        check_room(out)
    return checked


def _has_actors(actors: int | str | None, job: JointJob) -> bool:
    count = load_resources(None, actors).actors
    if isinstance(count, int) and count not in (0, len(job.sites)):
        raise InputError(
            f"--actors: each of the {len(job.sites)} sites is an actor of its own, so there cannot "
            f"be {count}. Leave it out, or give 0 to run in this process."
        )
    return count != 0


def _job_to_resume(folder: JointFolder, overrides: Mapping[str, Any]) -> JointJob | None:
    """`None` if the run is finished, and is not asked to go on."""
    if not folder.info["trained"]:
        raise InputError(f"{folder.path}: is a plan, so there is nothing to resume.")
    moved = {key: overrides[key] for key in overrides if key.lower() not in ("rounds", "duration")}
    for key in moved:
        if split_key(key)[-1].lower() != "path":
            raise InputError(
                f"{key}: a resumed run may change only rounds, duration and a moved file's path."
            )
    before, job = (load_joint(folder.path / JOB, each) for each in (moved, overrides))
    folder.check_unchanged(job)
    check_available(job.matching)
    if job.rounds < (done := round_of(latest(folder.path))):
        raise InputError(f"rounds: must be at least the {done:,} that the run has.")
    if job.duration and job.duration < (before.duration or job.duration + 1):
        raise InputError("duration: a resumed run may only be given a longer duration than it had.")
    return None if folder.info["status"] == "finished" and job == before else job


@contextlib.contextmanager
def _hosted(job: JointJob, has_actors: bool, out: Path) -> Iterator[tuple[Sites, VirtualClock]]:
    is_wall = job.clock == "wall"
    with contextlib.ExitStack() as stack:
        if has_actors:
            from raysim.cluster.actors.joint_sites import joint_site_actors
            from raysim.cluster.wall_clock.joint import JointWallClock

            actors = stack.enter_context(joint_site_actors(job, out))
            yield (
                actors,
                JointWallClock(actors, job.time_scale) if is_wall else VirtualClock(actors),
            )
        else:
            from raysim.joint.sites.networks import one_thread
            from raysim.joint.sites.training import TrainingSite

            stack.enter_context(one_thread())
            sites = InProcessSites({name: TrainingSite() for name in job.sites})
            yield sites, WaitingClock(sites, job.time_scale) if is_wall else VirtualClock(sites)
