"""What a synchronous schedule is shown at each server step."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.schedule.inviter import Inviter, among
from raysim.schedule.log import RoundLog
from raysim.schedule.waiting import Opening
from raysim.util.arrays import Bools, Floats, Ints
from raysim.util.errors import RunError


@dataclass(frozen=True)
class Closed:
    """A round as it ended. Arrays are [invited clients]."""

    clients: Ints
    accepted: Bools
    seconds: Floats  # until each arrived or was stopped


class SyncStep:
    def __init__(
        self,
        opening: Opening,
        inviter: Inviter,
        hold: Callable[[Ints, int | None, int | None], RoundLog],
    ) -> None:
        self.number, self.now = opening.number, opening.start / SECOND
        self.eligible, self.fleet, self.ledger = opening.eligible, inviter.fleet, inviter.ledger
        self._hold = hold
        self._has_run = False

    def run_round(
        self,
        candidates: Ints | None = None,
        clients: int | None = None,
        deadline: float | None = None,
    ) -> Closed:
        """Select clients, have them train, and close the round. Call it once in each step.

        Args:
            candidates: The eligible clients to select from; by default all.
            clients: In place of `round.clients`.
            deadline: Seconds, in place of `round.deadline`; `math.inf` for none.
        """
        if self._has_run:
            raise RunError("step.run_round can be called only once in each play.")
        chosen = self.eligible if candidates is None else among(candidates, self.eligible)
        if chosen is None:
            raise RunError("step.run_round: candidates must be different clients of step.eligible.")
        if clients is not None and not (isinstance(clients, int | np.integer) and clients >= 1):
            raise RunError(f"step.run_round: clients must be a whole number from 1, not {clients}.")
        if deadline is not None and not deadline > 0:
            raise RunError(f"step.run_round: deadline must be above 0 seconds, not {deadline}.")
        limit = None if deadline is None else NEVER if deadline == math.inf else ticks(deadline)
        self._has_run, log = True, self._hold(chosen, clients and int(clients), limit)
        return Closed(log.clients, log.accepted, log.worked / SECOND)

    def __getattr__(self, name: str) -> object:
        hint = "Set asynchronous = True in the schedule's class for start, fill and wait."
        raise AttributeError(f"A synchronous schedule's step has no {name}. {hint}")
