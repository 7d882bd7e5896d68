"""Shards that a user's function makes, one client a call, in the process that will own them."""

import inspect
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from raysim.data.arrays import Pair, concatenated, with_targets
from raysim.data.deal import DEFAULT_TEST_FRACTION, held_out, name_key, summary_of
from raysim.data.distortion import Distortion
from raysim.data.left_out import note_on
from raysim.data.records.records import Records
from raysim.data.shards import DataSummary, LabelCounts, Part, Rows, StoredShards
from raysim.data.sources import in_memory
from raysim.data.ties import check_ties
from raysim.job.schema.job import Job
from raysim.job.schema.segment import client_names
from raysim.job.user_code.plugins import find
from raysim.job.user_code.seeding import seeded
from raysim.job.user_code.tracebacks import described
from raysim.util.arrays import Ints
from raysim.util.draws import Draws
from raysim.util.errors import InputError

_EXAMPLE_ROWS = 5


@dataclass(frozen=True)
class Survey:
    """The sizes and checksum of some clients' shards, with a few example rows."""

    clients: Ints
    data_summary: DataSummary  # of those clients alone
    example: Rows  # a few rows of the first, to try the model on
    nbytes: int
    digest: int

    @staticmethod
    def of(shards: StoredShards) -> "Survey":
        first = shards.train.of(np.arange(len(shards.clients))[:1])
        example = replace(first, counts=np.minimum(first.counts, _EXAMPLE_ROWS)).copied()
        if isinstance(example.x, Records):
            example = replace(example, x=example.x.in_memory(0))
        return Survey(
            shards.clients,
            replace(summary_of(shards.train, shards.test), classes=shards.classes),
            example,
            shards.nbytes,
            shards.digest(),
        )


@dataclass(frozen=True)
class Recipe:
    """Shards that are made on demand, by calling the user's function."""

    job: Job
    names: list[str]
    # An actor that was asked for a survey keeps the shards, and knows them again by this.
    token: str = field(default_factory=secrets.token_hex)
    example: Rows | None = None
    nbytes: int = 0
    surveyed: int = 0  # the digest
    numbers: Ints | None = None  # [clients] that the function knows them by, if some are left out

    @staticmethod
    def of(job: Job) -> "Recipe":
        return Recipe(job, client_names(job.segments))

    def rows(self, part: Part, clients: Ints) -> Rows:
        return self.made(clients).rows(part, clients)

    def digest(self) -> int:
        return self.surveyed

    def only(self, clients: Ints) -> Self:
        return self

    def made(self, clients: Ints, pause: Callable[[], object] = lambda: None) -> StoredShards:
        """Those that have no rows are not among them."""
        function = find(self.job, "data.source", self.job.data.source)
        numbers, shards = clients if self.numbers is None else self.numbers[clients], {}
        for number in numbers.tolist():
            pause()
            if shard := self._shard(function, number):
                shards[number] = shard
        has_rows = np.isin(numbers, [*shards])
        if not shards:
            nothing = Rows.packed(np.empty((0, 1)), np.empty((0, 1)), clients[:0])
            return StoredShards(clients[:0], nothing, nothing)
        classes = in_memory.same_classes({self._where(n): each[2] for n, each in shards.items()})
        pairs = [*(each[0] for each in shards.values()), *(each[1] for each in shards.values())]
        x, y, _ = concatenated(pairs, [*map(self._where, shards)] * 2, self.job.model)
        counts = np.reshape([len(own) for _, own in pairs], (2, -1))
        del pairs, shards
        cut = counts[0].sum()
        parts = [Rows.packed(x[:cut], y[:cut], counts[0]), Rows.packed(x[cut:], y[cut:], counts[1])]
        if distortion := Distortion.of(self.job.segments):
            parts = [distortion.apply(rows, numbers[has_rows]) for rows in parts]
        return StoredShards(clients[has_rows], parts[0], parts[1], classes)

    def survey_here(self) -> list[Survey]:
        """Survey every client in this process. Each shard is made, measured and dropped."""
        return [Survey.of(self.made(np.array([client]))) for client in range(self.job.clients)]

    def data_summary(self, surveys: list[Survey]) -> tuple[DataSummary, Self]:
        """The whole fleet's summary, from surveys of all its clients."""
        surveys = sorted((s for s in surveys if len(s.clients)), key=lambda s: s.clients[0])
        if not surveys:
            raise InputError("data.source: no client has a row to train on.")
        examples = [(each.example.x, each.example.y) for each in surveys]
        joined, *_ = concatenated(
            examples, [self._where(each.clients[0]) for each in surveys], self.job.model
        )
        example = surveys[0].example
        if isinstance(joined, Records):  # It has the form of all the clients' rows.
            example = replace(example, x=joined[: len(example.y)])
        surveyed = np.concatenate([each.clients for each in surveys])
        order, numbers = np.argsort(surveyed), np.sort(surveyed)
        left_out = tuple(np.setdiff1d(np.arange(len(self.names)), numbers).tolist())
        parts = [each.data_summary for each in surveys]
        named = {self._where(each.clients[0]): each.data_summary.classes for each in surveys}
        classes = in_memory.same_classes(named)
        hots = {part.hot for part in parts}
        labels = [part.labels for part in parts if part.labels]
        clients = [numbers.searchsorted(each.clients) for each in surveys]
        data_summary = replace(
            parts[0],
            train_rows=np.concatenate([part.train_rows for part in parts])[order],
            test_rows=np.concatenate([part.test_rows for part in parts])[order],
            shape=max(part.shape for part in parts),
            outputs=max(len(classes or []), *(part.outputs for part in parts)),
            classes=classes,
            tokens=max(part.tokens or 0 for part in parts) or None,
            names=[self.names[at] for at in numbers],
            notes=(
                *dict.fromkeys(note for part in parts for note in part.notes),
                *note_on([self.names[at] for at in left_out]),
            ),
            has_whole_targets=all(part.has_whole_targets for part in parts),
            hot=("several" if "several" in hots else "one") if all(hots) else None,
            left_out=left_out,
        ).with_labels(LabelCounts.joined(labels, clients) if labels else None)
        check_ties(self.job, data_summary)
        return data_summary, replace(
            self,
            token=secrets.token_hex() if left_out else self.token,
            example=example,
            nbytes=sum(each.nbytes for each in surveys),
            surveyed=sum(each.digest for each in surveys),
            numbers=numbers if left_out else None,
        )

    def _where(self, client: int) -> str:
        return f"data.source, client {client} ({self.names[client]})"

    def _shard(self, function: Any, client: int) -> tuple[Pair, Pair, list[str] | None] | None:
        """Its training rows, its test rows and the names of its classes."""
        job, where = self.job, self._where(client)
        ends = np.cumsum([each.clients for each in job.segments.values()])
        offered = {
            "name": self.names[client],
            "segment": [*job.segments][ends.searchsorted(client, "right")],
            "clients": job.clients,
            "seed": job.seed,
        }
        asked = [*inspect.signature(function).parameters][1:]
        keywords = {key: offered[key] for key in asked if key in offered} | (job.data.args or {})
        key = name_key(self.names[client])
        try:
            with seeded(job.seed, key, purpose="data"):
                returned = function(client, **keywords)
        except Exception as error:
            raise InputError(f"{where}: {described(error)}") from None
        with seeded(job.seed, key, purpose="transforms"):
            shard = in_memory.shard_of(returned, where, job)
        if shard is None:
            return None
        are_classes = job.data.task == "classification"
        x, y = with_targets(*shard.train, are_classes, where)
        if shard.test is not None:
            return (x, y), with_targets(*shard.test, are_classes, where), shard.classes
        fraction = job.data.test_fraction
        kept = held_out(np.array([len(y)]), DEFAULT_TEST_FRACTION if fraction is None else fraction)
        order = np.argsort(Draws(job.seed, "held out").bits(key, np.arange(len(y))))
        tested, trained = np.split(order, kept)
        return (x[trained], y[trained]), (x[tested], y[tested]), shard.classes
