"""What each round gave each client, and the running totals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.schedule.closing import Closing
from raysim.util.arrays import Floats, Ints, index_of


@dataclass(frozen=True)
class Weighed:
    """A closed round with the server's weights. Arrays are [cohort]."""

    closing: Closing
    weight: Floats
    progress: Floats
    loss: Floats | None = None  # the root mean square row loss of those that trained

    @property
    def effective_weight(self) -> Floats:
        return self.weight * self.progress


class Ledger:
    """Totals over the rounds so far. Arrays are [clients]."""

    def __init__(self, rows: Ints) -> None:
        size, self._rows = len(rows), rows
        self.rounds = 0
        self.present = np.zeros(size, np.int64)
        self.eligible = np.zeros(size, np.int64)
        self.selected = np.zeros(size, np.int64)
        self.accepted = np.zeros(size, np.int64)
        self.effective_weight = np.zeros(size)
        self.last_round = np.zeros(size, np.int64)  # in which it was selected
        self.loss = np.zeros(size)  # the root mean square row loss in its last accepted round
        self.utilities: list[float] = []  # [rounds] Σ rows × loss over the accepted

    def state(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if not name.startswith("_")}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def add(self, weighed: Weighed) -> None:
        invitation = weighed.closing.invitation
        self.rounds += 1
        self.present[index_of(invitation.present, len(self._rows))] += 1
        self.eligible[index_of(invitation.eligible, len(self._rows))] += 1
        np.add.at(self.selected, invitation.clients, 1)
        np.add.at(self.accepted, invitation.clients[weighed.closing.accepted], 1)
        np.add.at(self.effective_weight, invitation.clients, weighed.effective_weight)
        self.last_round[invitation.clients] = invitation.number
        if weighed.loss is not None:
            heard = invitation.clients[weighed.closing.accepted]
            self.loss[heard] = weighed.loss[weighed.closing.accepted]
            self.utilities.append(float(self._rows[heard] @ self.loss[heard]))


def curvature(job: Job, fleet: Fleet) -> float:
    """λ of the bowl on which progress is measured, with lr × λ capped at 1."""
    if job.audit.curvature:
        chosen = job.audit.curvature
    elif job.data.source == "quadratic":
        chosen = 1.0
    else:
        chosen = 0.1 / (job.local.lr * int(fleet.steps.max()))
    return min(chosen, 1 / job.local.lr)


def progress(steps: Ints, lr: float, curvature: float, momentum: float) -> Floats:
    """How much of the way to its own optimum so many SGD steps carry a client."""
    rate = min(1.0, lr * curvature)
    if not momentum:
        covered: Floats = 1 - (1 - rate) ** steps.astype(np.float64)
        return covered
    # One step, acting on the distance left and the velocity.
    step = np.array([[1 - rate, -momentum], [rate, momentum]])
    counts, which = np.unique(steps, return_inverse=True)
    return np.array([1 - np.linalg.matrix_power(step, count)[0, 0] for count in counts])[which]
