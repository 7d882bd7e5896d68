"""A job's data and traces: read, and checksummed so that a resume or a sweep sees a change."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raysim.data.load import load_data
from raysim.data.shards import DataSummary, Shards
from raysim.data.sources.function import Recipe, Survey
from raysim.job.checks.resolve import counted, with_segments
from raysim.job.schema.job import Job
from raysim.job.schema.values import is_reference
from raysim.util.stores import local_copy

Surveyor = Callable[[Recipe], list[Survey]]


def read_data(job: Job, data: Any, survey: Surveyor) -> tuple[Job, DataSummary, Shards]:
    """The job comes back with its segments' sizes. `data` is what was handed to `raysim.run`."""
    if is_reference(job.data.source) or "data.source" in job.given:
        job = with_segments(job, counted(job.segments))
        recipe = Recipe.of(job)
        return job, *recipe.data_summary(survey(recipe))
    return load_data(job, data)


def data_digest(data_summary: DataSummary, shards: Shards) -> str:
    return hashlib.sha256(f"{shards.digest()} {data_summary.names}".encode()).hexdigest()


def traces_digest(job: Job) -> str:
    return hashlib.sha256(
        b"".join(Path(local_copy(path)).read_bytes() for path in trace_files(job))
    ).hexdigest()


def trace_files(job: Job) -> list[str]:
    segments = job.segments.values()
    return [*dict.fromkeys(f.path for each in segments for f in (each.trace, each.capacity) if f)]
