"""Recorded gates, and their replay."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raysim.fleet.gate_cache import Process
from raysim.fleet.ticks import NEVER
from raysim.util.arrays import Bools, Ints, offsets

Spell = tuple[int, int]  # ticks: open from the first up to, but not including, the second


@dataclass(frozen=True)
class Edges:
    """One gate of every device: the times at which it opens, closes, opens, and so on."""

    times: Ints  # every device's, end to end, and then NEVER
    firsts: Ints  # [devices]
    counts: Ints  # [devices]

    @staticmethod
    def of(devices: Iterable[list[Spell]]) -> "Edges":
        """The edges of these spells, which may be empty, overlap, and come in any order."""
        times: list[int] = []
        counts = []
        for spells in devices:
            first = len(times)
            for start, end in sorted(spells):
                if len(times) > first and start <= times[-1]:
                    times[-1] = max(times[-1], end)
                elif start < end:
                    times += start, end
            counts.append(len(times) - first)
        return Edges(np.array([*times, NEVER]), offsets(np.array(counts)), np.array(counts))

    def passed(self, devices: Ints, positions: Ints) -> Ints:
        """How many of each device's edges lie at or before its position: a search for each."""
        firsts = self.firsts[devices]
        low, high = np.zeros(len(devices), np.int64), self.counts[devices]
        for _ in range(int(high.max(initial=0)).bit_length()):
            middle = (low + high) // 2
            beyond = (low < high) & (self.times[firsts + middle] <= positions)
            low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)
        return low


@dataclass(frozen=True)
class Trace:
    """A file's devices. Arrays are [devices], in ticks."""

    names: list[str]
    gates: dict[str, Edges]
    begins: Ints  # the local time that a device's position 0 stands for
    periods: Ints  # after which it repeats, or NEVER
    notes: tuple[str, ...] = ()

    def with_absent_device(self) -> "Trace":
        """With one more device, the last, whose gates never open."""
        gates = {
            gate: Edges(e.times, np.append(e.firsts, len(e.times) - 1), np.append(e.counts, 0))
            for gate, e in self.gates.items()
        }
        begins, periods = np.append(self.begins, 0), np.append(self.periods, self.periods[-1])
        return Trace([*self.names, ""], gates, begins, periods, self.notes)


@dataclass(frozen=True)
class Replay(Process):
    """One recorded gate of one segment."""

    trace: Trace
    edges: Edges
    devices: Ints  # [members]
    ahead: int  # ticks by which local time leads the run's clock

    def is_open(self, members: Ints, time: int | Ints) -> Bools:
        devices = self.devices[members]
        if np.ndim(time) == 0 and len(devices) > len(self.trace.names):
            # A large fleet reuses traces, so read each only once.
            return self._is_open(np.arange(len(self.trace.names)), time)[devices]
        return self._is_open(devices, time)

    def open_at_each(self, times: Ints) -> Bools:
        """[times, members] A device that several members replay is read once."""
        devices, places = self._distinct
        is_open = self._is_open(np.tile(devices, len(times)), np.repeat(times, len(devices)))
        return is_open.reshape(len(times), -1)[:, places]

    @cached_property
    def _distinct(self) -> tuple[Ints, Ints]:
        return np.unique(self.devices, return_inverse=True)

    def next_change(self, members: Ints, time: int | Ints) -> Ints:
        devices, edges = self.devices[members], self.edges
        position, period = self._position(devices, time), self.trace.periods[devices]
        passed, first = edges.passed(devices, position), edges.firsts[devices]
        counts = edges.counts[devices]
        wrapped = passed == counts
        edge = np.where(wrapped, period + edges.times[first], edges.times[first + passed])
        second = edges.times[np.minimum(first + 1, len(edges.times) - 1)]
        constant = (counts == 0) | (second - edges.times[first] >= period)
        return np.where(constant | (wrapped & (period == NEVER)), NEVER, edge - position + time)

    def _is_open(self, devices: Ints, time: int | Ints) -> Bools:
        is_open: Bools = self.edges.passed(devices, self._position(devices, time)) % 2 == 1
        return is_open

    def _position(self, devices: Ints, time: int | Ints) -> Ints:
        position = time + self.ahead - self.trace.begins[devices]
        period = self.trace.periods[devices]
        return np.where(period == NEVER, position, position % period)
