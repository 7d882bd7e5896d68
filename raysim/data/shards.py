"""What the rest of raysim knows of data: a census for the driver, and shards for the clients."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from raysim.arrays import Array, Ints, offsets, ranges

Part = Literal["train", "test"]
Task = Literal["classification", "regression", "quadratic"]


@dataclass(frozen=True)
class Census:
    """The sizes of the data, with none of its rows."""

    train_rows: Ints  # [clients]
    test_rows: Ints  # [clients]
    shape: tuple[int, ...]  # of one row's features
    outputs: int
    task: Task
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rows:
    """Some clients' rows: the i-th client has `counts[i]` of them, from `starts[i]`."""

    x: Array  # [rows, *shape]; uint8 stands for value / 255
    y: Array  # [rows] labels, or [rows, outputs] targets
    starts: Ints
    counts: Ints

    @staticmethod
    def packed(x: Array, y: Array, counts: Ints) -> "Rows":
        return Rows(x, y, offsets(counts), counts)

    def of(self, positions: Ints) -> "Rows":
        """Some of these clients, over the same arrays."""
        return Rows(self.x, self.y, self.starts[positions], self.counts[positions])

    def copied(self) -> "Rows":
        """The same clients, over arrays that hold nobody else's rows."""
        index = ranges(self.starts, self.counts)
        return Rows.packed(self.x[index], self.y[index], self.counts)


class Shards(Protocol):
    @property
    def nbytes(self) -> int:
        """The memory that the stored rows take."""

    def rows(self, part: Part, clients: Ints) -> Rows: ...

    def only(self, clients: Ints) -> "Shards":
        """What an actor needs in order to own these clients, given in rising order."""


@dataclass(frozen=True)
class StoredShards:
    """Rows that were dealt to clients and stay in memory."""

    clients: Ints  # rising
    train: Rows
    test: Rows

    @property
    def nbytes(self) -> int:
        return sum(rows.x.nbytes + rows.y.nbytes for rows in (self.train, self.test))

    def rows(self, part: Part, clients: Ints) -> Rows:
        positions = np.searchsorted(self.clients, clients)
        assert np.array_equal(self.clients[positions], clients), "another actor's client"
        return (self.train if part == "train" else self.test).of(positions)

    def only(self, clients: Ints) -> "StoredShards":
        train, test = self.rows("train", clients), self.rows("test", clients)
        return StoredShards(clients, train.copied(), test.copied())


@dataclass(frozen=True)
class Dataset:
    """Rows that belong to nobody yet."""

    x: Array
    y: Array
    test: tuple[Array, Array] | None = None  # the source's own test set

    @property
    def has_labels(self) -> bool:
        return bool(np.issubdtype(self.y.dtype, np.integer))
