"""What an asynchronous schedule is shown at each server step, and what it can do there."""

import math

import numpy as np

from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.schedule.asynchronous.attempt import Attempt, log_of
from raysim.schedule.asynchronous.finders import Found
from raysim.schedule.asynchronous.in_flight import InFlight
from raysim.schedule.dispatcher import Timing
from raysim.schedule.inviter import among
from raysim.schedule.log import Outcome, RoundLog
from raysim.schedule.waiting import End, Opening
from raysim.util.arrays import Ints
from raysim.util.errors import RunError

# A step gives up once this many attempts in a row have brought nothing, if none under way will.
_PATIENCE = 2000


class AsyncStep:
    """All the work that ends before the schedule's `play` returns belongs to this step."""

    def __init__(self, opening: Opening, in_flight: InFlight, timing: Timing) -> None:
        self.number = opening.number
        self.fleet, self.ledger = in_flight.inviter.fleet, in_flight.inviter.ledger
        #: How many updates have arrived in this step.
        self.arrivals = 0
        self._opening, self._in_flight, self._timing = opening, in_flight, timing
        self._now, self._ended = opening.start, list[Attempt]()
        self._lost_in_a_row = self._idle_waits = 0
        self._is_abandoned = False

    @property
    def now(self) -> float:
        """Simulated seconds since the run began."""
        return self._now / SECOND

    @property
    def working(self) -> Ints:
        """The clients that are at work."""
        return np.sort(self._in_flight.clients)

    @property
    def idle(self) -> Ints:
        """The clients that are eligible now, and not at work."""
        return self._in_flight.idle(self._now)

    def start(self, clients: Ints) -> None:
        """Have these idle clients begin now, on the current model."""
        given, idle = np.asarray(clients), np.empty(0, np.int64)
        if given.dtype.kind in "iu":
            known = np.unique(given[(given >= 0) & (given < self.fleet.size)]).astype(np.int64)
            idle = self._in_flight.idle(self._now, known)
        if (chosen := among(given, idle)) is None:
            raise RunError("step.start takes distinct clients from step.idle.")
        if len(chosen) and self._now < self._in_flight.limit and not self._is_hopeless:
            self._launch(Found(self._now, chosen))

    def fill(self, places: int | None = None, until: float | None = None) -> None:
        """Draw idle clients until `places` are at work; by default `round.clients`, or else all.

        If too few are idle now, others begin as they become eligible, before any work ends and
        before the time `until`.
        """
        in_flight, now = self._in_flight, self._now
        limit = min(in_flight.limit, self._time(until))
        places = in_flight.places if places is None else places
        while (empty := places - len(in_flight.attempts)) > 0 and not self._is_hopeless:
            next_end = in_flight.attempts[0].end if in_flight.attempts else NEVER
            found = in_flight.finder.find(
                in_flight.waves + 1, empty, len(in_flight.attempts), now, min(next_end, limit)
            )
            if isinstance(found, End):
                is_for_good = not in_flight.attempts and limit == in_flight.limit
                in_flight.stalled = found if is_for_good else None
                return
            self._launch(found)
            now = found.start + 1

    def wait(self, until: float | None = None) -> bool:
        """Let time pass until the next piece of work ends, whether its update arrives or is lost.

        Returns false if the time `until` came first, or if there is nothing to wait for.
        """
        self._in_flight.pause()
        attempts, limit = self._in_flight.attempts, self._time(until)
        if not attempts or attempts[0].end > limit or self._is_hopeless:
            self._wait_in_vain(limit)
            return False
        attempt, self._idle_waits = attempts[0], 0
        self._now = attempt.end
        if (later := self._timing.wait_for(attempt)) > attempt.end:
            self._in_flight.delay_first(later)
        else:
            self._in_flight.end_first()
            self._ended.append(attempt)
            self.arrivals += attempt.arrives
            self._lost_in_a_row = 0 if attempt.arrives else self._lost_in_a_row + 1
        return True

    def abandon(self) -> None:
        """Have the server use none of this step's updates."""
        self._is_abandoned = True

    def _log(self, deadline: int) -> RoundLog:
        self._ended.sort(key=lambda attempt: attempt.client)
        self._timing.close(self._ended)
        counted_at = self._in_flight.finder.counted_at(self._opening.start)
        log = log_of(self._opening, self._now, deadline, self._ended, counted_at)
        if self._is_abandoned:
            log.outcome[log.accepted] = Outcome.ABANDONED
        return log

    @property
    def _is_hopeless(self) -> bool:
        in_flight = self._in_flight
        return self._lost_in_a_row > _PATIENCE + in_flight.places and not any(
            attempt.arrives for attempt in in_flight.attempts
        )

    def _launch(self, found: Found) -> None:
        for attempt in self._in_flight.add(found, self.number):
            self._timing.launch(attempt)

    def _time(self, seconds: float | None) -> int:
        return NEVER if seconds is None or seconds == math.inf else ticks(seconds)

    def _wait_in_vain(self, limit: int) -> None:
        is_over = self._now >= self._in_flight.limit and not self._in_flight.attempts
        if self._now < limit < NEVER and not (self._is_hopeless or is_over):
            self._now, self._idle_waits = limit, 0
            self._timing.wait_until(limit)
        elif (waits := self._idle_waits + 1) < _PATIENCE:
            self._idle_waits = waits
        else:
            raise RunError(
                f"The schedule waits for ever in step {self.number}, as no work will end. "
                "Return from play when step.wait() is false."
            )
