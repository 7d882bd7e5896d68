"""What private rounds have spent, and whether one more can be paid for."""

from typing import Any

import numpy as np

from raysim.job.checks.privacy import is_capped
from raysim.job.schema.job import Job
from raysim.schedule.log import RoundLog
from raysim.schedule.privacy.accounting import Accountant
from raysim.schedule.waiting import End
from raysim.util.arrays import Floats


class Budget:
    """With secret sampling every round counts for everyone; without, those that a client joined."""

    def __init__(self, job: Job) -> None:
        assert job.privacy
        self._keys, self._accountant, self._size = job.privacy, Accountant(job), job.clients
        self._is_capped = is_capped(job)
        self._rounds = np.zeros(1 if self._keys.sampling_rate else job.clients, np.int32)

    def state(self) -> dict[str, Any]:
        return {"rounds": self._rounds}

    def restore(self, state: dict[str, Any]) -> None:
        self._rounds = state["rounds"]

    def spend(self, log: RoundLog) -> None:
        """Before anyone is known to have failed, as that can depend on a client's rows."""
        rounds = self._rounds.copy()  # The last checkpoint's state stays as it is.
        if self._keys.sampling_rate:
            rounds += 1
        else:
            # Under a cap, a client that is invited and then lost has still displaced another.
            rounds[log.clients[log.accepted | self._is_capped]] += 1
        self._rounds = rounds

    def epsilon(self, more_rounds: int = 0) -> float:
        """Of the client that has spent the most."""
        return self._accountant.epsilon(int(self._rounds.max()) + more_rounds)

    def of_clients(self, state: dict[str, Any]) -> Floats:
        """What each had spent when `state` was taken."""
        counts, which = np.unique(state["rounds"], return_inverse=True)
        spent = np.array([self._accountant.epsilon(count) for count in counts.tolist()])
        return np.broadcast_to(spent[which], self._size)

    def exhausted(self) -> End | None:
        most = self._keys.epsilon
        if most is None or self.epsilon(1) <= most:
            return None
        reason = (
            f"The privacy budget is spent: another round could take ε from {self.epsilon():.4g} "
            f"to {self.epsilon(1):.4g}, past privacy.epsilon = {most:g}."
        )
        if self._keys.sampling_rate is None:
            reason += (
                " The round at which the run stopped depends on who took part, which ε does not "
                "cover."
            )
        return End(reason)
