"""Deal one data set to a job's clients: first to segments, then to clients, then train or test."""

import numpy as np
from numpy.random import Generator

from raysim.arrays import Array, Floats, Ints, offsets
from raysim.data import partition
from raysim.data.distortion import Distortion
from raysim.data.shards import Census, Dataset, Rows, StoredShards, Task
from raysim.draws import Draws
from raysim.errors import InputError
from raysim.job.schema import Data, Job
from raysim.job.values import per_client

DEFAULT_TEST_FRACTION = 0.2


def deal(job: Job, dataset: Dataset) -> tuple[Census, StoredShards]:
    _check(job, dataset)
    rng = Draws(job.seed, "partition").generator()
    labels = dataset.y if dataset.has_labels else np.zeros(len(dataset.y), np.int64)
    owners, repaired = _owners(job, labels, rng)
    rows = _shuffled_shards(dataset.x, dataset.y, owners, job.clients, rng)
    notes: tuple[str, ...] = ()
    if dataset.test is None:
        fraction = job.data.test_fraction
        kept = held_out(rows.counts, DEFAULT_TEST_FRACTION if fraction is None else fraction)
        train = Rows(rows.x, rows.y, rows.starts + kept, rows.counts - kept).copied()
        test = Rows(rows.x, rows.y, rows.starts, kept).copied()
    else:
        x, y = dataset.test
        test_labels = y if dataset.has_labels else np.zeros(len(y), np.int64)
        test_owners = partition.like_training(test_labels, labels, owners, job.clients, rng)
        train, test = rows, _shuffled_shards(x, y, test_owners, job.clients, rng)
        notes += unused_fraction(job.data, "the data has its own test set")
    if distortion := Distortion.of(job):
        everyone = np.arange(job.clients)
        train, test = distortion.apply(train, everyone), distortion.apply(test, everyone)
    if repaired:
        notes += (
            f"The partition left {repaired:,} of {job.clients:,} clients empty; "
            "each took one row from the largest shard.",
        )
    task: Task = "classification" if dataset.has_labels else "regression"
    if dataset.has_labels:
        outputs = int(max(train.y.max(), test.y.max(initial=1))) + 1
    else:
        outputs = dataset.y.shape[1]
    census = Census(train.counts, test.counts, dataset.x.shape[1:], outputs, task, notes)
    return census, StoredShards(np.arange(job.clients), train, test)


def held_out(rows: Ints, fraction: float) -> Ints:
    """Test rows for shards of these sizes. Every client keeps a row to train on."""
    kept: Ints = np.minimum(np.floor(rows * fraction + 0.5).astype(np.int64), rows - 1)
    return kept


def unused_fraction(data: Data, reason: str) -> tuple[str, ...]:
    return () if data.test_fraction is None else (f"data.test_fraction is not used: {reason}.",)


def _check(job: Job, dataset: Dataset) -> None:
    if job.clients > len(dataset.y):
        raise InputError(
            f"segments: {job.clients:,} clients cannot share the {len(dataset.y):,} rows of "
            f"{job.data.source}. Use at most {len(dataset.y):,} clients."
        )
    shape = dataset.x.shape[1:]
    if job.model.kind == "lenet" and (len(shape) != 3 or min(shape[1:]) < 16):
        raise InputError(
            "model.kind: lenet needs rows of channels × height × width, at least 16 pixels a "
            f'side, not {" × ".join(map(str, shape))}. Use "mlp" or "linear".'
        )
    if not dataset.has_labels and job.data.partition != "iid":
        raise InputError('data.partition: needs labels, and y holds floats. Use "iid".')
    present = set(np.unique(dataset.y).tolist()) if dataset.has_labels else set()
    for name, segment in job.segments.items():
        for label in set(segment.labels or []) - present:
            raise InputError(f"segments.{name}.labels: no row has the label {label}. Remove it.")


def _owners(job: Job, labels: Ints, rng: Generator) -> tuple[Ints, int]:
    """Every row's client, and how many clients had to be given a row."""
    segments = list(job.segments.values())
    counts = np.array([segment.clients for segment in segments])
    amounts = np.concatenate(
        [
            per_client(each.amount or 1.0, each.clients, Draws(job.seed, "amount", name))
            for name, each in job.segments.items()
        ]
    )
    if not any(segment.labels for segment in segments):
        return _split(job.data, labels, amounts, rng)
    favoured = [segment.labels or [] for segment in segments]
    sizes = np.add.reduceat(amounts, offsets(counts))
    assert job.data.label_skew is not None
    homes = partition.favouring(labels, favoured, sizes, job.data.label_skew, rng)
    owners, repaired = np.empty(len(labels), np.int64), 0
    for home, (name, first) in enumerate(zip(job.segments, offsets(counts), strict=True)):
        rows = np.flatnonzero(homes == home)
        if len(rows) < counts[home]:
            raise InputError(
                f"segments.{name}.clients: the favoured labels leave this segment {len(rows):,} "
                f"rows for {counts[home]:,} clients. Use fewer clients, or change data.label_skew."
            )
        members, moved = _split(job.data, labels[rows], amounts[first : first + counts[home]], rng)
        owners[rows] = first + members
        repaired += moved
    return owners, repaired


def _split(data: Data, labels: Ints, amounts: Floats, rng: Generator) -> tuple[Ints, int]:
    if data.alpha:
        owners = partition.dirichlet(labels, amounts, data.alpha, rng)
    elif data.labels_per_client:
        owners = partition.few_labels(labels, amounts, data.labels_per_client, rng)
    else:
        owners = partition.share_out(len(labels), amounts, rng)
    return owners, partition.fill_empty(owners, len(amounts), rng)


def _shuffled_shards(x: Array, y: Array, owners: Ints, clients: int, rng: Generator) -> Rows:
    order = np.lexsort((rng.random(len(owners)), owners))
    return Rows.packed(x[order], y[order], np.bincount(owners, minlength=clients))
