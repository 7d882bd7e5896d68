"""All the required gates of a fleet, read together."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raysim.fleet.gate_cache import MARGIN, GateCache, Process, read_together
from raysim.fleet.joint_gates import JointGates
from raysim.fleet.on_off import OnOffProcess
from raysim.fleet.ticks import MILLISECOND, NEVER
from raysim.util.arrays import Bools, Ints

_LARGE = 2000  # clients in a segment, from which it pays to remember their gates
_SMALL = 500  # up to which it pays to read all their gates, with those of other such segments


@dataclass(frozen=True)
class SegmentGates:
    segment: str
    first: int  # the number of its first client
    size: int
    required: dict[str, Process]
    is_steered: bool = False  # The schedule waives a gate as it goes, so none can be remembered.


class Gates:
    def __init__(self, segments: list[SegmentGates]) -> None:
        self._size = sum(segment.size for segment in segments)
        self._gated = [segment for segment in segments if segment.required]
        self._caches = {
            segment.segment: GateCache(segment.required.values(), segment.size)
            for segment in self._gated
            if segment.size >= _LARGE and not segment.is_steered
        }
        self._apart: list[SegmentGates] = []
        joint: list[tuple[Ints, OnOffProcess]] = []
        for segment in self._gated:
            own = [gate for gate in segment.required.values() if isinstance(gate, OnOffProcess)]
            is_small = segment.size <= _SMALL and segment.segment not in self._caches
            if is_small and len(own) == len(segment.required):
                joint += [(segment.first + np.arange(segment.size), gate) for gate in own]
            else:
                self._apart.append(segment)
        self._joint = JointGates(joint) if joint else None

    @property
    def always_open(self) -> bool:
        return not self._gated

    @property
    def gated(self) -> list[SegmentGates]:
        """The segments that require a gate."""
        return self._gated

    def open_at(self, time: int) -> Bools:
        """[clients] Whether all of a client's required gates are open."""
        is_open = np.ones(self._size, bool)
        if self._joint:
            self._joint.shut(is_open, time)
        for segment in self._apart:
            if cache := self._caches.get(segment.segment):
                is_open[segment.first : segment.first + segment.size] = cache.open_at(time)
                continue
            members = np.arange(segment.size)
            for gate in segment.required.values():
                members = members[gate.is_open(members, time)]
            is_open[segment.first : segment.first + segment.size] = False
            is_open[segment.first + members] = True
        return is_open

    def read(self, clients: Ints, time: int | Ints) -> tuple[Bools, Ints]:
        """`open_at` for these clients alone, and a time before which each answer surely holds.

        That time is a little early, and may have passed already.
        """
        is_open, until = np.ones(len(clients), bool), np.full(len(clients), NEVER)
        for segment in self._gated:
            members = clients - segment.first
            if len(own := np.flatnonzero((members >= 0) & (members < segment.size))):
                own_time = time[own] if isinstance(time, np.ndarray) else time
                gates = segment.required.values()
                is_open[own], until[own] = read_together(gates, members[own], own_time)
        return is_open, until

    def first_opening(self, clients: Ints, start: int, horizon: int) -> Ints:
        """When each client first has all its gates open, or `NEVER` if not before the horizon."""
        opening = np.full(len(clients), NEVER)
        places, time = np.arange(len(clients)), np.full(len(clients), start)
        while len(places):
            is_open, until = self.read(clients[places], time)
            opening[places[is_open]] = time[is_open]
            # Within the margin every millisecond is read, so that `start` has no effect.
            time = np.clip(time - time % MILLISECOND + MILLISECOND, until, until + MARGIN)
            goes_on = ~is_open & (time < horizon)
            places, time = places[goes_on], time[goes_on]
        return opening

    def next_change(self, time: int) -> Ints:
        """[clients] A later time before which `open_at` stays as it is."""
        closes, opens = np.full(self._size, NEVER), np.zeros(self._size, np.int64)
        for segment, _, is_open, change in self._read_all(time):
            span = slice(segment.first, segment.first + segment.size)
            closes[span] = np.minimum(closes[span], change)
            opens[span] = np.maximum(opens[span], np.where(is_open, 0, change))
        return np.where(opens > 0, opens, closes)

    def first_closing(self, clients: Ints, start: int, horizon: Ints) -> Ints:
        """When a gate first closes on each client, or `NEVER` if none does before its horizon.

        `clients` rise, and all their gates are open at `start`.
        """
        closing = horizon.copy()
        if self._joint:
            self._joint.bring_forward(closing, clients, start)
        for segment in self._apart:
            span = np.searchsorted(clients, [segment.first, segment.first + segment.size])
            for gate in segment.required.values():
                places = np.arange(*span)
                time = np.full(len(places), start)
                while len(places):
                    members = clients[places] - segment.first
                    time = gate.next_change(members, time)
                    ahead = time < closing[places]
                    places, members, time = places[ahead], members[ahead], time[ahead]
                    if len(places):
                        is_open = gate.is_open(members, time)
                        closing[places[~is_open]] = time[~is_open]
                        places, time = places[is_open], time[is_open]
        return np.where(closing < horizon, closing, NEVER)

    def blame(self, time: int, for_good: bool) -> str | None:
        """A clause naming the gate that shuts the most clients out, now or for good."""
        shut: Counter[str] = Counter()
        segments: dict[str, list[str]] = {}
        for segment, name, is_open, change in self._read_all(time):
            closed = ~is_open & (change == NEVER) if for_good else ~is_open
            if closed.any():
                shut[name] += int(closed.sum())
                segments.setdefault(name, []).append(segment.segment)
        if not shut:
            return None
        name, count = shut.most_common(1)[0]
        return (
            f"the gate {name} is closed{' for good' if for_good else ''} on {count:,} of "
            f"{self._size:,} clients (in {', '.join(segments[name][:5])})"
        )

    def _read_all(self, time: int) -> Iterator[tuple[SegmentGates, str, Bools, Ints]]:
        for segment in self._gated:
            members = np.arange(segment.size)
            for name, gate in segment.required.items():
                yield segment, name, *gate.read(members, time)
