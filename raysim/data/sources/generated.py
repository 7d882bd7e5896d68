"""Data that is made where it is used: FedProx's Synthetic(α, β), and quadratic losses."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raysim.data.deal import held_out, unused_fraction
from raysim.data.distortion import Distortion
from raysim.data.shards import DataSummary, Part, Rows
from raysim.job.schema.data import Data
from raysim.job.schema.job import Job
from raysim.job.schema.values import per_client
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.draws import Draws
from raysim.util.errors import InputError

MAX_SHARD_VALUES = 2**28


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
    data_summary = DataSummary(
        train_rows, test_rows, (data.features,), data.classes, "classification"
    )
    return data_summary, Synthetic(
        data, job.seed, train_rows, test_rows, Distortion.of(job.segments)
    )


def _rows(job: Job, name: str) -> Ints:
    segment = job.segments[name]
    assert segment.rows is not None
    drawn = per_client(segment.rows, segment.clients, Draws(job.seed, "rows", name))
    return np.asarray(np.rint(drawn.clip(1, 10**9)), np.int64)
