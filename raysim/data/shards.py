"""What the rest of raysim knows of data: a summary for the driver, and shards for the clients."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from raysim.data.records.records import Records
from raysim.util.arrays import Array, Ints, offsets, ranges

Part = Literal["train", "test"]
Task = Literal["classification", "regression", "quadratic"]
Hot = Literal["one", "several"] | None  # of a row's float targets are 1, if the others are all 0
Inputs = Array | Records


@dataclass(frozen=True)
class LabelCounts:
    """How many training rows each client has of each class.

    The arrays have an entry for each pair with any rows, sorted by client and then by label.
    """

    client: Ints
    label: Ints
    rows: Ints
    is_sample: bool = False  # Only some clients were counted, and the others have no entry.
    classes: int = 0  # how many the data has, which may be more than its training rows do
    names: list[str] | None = None  # [classes], where the data names them

    @staticmethod
    def of(train: "Rows") -> "LabelCounts | None":
        """Of these clients, numbered from 0; `None` unless each row has one class."""
        if train.y.dtype.kind != "i" or train.y.ndim != 1:
            return None
        labels = train.y[ranges(train.starts, train.counts)]
        owners = np.repeat(np.arange(len(train.counts)), train.counts)
        classes = int(labels.max(initial=0)) + 1
        pairs, rows = np.unique(owners * classes + labels, return_counts=True)
        return LabelCounts(pairs // classes, pairs % classes, rows)

    @staticmethod
    def joined(parts: list["LabelCounts"], clients: list[Ints]) -> "LabelCounts":
        """As one. `clients` has, for each part, the fleet's numbers of that part's clients."""
        client = np.concatenate([own[p.client] for p, own in zip(parts, clients, strict=True)])
        order = np.argsort(client, kind="stable")
        label = np.concatenate([part.label for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        return LabelCounts(client[order], label[order], rows[order])


@dataclass(frozen=True)
class DataSummary:
    """The sizes of the data, with none of its rows."""

    train_rows: Ints  # [clients]
    test_rows: Ints  # [clients]
    shape: tuple[int, ...]  # of one row's features; of the largest, if they differ
    outputs: int  # classes, or values to predict
    task: Task
    notes: tuple[str, ...] = ()
    names: list[str] | None = None  # [clients], where the data names them
    tokens: int | None = None  # where the features are whole numbers: one more than the largest
    classes: list[str] | None = None  # what each label stands for, if not for itself
    features: list[str] | None = None  # the same for each column of a table
    labels: LabelCounts | None = None  # where each row has one class
    has_whole_targets: bool = False  # whether float targets could be classes
    hot: Hot = None
    left_out: tuple[int, ...] = ()  # clients with no rows, by their numbers in the job as written

    @property
    def is_multi_hot(self) -> bool:
        return self.hot == "several"

    def with_labels(self, labels: LabelCounts | None) -> "DataSummary":
        """With these counts, which are told the classes that this data has."""
        told = labels and replace(labels, classes=self.outputs, names=self.classes)
        return replace(self, labels=told)


def called(data_summary: DataSummary, client: int) -> str:
    """How a message refers to a client."""
    return f"client {client}" + (f" ({data_summary.names[client]})" if data_summary.names else "")


@dataclass(frozen=True)
class Rows:
    """Some clients' rows: the i-th client has `counts[i]` of them, from `starts[i]`."""

    x: Inputs  # [rows, *shape]; uint8 stands for value / 255, and other integers for themselves
    y: Array  # [rows] labels, or [rows, outputs] targets
    starts: Ints
    counts: Ints

    @staticmethod
    def packed(x: Inputs, y: Array, counts: Ints) -> "Rows":
        return Rows(x, y, offsets(counts), counts)

    def of(self, positions: Ints) -> "Rows":
        """Some of these clients, over the same arrays."""
        return Rows(self.x, self.y, self.starts[positions], self.counts[positions])

    def copied(self) -> "Rows":
        """The same clients, over arrays that hold nobody else's rows."""
        index = ranges(self.starts, self.counts)
        x = self.x[index]
        return Rows.packed(x.copy() if isinstance(x, Records) else x, self.y[index], self.counts)


class Shards(Protocol):
    @property
    def nbytes(self) -> int:
        """The memory that the stored rows take."""

    def rows(self, part: Part, clients: Ints) -> Rows: ...

    def digest(self) -> int:
        """A checksum of the rows that do not follow from the job. Clients' checksums add up."""

    def only(self, clients: Ints) -> "Shards":
        """What an actor needs in order to own these clients, given in rising order."""


@dataclass(frozen=True)
class StoredShards:
    """Rows that were dealt to clients and stay in memory."""

    clients: Ints  # rising
    train: Rows
    test: Rows
    classes: list[str] | None = None  # as the datasets of a user's function name them

    @property
    def nbytes(self) -> int:
        return sum(rows.x.nbytes + rows.y.nbytes for rows in (self.train, self.test))

    @property
    def has_lists(self) -> bool:
        """Whether some rows are in Python lists, which processes cannot share as they do arrays."""
        inputs = [rows.x for rows in (self.train, self.test) if isinstance(rows.x, Records)]
        return any(source.has_lists for x in inputs for source in x.sources)

    def rows(self, part: Part, clients: Ints) -> Rows:
        positions = np.searchsorted(self.clients, clients)
        assert np.array_equal(self.clients[positions], clients), "another actor's client"
        return (self.train if part == "train" else self.test).of(positions)

    def digest(self) -> int:
        total, parts = 0, (self.train, self.test)
        for at, client in enumerate(self.clients.tolist()):
            own = hashlib.sha256(str(client).encode())
            for rows in parts:
                span = slice(rows.starts[at], rows.starts[at] + rows.counts[at])
                x = rows.x[span]
                # Tokens are kept in the narrowest type that holds all of an actor's.
                x = x.astype(np.int64) if isinstance(x, np.ndarray) and x.dtype.kind == "i" else x
                own.update(x.tobytes() + b"|" + rows.y[span].tobytes())
            total += int.from_bytes(own.digest())
        return total

    def only(self, clients: Ints) -> "StoredShards":
        if np.array_equal(clients, self.clients):
            return self
        train, test = self.rows("train", clients), self.rows("test", clients)
        return StoredShards(clients, train.copied(), test.copied())


@dataclass(frozen=True)
class Owners:
    """Whose each row is, where the data says so."""

    names: list[str]  # [clients], all different
    train: Ints  # [rows], into `names`
    test: Ints | None = None  # for the source's own test set; with none, that is dealt by label
    segments: list[str] | None = None  # [clients]


@dataclass(frozen=True)
class Dataset:
    """A source's rows, before they are cut into shards."""

    x: Inputs
    y: Array
    test: tuple[Inputs, Array] | None = None  # the source's own test set
    owners: Owners | None = None
    notes: tuple[str, ...] = ()
    classes: list[str] | None = None  # as in the summary; may include labels that no row has
    features: list[str] | None = None
    # From the training and the test shards to new ones: for what may see only the training rows.
    fitted: Callable[[Rows, Rows], tuple[Rows, Rows]] | None = None

    @property
    def has_labels(self) -> bool:
        """Whether each row has one class."""
        return self.y.dtype.kind == "i" and self.y.ndim == 1
