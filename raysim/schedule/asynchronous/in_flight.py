"""The work that is under way, in the order in which it will end."""

import heapq
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from raysim.fleet.ticks import SECOND
from raysim.schedule.asynchronous.attempt import Attempt
from raysim.schedule.inviter import Inviter
from raysim.schedule.waiting import End, Opening, Wait
from raysim.util.arrays import Ints


class InFlight:
    def __init__(
        self, inviter: Inviter, places: int, limit: int, pause: Callable[[], None]
    ) -> None:
        """`places` is how many work at once by default. No work starts from `limit` on."""
        self.inviter, self.places, self.limit, self.pause = inviter, places, limit, pause
        self.attempts: list[Attempt] = []  # a heap
        self.waves = self.serial = 0
        self.stalled: End | None = None
        # A client that is unavailable stays so for about as long as its work would take.
        fleet = inviter.fleet
        unsure = np.flatnonzero(fleet.availability < 1)
        self._redraw = (
            max(1, int(np.median(fleet.expected_ticks(unsure)))) if len(unsure) else SECOND
        )

    @property
    def clients(self) -> Ints:
        return np.array([attempt.client for attempt in self.attempts], np.int64)

    def opening(self, number: int, now: int, besides: Ints | None = None) -> Opening:
        """Who is eligible at this time."""
        present = self.inviter.fleet.present_at(now, besides)
        eligible = self.inviter.fleet.eligible_of(present, 0, now // self._redraw)
        return Opening(number, now, present, eligible)

    def next_idle(self, now: int, limit: int) -> Opening | End:
        """When a client that is not at work is next eligible, before `limit`."""
        wait = Wait(self.inviter.fleet, 1, self._redraw, limit, self.pause, self.clients)
        return wait.for_enough(self.waves + 1, now)

    def add(self, opening: Opening, clients: Ints, version: int) -> list[Attempt]:
        """These clients begin together, on the model of step `version`."""
        self.waves += 1
        # Its attempts keep the wave alive, and these two would be as large as the fleet.
        opening = replace(opening, present=clients, eligible=clients)
        wave, first = self.inviter.invite(opening, clients, version), self.serial + 1
        added = [Attempt.of(wave, place, first + place, version) for place in range(len(clients))]
        self.serial += len(added)
        for attempt in added:
            heapq.heappush(self.attempts, attempt)
        return added
