"""Data that is made where it is used: FedProx's Synthetic(α, β), and quadratic losses."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raysim.data.deal import held_out, unused_fraction
from raysim.data.distortion import Distortion
from raysim.data.shards import DataSummary, LabelCounts, Part, Rows
from raysim.job.schema.data import Data
from raysim.job.schema.job import Job
from raysim.job.schema.values import per_client
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.draws import Draws
from raysim.util.errors import InputError

MAX_SHARD_VALUES = 2**28
# Shards must be made for their labels to be counted, so only a sample of a large fleet's are.
_MOST_COUNTED = 2000
_MOST_COUNTED_VALUES = 10_000_000


@dataclass(frozen=True)
class Quadratics:
    """Clients whose rows all equal their target, so that one row stands for the shard."""

    targets: Floats  # [distinct targets, dimensions]
    choice: Ints  # [clients], an index into `targets`

    @property
    def nbytes(self) -> int:
        return 0

    def rows(self, part: Part, clients: Ints) -> Rows:
        targets = self.targets[self.choice[clients]]
        return Rows.packed(targets, targets, np.ones(len(clients), np.int64))

    def digest(self) -> int:
        return 0

    def only(self, clients: Ints) -> Self:
        return self


@dataclass(frozen=True)
class Synthetic:
    """Synthetic(α, β) of Li et al. 2020. A shard is remade from the seed whenever it is needed."""

    data: Data
    seed: int
    train_rows: Ints
    test_rows: Ints
    distortion: Distortion | None

    @property
    def nbytes(self) -> int:
        return 0

    def rows(self, part: Part, clients: Ints) -> Rows:
        counts = (self.train_rows if part == "train" else self.test_rows)[clients]
        tasks, noise = Draws(self.seed, "synthetic task"), Draws(self.seed, "synthetic", part)
        made = [
            self._shard(tasks, noise.generator(int(client)), int(client), int(count))
            for client, count in zip(clients, counts, strict=True)
        ]
        x, y = (np.concatenate(arrays) for arrays in zip(*made, strict=True))
        rows = Rows.packed(x, y, counts)
        return self.distortion.apply(rows, clients) if self.distortion else rows

    def digest(self) -> int:
        return 0

    def only(self, clients: Ints) -> Self:
        return self

    def label_counts(self, clients: Ints) -> LabelCounts:
        """Of these clients, which rise. One shard is in memory at a time."""
        tasks, noise = Draws(self.seed, "synthetic task"), Draws(self.seed, "synthetic", "train")
        labels, rows = [], []
        for client in clients.tolist():
            _, y = self._shard(tasks, noise.generator(client), client, int(self.train_rows[client]))
            counts = np.bincount(y)
            labels.append(np.flatnonzero(counts))
            rows.append(counts[labels[-1]])
        owners = np.repeat(clients, [len(each) for each in labels])
        is_sample = len(clients) < len(self.train_rows)
        return LabelCounts(owners, np.concatenate(labels), np.concatenate(rows), is_sample)

    def _shard(
        self, tasks: Draws, noise: np.random.Generator, client: int, count: int
    ) -> tuple[Array, Array]:
        features, classes = self.data.features, self.data.classes
        assert features
        assert classes
        alike = self.data.partition == "iid"
        task = tasks.generator(0 if alike else client)
        model_mean = task.normal(0, self.data.alpha or 0)
        row_mean = task.normal(0, self.data.beta or 0)
        weights = task.normal(model_mean, 1, (features, classes))
        bias = task.normal(model_mean, 1, classes)
        centre = np.zeros(features) if alike else task.normal(row_mean, 1, features)
        deviation = np.arange(1, features + 1) ** -0.6
        x = centre + deviation * noise.standard_normal((count, features))
        return x.astype(np.float32), np.argmax(x @ weights + bias, axis=1)


def quadratic(job: Job) -> tuple[DataSummary, Quadratics]:
    rows = np.concatenate([_rows(job, name) for name in job.segments])
    targets = np.concatenate(
        [
            per_client(segment.target or 0.0, segment.clients, Draws(job.seed, "target", name))
            for name, segment in job.segments.items()
        ]
    )
    notes = unused_fraction(job.data, "a quadratic client is scored on its own target")
    data_summary = DataSummary(rows, rows, (1,), 1, "quadratic", notes)
    return data_summary, Quadratics(targets[:, None], np.arange(len(rows)))


def synthetic(job: Job) -> tuple[DataSummary, Synthetic]:
    data = job.data
    assert data.features
    assert data.classes
    fraction = data.test_fraction or 0.0
    train, test = [], []
    for name, segment in job.segments.items():
        if segment.rows is None:
            normal = Draws(job.seed, "rows", name).normal(np.arange(segment.clients))
            total = np.exp(4 + 2 * normal).astype(np.int64) + 50
            test.append(held_out(total, fraction))
            train.append(total - test[-1])
        else:
            train.append(_rows(job, name))
            test.append(np.rint(train[-1] * fraction / (1 - fraction)).astype(np.int64))
        largest = max(train[-1].max(), test[-1].max())
        if largest * data.features > MAX_SHARD_VALUES:
            raise InputError(
                f"segments.{name}.rows: a shard of {largest:,} rows of {data.features:,} features "
                f"is past the limit of {MAX_SHARD_VALUES:,} values. Set fewer rows."
            )
    train_rows, test_rows = np.concatenate(train), np.concatenate(test)
    shards = Synthetic(data, job.seed, train_rows, test_rows, Distortion.of(job.segments))
    data_summary = DataSummary(
        train_rows, test_rows, (data.features,), data.classes, "classification"
    )
    values = train_rows * (data.features + data.classes) + data.features * data.classes
    counted = np.arange(len(values)) if job.tied_to_labels() else _affordable(values)
    return data_summary.with_labels(shards.label_counts(counted)), shards


def _affordable(values: Ints) -> Ints:
    """As many evenly spaced clients as can be made quickly, given the values that each takes."""
    count = min(len(values), _MOST_COUNTED)
    while True:
        clients = (2 * np.arange(count) + 1) * len(values) // (2 * count)
        if count == 1 or values[clients].sum() <= _MOST_COUNTED_VALUES:
            return clients
        count = count * 9 // 10


def _rows(job: Job, name: str) -> Ints:
    segment = job.segments[name]
    assert segment.rows is not None
    drawn = per_client(segment.rows, segment.clients, Draws(job.seed, "rows", name))
    return np.asarray(np.rint(drawn.clip(1, 10**9)), np.int64)
