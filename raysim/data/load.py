"""Load a job's data: its summary and its shards."""

from pathlib import Path
from typing import Any

from raysim.data.deal import deal
from raysim.data.shards import Dataset, DataSummary, Shards
from raysim.data.sources import cifar, digits, generated, idx, in_memory, leaf, npz
from raysim.data.text import rows as text
from raysim.data.ties import check_ties
from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import seeded


def load_data(job: Job, given: Any = None) -> tuple[Job, DataSummary, Shards]:
    """The job, the data summary and the shards.

    The job comes back because data that names its clients decides the sizes of the segments.
    `given` is what was handed to `raysim.run` as `data`.
    """
    job, data_summary, shards = _loaded(job, given)
    check_ties(job, data_summary)
    return job, data_summary, shards


def _loaded(job: Job, given: Any) -> tuple[Job, DataSummary, Shards]:
    if job.data.source == "quadratic":
        return job, *generated.quadratic(job)
    if job.data.source == "synthetic":
        return job, *generated.synthetic(job)
    return deal(job, _dataset(job, given))


def _dataset(job: Job, given: Any) -> Dataset:
    data = job.data
    path = Path(data.path) if data.path else None
    match data.source:
        case "digits":
            return digits.read()
        case "cifar10":
            return cifar.read(path)
        case "leaf":
            return leaf.read(data, job.model)
        case "text":
            return text.read(data)
        case "python":
            with seeded(job.seed, purpose="transforms"):
                return in_memory.read(given, job.model)
        case "table":
            from raysim.data.table import read  # which loads Arrow

            return read.from_files(data) if given is None else read.from_frames(data, given)
        case "npz":
            assert data.path
            return npz.read(data.path, job.model)
        case _:
            return idx.read(data.source, path)
