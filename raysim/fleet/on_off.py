"""A gate as a random on/off process that can be read at any time, with no state to advance.

A client's time is cut into pieces, and each piece draws a threshold from the logistic distribution.
The gate is open while the client's own bias, plus a daily cosine, is above the threshold. So the
chance of being open is exactly sigmoid(bias + amplitude × cos), with no lag behind the clock.

To find a piece without walking through the earlier ones, time is first cut into blocks of one
length. Each block draws how finely it is cut, which gives calm hours and restless ones.

A gate changes only on whole milliseconds, which floats hold exactly for any run.
"""

import functools
from collections.abc import Iterable, Sequence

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
        shape = self._shape = shape_of(gate, shares)
        self._amplitude: float | Floats = shape.amplitude
        self._block, self._cuts = shape.block, shape.cuts
        self._draws = draws
        hour = gate.peak_hour if isinstance(gate.peak_hour, float) else 0.0
        self._peak = ((hour if peak_hours is None else peak_hours) - time_zone) / 24
        self._bias = shape.level + gate.spread * bias
        self._bias[draws.uniform(-2, members) < gate.never] = -np.inf
        self._phase = draws.uniform(-3, members)

    def is_open(self, members: Ints, time: int | Ints) -> Bools:
        now = time // MILLISECOND
        return self._is_below(members, self._piece(members, now)[0], self._day(members, now))

    def next_change(self, members: Ints, time: int | Ints) -> Ints:
        return self.read(members, time)[1]

    def read(self, members: Ints, time: int | Ints) -> tuple[Bools, Ints]:
        now = time // MILLISECOND
        threshold, wait = self._piece(members, now)
        day = self._day(members, now)
        change = self._change(members, threshold, wait, now, day)
        return self._is_below(members, threshold, day), change

    def chance(self, members: Ints | slice, time: Ints) -> Floats:
        """Of being open, over all draws of the pieces. `time` broadcasts with the members."""
        odds_against = self._odds_against[members]
        if np.any(amplitude := _of(self._amplitude, members)):
            day = self._day(members, time // MILLISECOND)
            odds_against = odds_against * np.exp(-amplitude * np.cos(2 * np.pi * day))
        return 1 / (1 + odds_against)

    def in_one_piece(self, members: Ints, first: Ints, second: Ints, draws: Draws) -> Bools:
        """Whether two times share a threshold, when each entry's time is cut by other draws."""
        bits = draws.bits(np.arange(len(members)))
        phase, places = to_uniform(extend(bits, -1)), []
        for time in (first, second):
            position = time // MILLISECOND / _of(self._block, members) + phase
            block = np.floor(position)
            places.append((block, np.floor(self._along(members, position - block, bits)[0])))
        same: Bools = (places[0][0] == places[1][0]) & (places[0][1] == places[1][1])
        return same

    @functools.cached_property
    def _odds_against(self) -> Floats:
        odds: Floats = np.exp(-self._bias)
        return odds

    def _along(self, members: Ints, into_block: Floats, bits: Bits) -> tuple[Floats, Floats]:
        """How many pieces into its block a time lies, and the cuts that the block's bits give."""
        cuts = self._cuts_at(members, bits.view(np.int64) & 255)
        return into_block * cuts + to_uniform(bits), cuts

    def _cuts_at(self, members: Ints, choice: Ints) -> Floats:
        return self._cuts[choice]

    def _bits(self, members: Ints, block: Ints) -> Bits:
        return self._draws.bits(members, block)

    def _day(self, members: Ints | slice, now: int | Ints) -> float | Floats:
        """The days since a peak."""
        return now / DAY_IN_MILLISECONDS - _of(self._peak, members)

    def _is_below(self, members: Ints, threshold: Floats, day: float | Floats) -> Bools:
        is_open: Bools = threshold < _of(self._amplitude, members) * np.cos(2 * np.pi * day)
        return is_open

    def _change(
        self, members: Ints, threshold: Floats, wait: Floats, now: int | Ints, day: float | Floats
    ) -> Ints:
        amplitude = _of(self._amplitude, members)
        if len(crossed := (np.abs(threshold) < amplitude).nonzero()[0]):
            half = np.arccos(threshold[crossed] / _of(amplitude, crossed)) / (2 * np.pi)
            day = _of(day, crossed)
            crossing = np.minimum((half - day) % 1, (-half - day) % 1) * DAY_IN_MILLISECONDS
            wait[crossed] = np.minimum(wait[crossed], crossing)
        change = np.minimum(now + np.maximum(np.ceil(wait), 1), NEVER // MILLISECOND)
        return np.where(np.isinf(threshold), NEVER, change.astype(np.int64) * MILLISECOND)

    def _piece(self, members: Ints, now: int | Ints) -> tuple[Floats, Floats]:
        """The current piece's threshold less the client's bias, and the milliseconds left of it."""
        length = _of(self._block, members)
        position = now / length + self._phase[members]
        block = np.floor(position)
        bits = self._bits(members, block.astype(np.int64))
        along, cuts = self._along(members, position - block, bits)
        piece = np.floor(along)
        chance = to_uniform(extend(bits, piece.astype(np.int64)))
        left = np.minimum((piece + 1 - along) / cuts, block + 1 - position)
        return np.log(chance / (1 - chance)) - self._bias[members], left * length


class JoinedProcesses(OnOffProcess):
    """Several gates as one, whose members are theirs in turn. Each reads just as it does alone."""

    def __init__(self, gates: Sequence[OnOffProcess]) -> None:
        sizes = [len(gate._bias) for gate in gates]

        def joined(values: Iterable[float | Floats]) -> Floats:
            return np.concatenate([*map(np.broadcast_to, values, sizes)], dtype=float)

        self._amplitude = joined(gate._amplitude for gate in gates)
        self._block = joined(gate._block for gate in gates)
        self._peak = joined(gate._peak for gate in gates)
        self._bias = joined(gate._bias for gate in gates)
        self._phase = joined(gate._phase for gate in gates)
        self._cuts = np.stack([gate._cuts for gate in gates])
        self._gate = np.repeat(np.arange(len(gates)), sizes)
        self._roots = np.concatenate([g._draws.bits(np.arange(len(g._bias))) for g in gates])

    def _cuts_at(self, members: Ints, choice: Ints) -> Floats:
        return self._cuts[self._gate[members], choice]

    def _bits(self, members: Ints, block: Ints) -> Bits:
        return extend(self._roots[members], block)


def _of(value: float | Floats, members: Ints | slice) -> float | Floats:
    """These members' values, where a lone number stands for all."""
    return value[members] if isinstance(value, np.ndarray) else value
