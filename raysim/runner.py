"""One job from its files to its finished folder, twins and report included."""

import errno
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from raysim.data.function import Recipe, Survey
from raysim.data.shards import Shards
from raysim.engine.setup import Setup
from raysim.errors import DivergedError, InputError, MachineError, RunError
from raysim.job.cluster import Resources
from raysim.job.tracebacks import described, is_users
from raysim.job.variants import ideal_twin, pooled_twin
from raysim.prepared import Prepared
from raysim.report.bar import progress_bar
from raysim.report.home import load_matplotlib
from raysim.results import checkpoint
from raysim.results.folder import CHECKPOINT, INFO, JOB, TWINS, RunFolder, write_atomically
from raysim.results.progress import Ending, Progress

Actors = list[dict[str, Any]]


class Crew(Protocol):
    """What plays a job's rounds: Ray actors, or the planner."""

    trains: bool
    resources: Resources

    def survey(self, recipe: Recipe) -> list[Survey]:
        """The sizes of the shards that a user's function makes."""

    def check(self, setup: Setup, shards: Shards) -> None:
        """Refuse a job that it cannot take. Starts nothing."""

    def load(self, setup: Setup, shards: Shards) -> Actors: ...

    def run(
        self, watch: Callable[[Progress], None], recovered: Callable[[str, Actors], None]
    ) -> Ending:
        """From the folder's checkpoint, if it has one. `recovered` is told of each loss."""


def execute(
    crew: Crew,
    prepared: Prepared,
    path: Path,
    label: str,
    progress: bool,
    report: bool = True,
    name: str | None = None,
) -> None:
    """Run one job in a new folder."""
    with RunFolder.new(path, prepared.written, crew.trains, name) as folder:
        carry_on(crew, prepared, folder, label, progress, report)


def carry_on(
    crew: Crew, prepared: Prepared, folder: RunFolder, label: str, progress: bool, report: bool
) -> None:
    """Run a job as far as it goes, and leave run.json saying how it ended."""
    try:
        _describe(crew, prepared, folder)
        ending = _play(crew, prepared, folder, label, progress)
        folder.add_notes(ending.notes)
        folder.update(ended_early=ending.ended_early, method_remembers=ending.remembers)
        if crew.trains and ending.progress.rounds:
            _run_twins(crew, prepared, folder, ending.progress.rounds, progress, report)
        if report:
            load_matplotlib()
            from raysim.report.page import write_report

            write_report(folder.path)
        folder.end(ending.status)
    except (KeyboardInterrupt, SystemExit) as stop:
        folder.end("interrupted")
        _say_where(stop, folder.path, crew)
        raise
    except Exception as error:
        told = _as_told(error)
        folder.end("failed", error=str(told))
        _say_where(told, folder.path, crew)
        if told is error:
            raise
        raise told from error


def _describe(crew: Crew, prepared: Prepared, folder: RunFolder) -> None:
    folder.begin(prepared.written, prepared.digests() if crew.trains else {})
    folder.add_notes([*prepared.census.notes, *prepared.blueprint.notes])
    folder.describe_data(prepared.census.classes, prepared.census.features)
    if crew.trains:
        reason, keys = prepared.blueprint.looped_because, crew.resources.as_written()
        folder.update(trainer="loop" if reason else "stacked", looped_because=reason, cluster=keys)
        if prepared.blueprint.weights and crew.resources.checkpoint_every:
            (folder.path / CHECKPOINT).mkdir(exist_ok=True)
            start = folder.path / CHECKPOINT / checkpoint.START
            write_atomically(start, prepared.blueprint.weights, durable=True)


def _play(crew: Crew, prepared: Prepared, folder: RunFolder, label: str, progress: bool) -> Ending:
    with progress_bar(prepared.job, label, progress) as (move, say):

        def watch(now: Progress) -> None:
            move(now)
            if now.warning and now.warning not in folder.info["notes"]:
                say(now.warning)
                folder.add_notes([now.warning])

        def recovered(loss: str, actors: Actors) -> None:
            say(f"{loss}. It has been replaced.")
            folder.update(actors=actors, losses=[*folder.info.get("losses", []), loss])

        actors = crew.load(prepared.setup(folder.path), prepared.shards)
        folder.update(status="running", actors=actors)
        if any(actor.get("gpus") and actor["device"] == "cpu" for actor in actors):
            folder.add_notes(["torch found no CUDA device, so training ran on the CPU."])
        return crew.run(watch, recovered)


def _run_twins(
    crew: Crew, prepared: Prepared, folder: RunFolder, rounds: int, progress: bool, report: bool
) -> None:
    for name in dict.fromkeys(prepared.written.audit.twins):
        job = (ideal_twin if name == "ideal" else pooled_twin)(prepared.written, rounds)
        path = folder.path / TWINS / name
        try:
            twin = prepared.changed(job)
            crew.check(twin.setup(path), twin.shards)
            if not (is_begun := (path / INFO).exists()):
                (path / JOB).unlink(missing_ok=True)  # The run was killed as this twin began.
            with RunFolder.again(path) if is_begun else RunFolder.new(path, job, True) as own:
                carry_on(crew, twin, own, f"{name} twin", progress, report)
        except (InputError, RunError) as error:
            if isinstance(error, MachineError) or isinstance(error.__cause__, OSError):
                raise
            folder.add_notes([f"There is no {name} twin. {error}"])


def _as_told(error: Exception) -> Exception:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunError("The disk is full. Make room, and the run can go on.")
    if is_users(error) and not isinstance(error, InputError | RunError):
        return RunError(described(error))
    if isinstance(error, OSError):
        return RunError(f"The results could not be written: {error}")
    return error


def _say_where(error: BaseException, path: Path, crew: Crew) -> None:
    error.__notes__ = [f"The rounds that were finished are in {path}"]
    if crew.trains and checkpoint.latest(path) and not isinstance(error, DivergedError):
        error.__notes__.append(f"To go on from there: raysim resume {shlex.quote(str(path))}")
