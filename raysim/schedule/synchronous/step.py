"""What a synchronous schedule is shown at each server step."""

import math
from collections.abc import Callable, Sequence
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


@dataclass(frozen=True)
class Group:
    """The candidates for one cohort, and what takes the place of the job's keys for it."""

    candidates: Ints
    clients: int | None
    deadline: int | None  # ticks


class SyncStep:
    def __init__(
        self, opening: Opening, inviter: Inviter, hold: Callable[[list[Group]], RoundLog]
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
        chosen = self.eligible if candidates is None else among(candidates, self.eligible)
        if chosen is None:
            raise RunError(
                "step.run_round: candidates must be distinct clients from step.eligible."
            )
        return self._run([_checked("run_round", chosen, clients, deadline)])

    def run_groups(
        self,
        groups: Sequence[Ints],
        clients: int | None = None,
        deadlines: Sequence[float | None] | None = None,
    ) -> Closed:
        """In place of `run_round`: a round for each group of candidates, all at the same time.

        Each selects its own cohort and closes by itself. The server steps when all have closed.

        Args:
            groups: Eligible clients, with none in two groups.
            clients: In place of `round.clients`, for each group.
            deadlines: For each group, as in `run_round`.
        """
        chosen = [each for group in groups if (each := among(group, self.eligible)) is not None]
        if not 0 < len(chosen) == len(groups) or among(np.hstack(chosen), self.eligible) is None:
            raise RunError("step.run_groups: groups must have distinct clients from step.eligible.")
        deadlines = [None] * len(groups) if deadlines is None else deadlines
        if len(deadlines) != len(groups):
            raise RunError(
                f"step.run_groups: give a deadline for each of the {len(groups)} groups."
            )
        pairs = zip(chosen, deadlines, strict=True)
        return self._run([_checked("run_groups", each, clients, limit) for each, limit in pairs])

    def _run(self, groups: list[Group]) -> Closed:
        if self._has_run:
            raise RunError("step.run_round can be called only once in each play.")
        self._has_run, log = True, self._hold(groups)
        return Closed(log.clients, log.accepted, log.worked / SECOND)

    def __getattr__(self, name: str) -> object:
        hint = "Set asynchronous = True in the schedule's class for start, fill and wait."
        raise AttributeError(f"A synchronous schedule's step has no {name}. {hint}")


def _checked(call: str, candidates: Ints, clients: int | None, deadline: float | None) -> Group:
    if clients is not None and not (isinstance(clients, int | np.integer) and clients >= 1):
        raise RunError(f"step.{call}: clients must be a whole number from 1, not {clients}.")
    if deadline is not None and not deadline > 0:
        raise RunError(f"step.{call}: deadline must be above 0 seconds, not {deadline}.")
    limit = None if deadline is None else NEVER if deadline == math.inf else ticks(deadline)
    return Group(candidates, clients and int(clients), limit)
