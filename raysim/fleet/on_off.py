"""A gate as a random on/off process that can be read at any time, with no state to advance.

A client's time is cut into pieces, and each piece draws a threshold from the logistic distribution.
The gate is open while the client's own bias, plus a daily cosine, is above the threshold. So the
chance of being open is exactly sigmoid(bias + amplitude × cos), with no lag behind the clock.

To find a piece without walking through the earlier ones, time is first cut into blocks of one
length. Each block draws how finely it is cut, which gives calm hours and restless ones.

A gate changes only on whole milliseconds, which floats hold exactly for any run.
"""

import functools

import numpy as np

from raysim.fleet.gate_cache import Process
from raysim.fleet.gate_shape import DAY_IN_MILLISECONDS, shape_of
from raysim.fleet.ticks import MILLISECOND, NEVER
from raysim.job.schema.segment import Gate
from raysim.util.arrays import Bools, Floats, Ints
from raysim.util.draws import Bits, Draws, extend, to_uniform


class OnOffProcess(Process):
    """One gate of one segment. `members` count from 0 within the segment."""

    def __init__(
        self,
        gate: Gate,
        common: Floats,
        time_zone: float,
        draws: Draws,
        shares: Floats | None = None,
        peak_hours: Floats | None = None,
    ) -> None:
        """`common` is a standard normal number for each member, which all its gates share.

        `shares` and `peak_hours` are [members], where the gate does not give one number for all.
        """
        members = np.arange(len(common))
        own = draws.normal(-1, members)
        bias = np.sqrt(gate.correlation) * common + np.sqrt(1 - gate.correlation) * own
        self._shape = shape_of(gate, shares)
        self._draws = draws
        hour = gate.peak_hour if isinstance(gate.peak_hour, float) else 0.0
        self._peak = ((hour if peak_hours is None else peak_hours) - time_zone) / 24
        self._bias = self._shape.level + gate.spread * bias
        self._bias[draws.uniform(-2, members) < gate.never] = -np.inf
        self._phase = draws.uniform(-3, members)

    def is_open(self, members: Ints, time: int | Ints) -> Bools:
        now = time // MILLISECOND
        return self._is_below(self._piece(members, now)[0], self._day(members, now))

    def next_change(self, members: Ints, time: int | Ints) -> Ints:
        return self.read(members, time)[1]

    def read(self, members: Ints, time: int | Ints) -> tuple[Bools, Ints]:
        now = time // MILLISECOND
        threshold, wait = self._piece(members, now)
        day = self._day(members, now)
        return self._is_below(threshold, day), self._change(threshold, wait, now, day)

    def chance(self, members: Ints | slice, time: Ints) -> Floats:
        """Of being open, over all the luck of the pieces. `time` broadcasts with the members."""
        odds_against = self._odds_against[members]
        if self._shape.amplitude:
            day = self._day(members, time // MILLISECOND)
            odds_against = odds_against * np.exp(-self._shape.amplitude * np.cos(2 * np.pi * day))
        return 1 / (1 + odds_against)

    def in_one_piece(self, members: Ints, first: Ints, second: Ints, draws: Draws) -> Bools:
        """Whether two times share a threshold, when each entry's time is cut by other draws."""
        bits = draws.bits(np.arange(len(members)))
        phase, places = to_uniform(extend(bits, -1)), []
        for time in (first, second):
            position = time // MILLISECOND / _of(self._shape.block, members) + phase
            block = np.floor(position)
            places.append((block, np.floor(self._along(position - block, bits)[0])))
        same: Bools = (places[0][0] == places[1][0]) & (places[0][1] == places[1][1])
        return same

    @functools.cached_property
    def _odds_against(self) -> Floats:
        odds: Floats = np.exp(-self._bias)
        return odds

    def _along(self, into_block: Floats, bits: Bits) -> tuple[Floats, Floats]:
        """How many pieces into its block a time lies, and the cuts that the block's bits give."""
        cuts = self._shape.cuts[bits & np.uint64(255)]
        return into_block * cuts + to_uniform(bits), cuts

    def _day(self, members: Ints | slice, now: int | Ints) -> float | Floats:
        """The days since a peak."""
        return now / DAY_IN_MILLISECONDS - _of(self._peak, members)

    def _is_below(self, threshold: Floats, day: float | Floats) -> Bools:
        is_open: Bools = threshold < self._shape.amplitude * np.cos(2 * np.pi * day)
        return is_open

    def _change(
        self, threshold: Floats, wait: Floats, now: int | Ints, day: float | Floats
    ) -> Ints:
        if self._shape.amplitude:
            crossed = np.flatnonzero(np.abs(threshold) < self._shape.amplitude)
            half = np.arccos(threshold[crossed] / self._shape.amplitude) / (2 * np.pi)
            day = np.broadcast_to(day, threshold.shape)[crossed]
            crossing = np.minimum((half - day) % 1, (-half - day) % 1) * DAY_IN_MILLISECONDS
            wait[crossed] = np.minimum(wait[crossed], crossing)
        change = np.minimum(now + np.maximum(np.ceil(wait), 1), NEVER // MILLISECOND)
        return np.where(np.isinf(threshold), NEVER, change.astype(np.int64) * MILLISECOND)

    def _piece(self, members: Ints, now: int | Ints) -> tuple[Floats, Floats]:
        """The current piece's threshold less the client's bias, and the milliseconds left of it."""
        length = _of(self._shape.block, members)
        position = now / length + self._phase[members]
        block = np.floor(position)
        bits = self._draws.bits(members, block.astype(np.int64))
        along, cuts = self._along(position - block, bits)
        piece = np.floor(along)
        chance = to_uniform(extend(bits, piece.astype(np.int64)))
        left = np.minimum((piece + 1 - along) / cuts, block + 1 - position)
        return np.log(chance / (1 - chance)) - self._bias[members], left * length


def _of(value: float | Floats, members: Ints | slice) -> float | Floats:
    """These members' values, where a lone number stands for all."""
    return value[members] if isinstance(value, np.ndarray) else value
