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

    def add(self, log: RoundLog) -> None:
        heard = log.clients[log.accepted]
        self.rounds += 1
        self.present[index_of(log.present, len(self._rows))] += 1
        self.eligible[index_of(log.eligible, len(self._rows))] += 1
        np.add.at(self.selected, log.clients, 1)
        np.add.at(self.accepted, heard, 1)
        np.add.at(self.effective_weight, log.clients, log.effective_weight)
        self.last_round[log.clients] = log.number
        if log.loss_rms is not None:
            self.loss[heard] = log.loss_rms[log.accepted]
            self.utilities.append(float(self._rows[heard] @ self.loss[heard]))
