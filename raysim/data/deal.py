"""Deal one data set to a job's clients: first to segments, then to clients, then train or test."""

import math
import zlib
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from raysim.data import partition
from raysim.data.distortion import Distortion
from raysim.data.left_out import note_on, without
from raysim.data.members import assign_segments
from raysim.data.records.records import Records
from raysim.data.shards import (
    Dataset,
    DataSummary,
    Hot,
    Inputs,
    LabelCounts,
    Rows,
    StoredShards,
    Task,
)
from raysim.job.checks.resolve import with_segments
from raysim.job.schema.data import Data
from raysim.job.schema.job import Job
from raysim.job.schema.segment import Segment
from raysim.job.schema.values import per_client
from raysim.util.arrays import Array, Floats, Ints, offsets, ranges
from raysim.util.draws import Draws
from raysim.util.errors import InputError

DEFAULT_TEST_FRACTION = 0.2
_PADDED = "Rows differ in length, so each batch is padded to its longest."


def deal(job: Job, dataset: Dataset) -> tuple[Job, DataSummary, StoredShards]:
    """The job that comes back still has any clients that the summary leaves out."""
    rng = Draws(job.seed, "partition").generator()
    labels = dataset.y if dataset.has_labels else np.zeros(len(dataset.y), np.int64)
    notes, names, test_owners, left_out = dataset.notes, None, None, tuple[int, ...]()
    if named := dataset.owners:
        _refuse_partition(job)
        segments, order = assign_segments(job.segments, named)
        job, numbers = with_segments(job, segments), np.argsort(order)
        names, owners = [named.names[client] for client in order], numbers[named.train]
        test_owners = None if named.test is None else numbers[named.test]
        has_rows, written = np.bincount(owners, minlength=len(names)) > 0, job
        if left_out := tuple(np.flatnonzero(~has_rows).tolist()):
            job, numbers = without(job, left_out), has_rows.cumsum() - 1
            notes += note_on([names[at] for at in left_out])
            names, owners = [names[at] for at in np.flatnonzero(has_rows)], numbers[owners]
            if dataset.test and test_owners is not None:
                stays = has_rows[test_owners]
                dataset = replace(dataset, test=(dataset.test[0][stays], dataset.test[1][stays]))
                test_owners = numbers[test_owners[stays]]
    else:
        written = job = with_segments(job, job.segments)
        _check(job, dataset)
        owners, repaired = _owners(job, labels, rng)
        if repaired:
            notes += (
                f"The partition left {repaired:,} of {job.clients:,} clients empty; "
                "each took one row from the largest shard.",
            )
    # A named client's shuffle depends on its own rows alone, and not on where the others' lie.
    keys = _shuffle_keys(job.seed, owners, names) if names else rng.random(len(owners))
    rows = _shards(dataset.x, dataset.y, owners, job.clients, keys)
    if dataset.test is None:
        fraction = job.data.test_fraction
        kept = held_out(rows.counts, DEFAULT_TEST_FRACTION if fraction is None else fraction)
        train = Rows(rows.x, rows.y, rows.starts + kept, rows.counts - kept).copied()
        test = Rows(rows.x, rows.y, rows.starts, kept).copied()
    else:
        x, y = dataset.test
        if test_owners is None:
            test_labels = y if dataset.has_labels else np.zeros(len(y), np.int64)
            test_owners = partition.like_training(test_labels, labels, owners, job.clients, rng)
        keys = _shuffle_keys(job.seed, test_owners, names) if names else rng.random(len(y))
        train, test = rows, _shards(x, y, test_owners, job.clients, keys)
        if not job.data.is_spoken:  # which cuts its own by that fraction
            notes += unused_fraction(job.data, "the data has its own test set")
    if dataset.fitted:
        train, test = dataset.fitted(train, test)
    if distortion := Distortion.of(job.segments):
        _refuse_distorted_tokens(job.segments, train)
        everyone = np.arange(job.clients)
        train, test = distortion.apply(train, everyone), distortion.apply(test, everyone)
    data_summary = summary_of(train, test)
    if (
        data_summary.task == "regression"
        and data_summary.outputs == 1
        and np.isin(train.y, (0, 1)).all()
    ):
        notes += (
            "y holds 0 and 1 as floats, so this is a regression. For classification, give them as "
            "integers.",
        )
    data_summary = replace(
        data_summary,
        outputs=max(data_summary.outputs, len(dataset.classes or [])),
        notes=notes + data_summary.notes,
        left_out=left_out,
        names=names,
        classes=dataset.classes,
        features=dataset.features,
    )
    data_summary = data_summary.with_labels(data_summary.labels)
    return written, data_summary, StoredShards(np.arange(job.clients), train, test)


def summary_of(train: Rows, test: Rows) -> DataSummary:
    task: Task = "classification" if train.y.dtype.kind == "i" else "regression"
    if task == "classification":
        outputs = int(max(train.y.max(), test.y.max(initial=1))) + 1
    else:
        outputs = math.prod(train.y.shape[1:])
    is_whole = train.x.dtype.kind == "i"
    tokens = int(max(train.x.max(), test.x.max(initial=0))) + 1 if is_whole else None
    shape, labels = train.x.shape[1:], LabelCounts.of(train)
    return DataSummary(
        train.counts,
        test.counts,
        shape,
        outputs,
        task,
        notes=(_PADDED,) if isinstance(train.x, Records) and train.x.form.is_uneven else (),
        tokens=tokens,
        labels=labels,
        has_whole_targets=task == "regression" and are_whole(train.y) and are_whole(test.y),
        hot=_hot(train.y),
    )


def are_whole(y: Array) -> bool:
    """Whether these are float targets that could be classes."""
    return y.dtype.kind == "f" and bool(((y >= 0) & (y % 1 == 0)).all())


def _hot(y: Array) -> Hot:
    if y.dtype.kind != "f" or y.shape[1] == 1 or not ((y == 0) | (y == 1)).all():
        return None
    return "one" if (y.sum(axis=1) == 1).all() else "several"


def held_out(rows: Ints, fraction: float) -> Ints:
    """The number of test rows in shards of these sizes. Every client keeps a row to train on."""
    kept: Ints = np.minimum(np.floor(rows * fraction + 0.5).astype(np.int64), rows - 1)
    return kept


def unused_fraction(data: Data, reason: str) -> tuple[str, ...]:
    return () if data.test_fraction is None else (f"data.test_fraction is not used: {reason}.",)


def _refuse_partition(job: Job) -> None:
    keys = [] if job.data.partition in (None, "iid") else ["data.partition"]
    for name, segment in job.segments.items():
        keys += [f"segments.{name}.{key}" for key in ("labels", "amount") if getattr(segment, key)]
    if keys:
        raise InputError(
            f"{keys[0]}: this data already assigns each row to a client, so it is not partitioned. "
            "Remove the key."
        )


def _refuse_distorted_tokens(segments: dict[str, Segment], train: Rows) -> None:
    for name, segment in segments.items():
        is_scaled = segment.scale not in (None, 1)
        if (is_scaled or segment.shift) and train.x.dtype.kind == "i":
            key = "scale" if is_scaled else "shift"
            raise InputError(f"segments.{name}.{key}: this data's x holds tokens. Remove it.")


def _check(job: Job, dataset: Dataset) -> None:
    for name, segment in job.segments.items():
        if segment.members:
            raise InputError(f"segments.{name}.members: this data names no clients. Use clients.")
    if job.clients > len(dataset.y):
        raise InputError(
            f"segments: {job.clients:,} clients cannot share the {len(dataset.y):,} rows of "
            f"{job.data.source}. Use at most {len(dataset.y):,} clients."
        )
    if not dataset.has_labels and job.data.partition != "iid":
        raise InputError('data.partition: needs one label a row, and y is not that. Use "iid".')
    present = set(np.unique(dataset.y).tolist()) if dataset.has_labels else set()
    for name, segment in job.segments.items():
        if absent := set(segment.labels or []) - present:
            label = next(iter(absent))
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
    # Only ratios matter, and far from 1 their products would overflow or vanish.
    amounts = amounts.clip(1e-300, 1e300)
    amounts = np.ldexp(amounts, -np.frexp(amounts.max())[1]).clip(1e-30)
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
    elif data.partition == "sorted":
        owners = partition.sorted_by_label(labels, amounts, rng)
    else:
        owners = partition.share_out(len(labels), amounts, rng)
    return owners, partition.fill_empty(owners, len(amounts), rng)


def name_key(name: str) -> int:
    """The key of a named client's draws, so that its place in the fleet does not matter."""
    return zlib.crc32(name.encode(errors="replace"))


def _shuffle_keys(seed: int, owners: Ints, names: list[str]) -> Array:
    """A random sort key for each row, from its client's name and its place in that client."""
    counts = np.bincount(owners, minlength=len(names))
    within = np.empty_like(owners)
    within[np.argsort(owners, kind="stable")] = ranges(np.zeros_like(counts), counts)
    keys = np.array([name_key(name) for name in names])
    return Draws(seed, "held out").bits(keys[owners], within)


def _shards(x: Inputs, y: Array, owners: Ints, clients: int, keys: Array) -> Rows:
    order = np.lexsort((keys, owners))
    return Rows.packed(x[order], y[order], np.bincount(owners, minlength=clients))
