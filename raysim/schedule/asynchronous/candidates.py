"""Uniform draws of idle clients from a large fleet, by rejection sampling.

The seed gives an endless sequence of candidates, each uniform over the fleet. A draw takes the next
ones that are eligible and not at work, so its cost depends on their share and not on their number.
"""

import math

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.util.arrays import Bools, Ints
from raysim.util.draws import Draws

_BLOCK = 4096  # candidates whose gates are read together
_FIRST_LOOK = 32  # candidates; each further look takes twice as many


class Candidates:
    def __init__(self, fleet: Fleet, busy: Bools, redraw: int) -> None:
        """`busy` is [clients], and the caller keeps it current. A coin holds for `redraw` ticks."""
        #: How many candidates have been used up. Nothing else here affects a draw.
        self.position = 0
        self._fleet, self._busy, self._redraw = fleet, busy, redraw
        self._draws, self._patience = Draws(fleet.seed, "candidates"), 8 * math.isqrt(fleet.size)
        self._block, self._time = -1, 0
        self._clients, self._until = np.zeros((2, _BLOCK), np.int64)
        self._is_open = np.zeros(_BLOCK, bool)

    def draw(self, count: int, now: int) -> tuple[Ints, Ints] | None:
        """This many idle clients, rising, and a time before which no gate closes on each.

        Returns `None` if they are too rare to be found this way.
        """
        found, last_found, length = dict[int, int](), self.position, _FIRST_LOOK
        while (left := last_found + self._patience - self.position) > 0:
            block, first = divmod(self.position, _BLOCK)
            last = min(first + length, first + left, _BLOCK)
            for place in self._idle_places(block, first, last, now).tolist():
                if (client := int(self._clients[place])) in found:
                    continue
                found[client], last_found = int(self._until[place]), block * _BLOCK + place + 1
                if len(found) == count:
                    self.position = last_found
                    clients = sorted(found)
                    return np.array(clients), np.array([found[each] for each in clients])
            self.position, length = block * _BLOCK + last, min(2 * length, _BLOCK)
        return None

    def _idle_places(self, block: int, first: int, last: int, now: int) -> Ints:
        if block != self._block or now < self._time:
            uniform = self._draws.uniform(block, np.arange(_BLOCK))
            self._block, self._clients = block, (uniform * self._fleet.size).astype(np.int64)
            self._until[:] = 0
        self._time = now
        if self._until[first:last].min() <= now:
            stale = first + np.flatnonzero(self._until[first:] <= now)
            read = self._fleet.gates.read(self._clients[stale], now)
            self._is_open[stale], self._until[stale] = read
        places = first + self._is_open[first:last].nonzero()[0]
        places = places[~self._busy[self._clients[places]]]
        if self._fleet.always_available or not len(places):
            return places
        return places[self._fleet.available(self._clients[places], 0, now // self._redraw)]
