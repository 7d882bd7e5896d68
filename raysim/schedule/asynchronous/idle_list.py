"""The idle clients of a large fleet in which few are idle, followed from one change to the next.

The whole fleet is read once for a span of time, which gives the moment at which each client's gates
will open. After that only the clients that are idle, or have just finished, are read.
"""

import heapq

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import SECOND
from raysim.util.arrays import Bools, Ints

_SPAN = 600 * SECOND


class IdleList:
    """Its answers depend on the time and on who is at work, and not on what it was asked before."""

    def __init__(self, fleet: Fleet, busy: Bools, redraw: int) -> None:
        """`busy` is [clients], and the caller keeps it current. A coin holds for `redraw` ticks."""
        self._fleet, self._busy, self._redraw = fleet, busy, redraw
        self._time = self._end = 0
        self._maybe_idle: set[int] = set()
        self._coming: list[tuple[int, int]] = []  # a heap of times at which gates open, and clients

    @property
    def next_look(self) -> int:
        """After the latest `at`, nobody becomes idle before this time unless its work ends."""
        return self._coming[0][0] if self._coming else self._end

    def release(self, client: int, now: int) -> None:
        """This client's work has ended."""
        if now < self._end:
            self._maybe_idle.add(client)

    def at(self, now: int) -> tuple[Ints, Ints]:
        """The idle, eligible clients, rising, and a time before which no gate closes on each."""
        fleet = self._fleet
        if self._time <= now < self._end:
            while self._coming and self._coming[0][0] <= now:
                self._maybe_idle.add(heapq.heappop(self._coming)[1])
            clients = np.array(sorted(self._maybe_idle), np.int64)
        else:
            clients, self._coming, self._end = np.arange(fleet.size), [], now + _SPAN
            if not fleet.always_available:
                self._end = min(self._end, (now // self._redraw + 1) * self._redraw)
        clients = fleet.eligible_of(clients[~self._busy[clients]], 0, now // self._redraw)
        is_open, until = fleet.gates.read(clients, now)
        absent = clients[~is_open & (until < self._end)]
        if len(absent):
            opens = fleet.gates.first_opening(absent, now, self._end)
            in_time = opens < self._end
            for entry in zip(opens[in_time].tolist(), absent[in_time].tolist(), strict=True):
                heapq.heappush(self._coming, entry)
        self._time, self._maybe_idle = now, set(clients[is_open].tolist())
        return clients[is_open], until[is_open]
