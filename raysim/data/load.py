"""Load a job's data: its summary and its shards."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from raysim.data.arrays import with_targets
from raysim.data.deal import are_whole, deal
from raysim.data.long_tail import long_tailed
from raysim.data.shards import Dataset, DataSummary, Shards
from raysim.data.sources import cifar, digits, generated, idx, in_memory, leaf, npz
from raysim.data.text import passages
from raysim.data.text import rows as text
from raysim.data.ties import check_ties
from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import seeded
from raysim.util.stores import local_copy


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
    dataset = _dataset(job, given)
    is_dealt_by_label = job.data.partition not in (None, "iid") or any(
        each.labels for each in job.segments.values()
    )
    # A table has its own way to say whether its numbers are classes.
    reads_labels = is_dealt_by_label or job.data.long_tail is not None
    needs_classes = reads_labels and job.data.source != "table" and not job.data.task
    are_classes = job.data.task == "classification" or (needs_classes and are_whole(dataset.y))
    x, y = with_targets(dataset.x, dataset.y, are_classes, "y")
    test = dataset.test and with_targets(*dataset.test, are_classes, "y_test")
    dataset = replace(dataset, x=x, y=y, test=test)
    if job.data.long_tail is not None:
        dataset = long_tailed(dataset, job.data.long_tail, job.seed)
    return deal(job, dataset)


def _dataset(job: Job, given: Any) -> Dataset:
    data = job.data
    if data.path:
        data = data.model_copy(update={"path": local_copy(data.path)})
    path = Path(data.path) if data.path else None
    match data.source:
        case "digits":
            return digits.read()
        case "cifar10":
            return cifar.read(path)
        case "leaf":
            return leaf.read(data, job.model)
        case "text" | "shakespeare" if data.tokenizer:
            return passages.read(data, job.model)
        case "text" | "shakespeare":
            return text.read(data)
        case "python":
            with seeded(job.seed, purpose="transforms"):
                return in_memory.read(given, job)
        case "huggingface":
            from raysim.data.sources.named_columns import saved_in  # which loads Pillow

            return in_memory.read(saved_in(str(path)), job)
        case "images":
            from raysim.data.sources import images

            return images.read(data, job.model)
        case "table":
            from raysim.data.table import read  # which loads Arrow

            return (
                read.from_files(data, job.model)
                if given is None
                else read.from_frames(data, job.model, given)
            )
        case "npz":
            assert data.path
            return npz.read(data.path, job.model)
        case _:
            return idx.read(data.source, path)
