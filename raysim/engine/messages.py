"""Everything that passes between the driver and the clients. No rows do."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from raysim.engine.evaluation.binary import Ranking
from raysim.schedule.ledger import Weighed
from raysim.util.arrays import Array, Floats, Ints

Question = Literal["losses", "steps"]  # methods of the host
StateChunk = tuple[Ints, Array]  # some clients, and their state as [clients, names, parameters]
LOST = "Its actor was lost."  # as a client's error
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

    @staticmethod
    def of_accepted(weighed: Weighed) -> Iterator[tuple[Ints, "Work"]]:
        """The accepted work, and its places in the cohort, in lots that share a model.

        `number` is the round whose model that was. No client is twice in a lot.
        """
        invitation = weighed.closing.invitation
        left = weighed.closing.accepted.copy()
        while left.any():
            age = int(invitation.staleness[left].max())
            places = np.flatnonzero(left & (invitation.staleness == age))
            places = places[np.unique(invitation.clients[places], return_index=True)[1]]
            left[places] = False
            whole = Work(
                invitation.number - age, invitation.clients, invitation.steps, weighed.weight
            )
            yield places, whole.of(places)

    def of(self, which: Array) -> "Work":
        return Work(self.number, self.clients[which], self.steps[which], self.weights[which])


@dataclass(frozen=True)
class Reply:
    """Some clients' updates, summed. Arrays are [clients], and NaN where there is no value."""

    clients: Ints
    total: Array  # [parameters]: Σ weight × upload, over those that did not fail
    train_loss: Floats
    loss_rms: Floats
    update_norm: Floats
    errors: dict[int, str]  # by client
    plain: Array | None = None  # Σ weight × update, if measured and rules may shape the upload
    sums: dict[str, Array] = field(default_factory=dict)  # what rules sent besides
    buffers: Floats | None = None  # [buffers + 1]: Σ say × buffers, and then Σ say
    states: dict[int, Array] = field(default_factory=dict)  # new, by client; on the wall clock
    measured: dict[str, Floats] = field(default_factory=dict)  # by the rules, of each update


@dataclass(frozen=True)
class Scores:
    """How the model did on each client's test rows."""

    clients: Ints
    means: dict[str, Floats]  # [clients] each, and NaN where there is no value
    ranking: Ranking | None = None  # by segment, for two classes


@dataclass(frozen=True)
class OwnModels:
    """Some clients' personal models. They leave their actors only to be scored on others' rows."""

    clients: Ints
    parameters: Array  # [clients, parameters]
    buffers: Floats  # [clients, buffers]

    def __getitem__(self, place: int) -> Weights:
        return Weights(self.parameters[place], self.buffers[place])


class Clients(Protocol):
    """The whole fleet, as the driver reaches it. Replies come in a fixed order."""

    def ask(self, question: Question, model: Weights, number: int, clients: Ints) -> Array:
        """[clients] One number from each."""

    def train(self, sent: Weights, work: Work, measure: bool) -> list[Reply]: ...

    def commit(self, number: int, accepted: Ints) -> None:
        """The round stands, so these clients keep their new state."""

    def evaluate(self, model: Weights) -> list[Scores]: ...

    def personalize(self, shared: Weights, clients: Ints) -> list[tuple[OwnModels, Scores]]:
        """Their personal models, and how those do on their own test rows."""

    def compare(self, shared: Weights, own: OwnModels) -> list[Floats]:
        """`Comparer.sums`, from every actor."""

    def states(self) -> Iterator[StateChunk]:
        """All that the clients remember, a few at a time."""

    def restore(self, clients: Ints, states: Array) -> None: ...


class Stopped(Exception):
    """The run was asked to stop, or a client's work was called off."""
