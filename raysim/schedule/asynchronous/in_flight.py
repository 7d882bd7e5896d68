"""The work that is under way, in the order in which it will end."""

import heapq
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from raysim.fleet.ticks import SECOND
from raysim.schedule.asynchronous.attempt import Attempt
from raysim.schedule.asynchronous.finders import LARGE, Found, Sampling, Scanning
from raysim.schedule.inviter import Inviter
from raysim.schedule.waiting import End, Opening
from raysim.util.arrays import Ints


class InFlight:
    def __init__(
        self, inviter: Inviter, places: int, limit: int, pause: Callable[[], None]
    ) -> None:
        """`places` is how many work at once by default. No work starts from `limit` on."""
        self.inviter, self.places, self.limit, self.pause = inviter, places, limit, pause
        self.attempts: list[Attempt] = []  # a heap
        self.versions: Counter[int] = Counter()  # how many work on the model of each step
        self.waves = self.serial = 0
        self.stalled: End | None = None
        # A client that is unavailable stays so for about as long as its work would take.
        fleet = inviter.fleet
        unsure = np.flatnonzero(fleet.availability < 1)
        self._redraw = (
            max(1, int(np.median(fleet.expected_ticks(unsure)))) if len(unsure) else SECOND
        )
        self._busy = np.zeros(fleet.size, bool)
        self.finder = self._new_finder(is_sampled=fleet.size >= LARGE)

    @property
    def clients(self) -> Ints:
        return np.array([attempt.client for attempt in self.attempts], np.int64)

    def idle(self, now: int, of: Ints | None = None) -> Ints:
        """Those of these clients, or of all, that are eligible at this time and not at work."""
        fleet = self.inviter.fleet
        present = fleet.present_at(now) if of is None else of[fleet.gates.read(of, now)[0]]
        return fleet.eligible_of(present[~self._busy[present]], 0, now // self._redraw)

    def add(self, found: Found, version: int) -> list[Attempt]:
        """These clients begin together, on the model of step `version`."""
        self.waves += 1
        clients, first = found.clients, self.serial + 1
        opening = Opening(self.waves, found.start, clients, clients)
        wave = self.inviter.invite(opening, clients, version, open_until=found.open_until)
        added = [Attempt.of(wave, place, first + place, version) for place in range(len(clients))]
        self.serial += len(added)
        self._busy[clients] = True
        self.versions[version] += len(added)
        for attempt in added:
            heapq.heappush(self.attempts, attempt)
        return added

    def end_first(self) -> None:
        attempt = heapq.heappop(self.attempts)
        self._busy[attempt.client] = False
        self.versions[attempt.number] -= 1
        if not self.versions[attempt.number]:
            del self.versions[attempt.number]
        self.finder.release(attempt.client, attempt.end)

    def delay_first(self, end: int) -> None:
        heapq.heappush(self.attempts, heapq.heappop(self.attempts).delayed(end))

    def state(self) -> dict[str, Any]:
        own = {"working": list(self.attempts), "waves": self.waves, "serial": self.serial}
        return own | self.finder.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.attempts, self.waves, self.serial = state["working"], state["waves"], state["serial"]
        self.versions = Counter(attempt.number for attempt in self.attempts)
        self._busy[:] = False
        self._busy[self.clients] = True
        # A run that began by scanning goes on so, and ends as if it had never stopped.
        self.finder = self._new_finder(is_sampled="sampling" in state)
        self.finder.restore(state)

    def _new_finder(self, is_sampled: bool) -> Scanning:
        kind = Sampling if is_sampled else Scanning
        return kind(self.inviter, self._busy, self._redraw, self.pause)
