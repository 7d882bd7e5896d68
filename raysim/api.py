"""The functions that `import raysim` offers.

Heavy packages are imported where they are first needed, so a bad job is refused at once.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysim.arrays import Array
from raysim.data.load import load_data
from raysim.data.shards import Census, Shards
from raysim.engine.setup import Setup
from raysim.errors import InputError, RunError
from raysim.job.cluster import load_resources
from raysim.job.load import JobLike, job_name, load_job
from raysim.job.schema import Job
from raysim.report.bar import progress_bar
from raysim.results.folder import RunFolder, check_free, fresh_folder

if TYPE_CHECKING:
    from raysim.cluster.crew import Crew
    from raysim.results.run import Run

PathLike = str | os.PathLike[str]


def run(
    job: JobLike,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    cluster: PathLike | None = None,
    actors: int | str | None = None,
    progress: bool = True,
) -> "Run":
    """Run a job and return its results.

    Args:
        job: A TOML file, the name of a bundled job, or a dictionary of the same keys.
        out: The folder for the results; by default a new one under `runs/`.
        overrides: Values by dotted key, such as `{"round.deadline": 30}`. `None` removes a key.
        cluster: A cluster file, which says what the actors are given.
        actors: How many client actors: a number, `"per-client"` or `"auto"`.
        progress: Whether to show a progress bar.

    Raises:
        InputError: The job or an argument is wrong. Nothing was started or written.
        RunError: The run failed. The rounds that it finished are in `out`.
    """
    checked = load_job(job, overrides)
    resources = load_resources(cluster, actors)
    if out is not None:
        check_free(Path(out))
    prepared = prepare(checked)

    from raysim.cluster.crew import Crew

    with Crew(resources) as crew:
        crew.place(checked, prepared.shards)
        folder = fresh_folder(job_name(job)) if out is None else Path(out)
        execute(crew, prepared, folder, job_name(job), progress)
    return load(folder)


def load(path: PathLike) -> "Run":
    """Open a run's folder, finished or not."""
    from raysim.results.run import Run

    return Run(path)


@dataclass(frozen=True)
class Prepared:
    """A job with its files read and checked."""

    job: Job
    census: Census
    shards: Shards
    weights: Array | None


def prepare(job: Job) -> Prepared:
    census, shards = load_data(job)
    weights = None
    if job.model.weights:
        from raysim.models.builtin import build
        from raysim.models.flat import read_weights

        weights = read_weights(Path(job.model.weights), build(job, census))
    return Prepared(job, census, shards, weights)


def execute(crew: "Crew", prepared: Prepared, path: Path, label: str, progress: bool) -> None:
    """Run one job on a crew, and leave run.json saying how it ended."""
    job, census = prepared.job, prepared.census
    folder = RunFolder(path, job)
    try:
        folder.add_notes(list(census.notes))
        with progress_bar(job, label, progress) as watch:
            actors = crew.load(
                Setup(job, census, path.resolve(), prepared.weights), prepared.shards
            )
            folder.update(status="running", actors=actors, trainer=job.local.trainer)
            if any(actor.get("gpus") and actor["device"] == "cpu" for actor in actors):
                folder.add_notes(["torch found no CUDA device, so training ran on the CPU."])
            ending = crew.run(watch)
    except (KeyboardInterrupt, SystemExit) as stop:
        folder.update(status="interrupted")
        stop.add_note(f"The rounds that were finished are in {path}")
        raise
    except Exception as error:
        folder.update(status="failed", error=str(error))
        if isinstance(error, InputError | RunError):
            error.add_note(f"The rounds that were finished are in {path}")
        raise
    folder.add_notes(ending.notes)
    folder.update(status=ending.status, ended_early=ending.ended_early)
