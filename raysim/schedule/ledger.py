"""Each client's totals over the rounds so far."""

from typing import Any

import numpy as np

from raysim.schedule.log import RoundLog
from raysim.util.arrays import Ints, index_of


class Ledger:
    """Totals over the rounds so far. Arrays are [clients]."""

    def __init__(self, rows: Ints) -> None:
        size, self._rows = len(rows), rows
        self.rounds = 0
        self._present, self._eligible = np.zeros((2, size), np.int64)
        # Steps that share a count of the fleet are added together: one of their logs, and how many.
        self._shared: RoundLog | None = None
        self._sharing = 0
        self.selected = np.zeros(size, np.int64)
        self.accepted = np.zeros(size, np.int64)
        self.effective_weight = np.zeros(size)
        self.last_round = np.zeros(size, np.int64)  # in which it was selected
        self.loss = np.zeros(size)  # the root mean square row loss in its last accepted round
        # Rows × loss in its last round; or that round's mean, if its update was not accepted.
        self.utility = np.zeros(size)
        self.utilities: list[float] = []  # [rounds] Σ rows × loss over the accepted

    @property
    def present(self) -> Ints:
        self._settle()
        return self._present

    @property
    def eligible(self) -> Ints:
        self._settle()
        return self._eligible

    def state(self) -> dict[str, Any]:
        state = {name: each for name, each in vars(self).items() if not name.startswith("_")}
        return state | {"present": self.present, "eligible": self.eligible}

    def restore(self, state: dict[str, Any]) -> None:
        rest = dict(state)
        self._present, self._eligible, self._sharing = rest.pop("present"), rest.pop("eligible"), 0
        vars(self).update({"utility": self._rows * rest["loss"]} | rest)

    def add(self, log: RoundLog) -> None:
        heard = log.clients[log.accepted]
        self.rounds += 1
        if self._shared and log.counted_at != self._shared.counted_at:
            self._settle()
        self._shared, self._sharing = log, self._sharing + 1
        if log.counted_at is None:
            self._settle()
        else:
            self._present[log.uncounted(log.present)] += 1
            self._eligible[log.uncounted(log.eligible)] += 1
        np.add.at(self.selected, log.clients, 1)
        np.add.at(self.accepted, heard, 1)
        np.add.at(self.effective_weight, log.clients, log.effective_weight)
        self.last_round[log.clients] = log.number
        if log.loss_rms is not None:
            self.loss[heard] = log.loss_rms[log.accepted]
            self.utilities.append(float(self._rows[heard] @ self.loss[heard]))
            self.utility[log.clients] = self.utilities[-1] / max(1, len(heard))
            self.utility[heard] = self._rows[heard] * self.loss[heard]

    def _settle(self) -> None:
        if self._shared and self._sharing:
            size = len(self._rows)
            self._present[index_of(self._shared.present, size)] += self._sharing
            self._eligible[index_of(self._shared.eligible, size)] += self._sharing
            self._sharing = 0
