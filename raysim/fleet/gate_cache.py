"""A cache of a large segment's gates, so that only those that may have changed are read."""

from collections.abc import Collection, Iterable
from typing import Protocol

import numpy as np

from raysim.fleet.ticks import NEVER, SECOND
from raysim.util.arrays import Bools, Ints

# A gate's next change is rounded, and may differ by a millisecond with the time that it is read at.
MARGIN = SECOND // 500
_AT_ONCE = 2**14  # members, so that the arithmetic stays in the cache


class Process(Protocol):
    """One gate of one segment. `time` is in ticks: one for all members, or one for each."""

    def is_open(self, members: Ints, time: int | Ints) -> Bools: ...

    def next_change(self, members: Ints, time: int | Ints) -> Ints:
        """A later time before which the gate stays as it is; `NEVER` if it does for good."""

    def read(self, members: Ints, time: int | Ints) -> tuple[Bools, Ints]:
        """`is_open` and `next_change` in one call."""
        return self.is_open(members, time), self.next_change(members, time)


class GateCache:
    """Which members have all gates open. It equals reading them all, whatever was asked before."""

    def __init__(self, gates: Iterable[Process], size: int) -> None:
        self._gates, self._time = list(gates), 0
        self._is_open, self._until = np.zeros(size, bool), np.zeros(size, np.int64)

    def open_at(self, time: int) -> Bools:
        if time < self._time:
            self._until[:] = 0
        self._time, stale = time, np.flatnonzero(self._until <= time)
        self._is_open[stale], self._until[stale] = read_together(self._gates, stale, time)
        return self._is_open


def read_together(
    gates: Collection[Process], members: Ints, time: int | Ints
) -> tuple[Bools, Ints]:
    """Whether each member has all these gates open, and a time before which that surely holds.

    One closed gate keeps a client out until that gate changes, so its other gates are not read.
    """
    is_open, until = np.zeros(len(members), bool), np.full(len(members), NEVER)
    for first in range(0, len(members), _AT_ONCE):
        places = np.arange(first, min(first + _AT_ONCE, len(members)))
        for gate in gates:
            own_time = time[places] if isinstance(time, np.ndarray) else time
            passes, change = gate.read(members[places], own_time)
            until[places] = np.where(passes, np.minimum(until[places], change), change)
            if not len(places := places[passes]):
                break
        is_open[places] = True
    return is_open, until - MARGIN
