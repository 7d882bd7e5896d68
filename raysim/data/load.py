"""From a job to its census and its shards."""

from pathlib import Path

from raysim.data import digits, generated, idx, npz
from raysim.data.deal import deal
from raysim.data.shards import Census, Dataset, Shards
from raysim.job.schema import Data, Job


def load_data(job: Job) -> tuple[Census, Shards]:
    if job.data.source == "quadratic":
        return generated.quadratic(job)
    if job.data.source == "synthetic":
        return generated.synthetic(job)
    return deal(job, _dataset(job.data))


def _dataset(data: Data) -> Dataset:
    if data.source == "digits":
        return digits.read()
    if data.source == "npz":
        assert data.path
        return npz.read(Path(data.path))
    return idx.read(data.source, Path(data.path) if data.path else None)
