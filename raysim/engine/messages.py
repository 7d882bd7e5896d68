"""Everything that passes between the driver and the clients, besides the model. No rows do."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from raysim.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class Work:
    """What some clients are to do in a round. Arrays are [clients]."""

    number: int
    clients: Ints  # rising
    steps: Ints
    weights: Floats

    def of(self, which: Array) -> "Work":
        return Work(self.number, self.clients[which], self.steps[which], self.weights[which])


@dataclass(frozen=True)
class Reply:
    """Some clients' updates, summed. Arrays are [clients], and NaN where there is no value."""

    clients: Ints
    total: Array  # [parameters]: Σ weight × update, over those that did not fail
    train_loss: Floats
    update_norm: Floats
    errors: dict[int, str]  # by client

    def unmeasured(self) -> "Reply":
        return replace(self, update_norm=np.full(len(self.clients), np.nan))


@dataclass(frozen=True)
class Scores:
    """Means over each client's test rows. Arrays are [clients], and NaN where there is no value."""

    clients: Ints
    loss: Floats
    accuracy: Floats


class Clients(Protocol):
    """The whole fleet, as the driver reaches it. Replies come in a fixed order."""

    def train(self, model: Array, work: Work, measure: bool) -> list[Reply]: ...

    def evaluate(self, model: Array) -> list[Scores]: ...


class Stopped(Exception):
    """The run was asked to stop, or a client's work was called off."""
