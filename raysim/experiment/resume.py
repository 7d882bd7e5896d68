"""Take up a run's folder again: the same job, on the same data, hosted in the same way."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from raysim.experiment.prepare import Prepared
from raysim.experiment.start import as_at_start
from raysim.job.load import JobSource, load_job
from raysim.job.overrides import split_key
from raysim.job.schema.cluster import Resources, load_resources
from raysim.job.schema.data import keys_of_source
from raysim.job.schema.job import Job
from raysim.job.user_code.objects import Objects, keys_saying_python
from raysim.job.user_code.plugins import argument_for
from raysim.results import checkpoint
from raysim.results.folder import JOB, MODEL, RunFolder, job_digest
from raysim.results.live import ends_at
from raysim.results.locks import sole_driver
from raysim.results.tables import FINAL, LIVE
from raysim.util.errors import InputError

_LENGTH = ("rounds", "duration")
_CHECKED = ("path", "spelling")  # The data's checksum shows that these changed nothing.


def job_to_resume(folder: RunFolder, overrides: Mapping[str, Any], given: Objects) -> Job | None:
    """`None` if the run is finished, and is not asked to go on."""
    if folder.info["trainer"] is None:
        raise InputError(f"{folder.path}: is a plan, so there is nothing to resume.")
    for key in overrides:
        if key.lower() not in _LENGTH and split_key(key)[-1].lower() not in _CHECKED:
            raise InputError(
                f"{key}: a resumed run may change only rounds, duration and a moved file's path."
            )
    moved = {key: value for key, value in overrides.items() if key.lower() not in _LENGTH}
    before, job = (load_job(folder.path / JOB, each, given) for each in (moved, overrides))
    if folder.info.get("digests", {}).get("job") not in (None, job_digest(folder.path / JOB)):
        raise InputError(f"{folder.path / JOB}: has been edited since the run began. Put it back.")
    for key in given.methods().keys() - keys_saying_python(
        JobSource.read(folder.path / JOB).tables
    ):
        raise InputError(
            f"{argument_for(key)}: the run was not given this from Python, so it cannot be given "
            "on resume. Leave it out."
        )
    done = checkpoint.round_of(checkpoint.latest(folder.path))
    is_finished = folder.info["status"] == "finished"
    done = max(done, before.rounds or 0) if is_finished and not done else done
    if job.rounds and job.rounds < done + (job.rounds != before.rounds):
        raise InputError(
            f"rounds: must be above the {done:,} that the run has, not {job.rounds:,}."
        )
    if job.duration and job.duration < (before.duration or job.duration + 1):
        raise InputError("duration: a resumed run may only be given a longer duration than it had.")
    is_same = (job.rounds, job.duration) == (before.rounds, before.duration)
    if folder.info["format_version"] < 3 and "in_memory" in keys_of_source(job.data.source):
        # Those formats read every Dataset and mapped file once, into memory.
        job = job.model_copy(update={"data": job.data.model_copy(update={"in_memory": True})})
    return None if is_finished and is_same and not folder.info.get("stopped_by_callback") else job


def hosting_of(
    folder: RunFolder, cluster: Path | None, actors: int | str | None, address: str | None
) -> tuple[Resources, int | None]:
    """The resources and each actor's threads: those that the run had, unless told otherwise."""
    had = [actor for actor in folder.info["actors"] if actor["role"] == "client"]
    keys = {} if cluster else folder.info.get("cluster", {})
    if str(actors) == "0":
        keys = {key: keys[key] for key in keys if key not in ("address", "pin")}
    resources = load_resources(cluster, actors, address, keys)
    if had and keys.get("actors") == resources.actors == 0:
        return resources, had[0].get("threads")
    if not had or actors is not None or (cluster and "actors" in resources.model_fields_set):
        return resources, None
    return resources.model_copy(update={"actors": len(had)}), had[0].get("threads")


def as_it_began(folder: RunFolder, prepared: Prepared) -> Prepared:
    """Refuse other data or rules than the run had, and start from the weights that it had."""
    had, has = folder.info.get("digests", {}), prepared.digests()
    for name in ("data", "traces"):
        if had.get(name, has[name]) != has[name]:
            raise InputError(
                f"{folder.path}: the {name} that its job names has changed since the run began, so "
                "it cannot continue. Put the files back, or start a new run."
            )
    if had.get("state", has.get("state")) != has.get("state"):
        raise InputError(
            f"{folder.path}: the run began with another number of rules, with other state or "
            "columns in them, or with another kind of schedule. Pass the objects that it had."
        )
    with sole_driver(folder.path):
        if found := checkpoint.latest(folder.path):
            for _ in checkpoint.read(found):
                pass  # A damaged one is refused before anything is changed.
            ends_at(folder.path, checkpoint.round_of(found))
    spec = as_at_start(folder.path, prepared.model_spec, had.get("frozen"))
    if folder.info["format_version"] == 1:
        _keep_format_1(folder.path)
    return replace(prepared, model_spec=spec)


def _keep_format_1(path: Path) -> None:
    """It has no checkpoint, so it is run again from its start. What it held stays, in a folder."""
    kept = path / "format-1"
    if not kept.exists():
        names = {"run.json", JOB, MODEL, *(f"{table}.parquet" for table in (*LIVE, *FINAL))}
        partial = path / ".format-1"
        shutil.copytree(
            path,
            partial,
            dirs_exist_ok=True,
            ignore=lambda here, found: set(found) - names if Path(here) == path else (),
        )
        partial.rename(kept)
