"""Everything that passes between the driver and the clients. No rows do."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np

from raysim.engine.evaluation.binary import Ranking
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import RoundLog
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Floats, Ints

Row = dict[str, Any]  # of the rounds table
Callback = Callable[[Row], bool]  # whether the run is to stop
Question = Literal["losses", "steps"]  # for `Host.answer`
StateChunk = tuple[Ints, Array]  # some clients, and their state as [clients, names, parameters]
# Two errors of a client.
LOST, NOT_FINITE = "Its actor was lost.", "The update or its loss is not finite."
CHUNK_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Weights:
    """The global model, and the vectors that rules send down with it."""

    parameters: Array  # [parameters]
    buffers: Floats = field(default_factory=lambda: np.empty(0))
    broadcast: dict[str, Array] = field(default_factory=dict)  # [parameters] each

    @property
    def nbytes(self) -> int:
        return self.parameters.nbytes * (1 + len(self.broadcast)) + self.buffers.nbytes


@dataclass(frozen=True)
class Work:
    """What some clients are to do in a round. Arrays are [clients]."""

    number: int
    clients: Ints  # rising
    steps: Ints
    weights: Floats
    lr: Floats | None = None  # or else the job's rate in that round

    @staticmethod
    def of_accepted(log: RoundLog) -> Iterator[tuple[Ints, "Work"]]:
        """The accepted work, and its places in the cohort, in parts that share a model.

        `number` is the round whose model that was. No client is twice in a part.
        """
        left = log.accepted.copy()
        while left.any():
            age = int(log.staleness[left].max())
            places = np.flatnonzero(left & (log.staleness == age))
            places = places[np.unique(log.clients[places], return_index=True)[1]]
            left[places] = False
            whole = Work(log.number - age, log.clients, log.steps_done, log.weight, log.lr)
            yield places, whole.of(places)

    @staticmethod
    def of_invited(invitation: Invitation, number: int) -> "Work":
        """For the wall clock, where clients train before their weights are known."""
        ones = np.ones(len(invitation.clients))
        return Work(number, invitation.clients, invitation.steps, ones, invitation.lr)

    def of(self, which: Array) -> "Work":
        lr = None if self.lr is None else self.lr[which]
        return Work(self.number, self.clients[which], self.steps[which], self.weights[which], lr)

    def unweighted(self) -> "Work":
        return replace(self, weights=np.ones(len(self.clients)))


@dataclass(frozen=True)
class Effort:
    """What training costs, in rows. It is estimated from sizes, and never from a timing."""

    batch_rows: Ints  # [clients] for the whole fleet
    least_gain: float  # for which it is worth handing some of an actor's clients to another

    def costs(self, work: Work) -> Floats:
        """[clients]"""
        costs: Floats = work.steps * self.batch_rows[work.clients].astype(float)
        return costs


@dataclass(frozen=True)
class Scores:
    """How the model did on each client's test rows."""

    clients: Ints
    means: dict[str, Floats]  # [clients] each, and NaN where there is no value
    ranking: Ranking | None = None  # by segment, for two classes
    # [entries, 4] A segment, a class, its test rows and how many were right. Entries add up.
    label_hits: Ints | None = None


@dataclass(frozen=True)
class OwnModels:
    """Some clients' personal models. They leave their actors only to be compared, or saved."""

    clients: Ints
    parameters: Array  # [clients, parameters]
    buffers: Floats  # [clients, buffers]

    def __getitem__(self, place: int) -> Weights:
        return Weights(self.parameters[place], self.buffers[place])


class Clients(Protocol):
    """The whole fleet, as the driver reaches it. Replies come in a fixed order."""

    def ask(self, question: Question, model: Weights, number: int, clients: Ints) -> Array:
        """[clients] One number from each."""

    def balance_by(self, effort: Effort) -> None:
        """From now on any actor that can read a client's shard may train it."""

    def train(self, sent: Weights, work: Work, measure: bool) -> list[Reply]: ...

    def start_training(self, sent: Weights, work: Work, measure: bool) -> Iterator[Reply]:
        """As `train`, but it waits only when the replies are read, so that calls can overlap."""

    def commit(self, number: int, accepted: Ints, received: dict[int, Array]) -> None:
        """The round is committed, so these clients keep their new state.

        `received` has vectors that replace some of it, by their places in it.
        """

    def evaluate(self, model: Weights) -> list[Scores]: ...

    def personalize(self, shared: Weights, clients: Ints) -> list[tuple[OwnModels, Scores]]:
        """Their personal models, and how those do on their own test rows."""

    def compare(self, shared: Weights, own: OwnModels) -> list[Floats]:
        """`Comparer.sums`, from every actor."""

    def states(self) -> Iterator[StateChunk]:
        """All that the clients remember, a few at a time."""

    def restore(self, clients: Ints, states: Array) -> None: ...


class Stopped(Exception):
    """The run was asked to stop, or a client's work was cancelled."""
