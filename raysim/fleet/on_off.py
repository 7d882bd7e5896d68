"""A gate as a random on/off process that can be read at any time, with no state to advance.

A client's time is cut into pieces, and each piece draws a threshold from the logistic distribution.
The gate is open while the client's own bias, plus a daily cosine, is above the threshold. So the
chance of being open is exactly sigmoid(bias + amplitude × cos), with no lag behind the clock.

To find a piece without walking through the earlier ones, time is first cut into blocks of one
length. Each block draws how finely it is cut, which gives calm hours and restless ones.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from raysim.fleet.gate_cache import Process
from raysim.fleet.ticks import NEVER, SECOND
from raysim.job.schema.segment import Gate
from raysim.util.arrays import Array, Bools, Floats, Ints
from raysim.util.draws import Bits, Draws, extend, to_uniform

# A gate changes only on whole milliseconds, which floats hold exactly for any run.
_MILLISECOND = SECOND // 1000
_DAY = 86_400_000
_DEFAULT_AMPLITUDE = 1.0
_QUANTILES = np.array([NormalDist().inv_cdf((index + 0.5) / 256) for index in range(256)])


@dataclass(frozen=True)
class _Shape:
    level: float  # the median client's bias, in log-odds
    amplitude: float  # of the daily cosine, in log-odds
    block: float  # milliseconds
    cuts: Floats  # [256] equally likely numbers of cuts in a block


class OnOffProcess(Process):
    """One gate of one segment. `members` count from 0 within the segment."""

    def __init__(self, gate: Gate, common: Floats, time_zone: float, draws: Draws) -> None:
        """`common` is a standard normal number for each member, which all its gates share."""
        members = np.arange(len(common))
        own = draws.normal(-1, members)
        bias = np.sqrt(gate.correlation) * common + np.sqrt(1 - gate.correlation) * own
        self._shape = _fit(gate)
        self._draws = draws
        self._peak = ((gate.peak_hour or 0) - time_zone) / 24
        self._bias = self._shape.level + gate.spread * bias
        self._bias[draws.uniform(-2, members) < gate.never] = -np.inf
        self._phase = draws.uniform(-3, members)

    def is_open(self, members: Ints, time: int | Ints) -> Bools:
        now = time // _MILLISECOND
        return self._is_below(self._piece(members, now)[0], now)

    def next_change(self, members: Ints, time: int | Ints) -> Ints:
        return self.read(members, time)[1]

    def read(self, members: Ints, time: int | Ints) -> tuple[Bools, Ints]:
        now = time // _MILLISECOND
        threshold, wait = self._piece(members, now)
        return self._is_below(threshold, now), self._change(threshold, wait, now)

    def chance(self, members: Ints | slice, time: Ints) -> Floats:
        """Of being open, over all the luck of the pieces. `time` broadcasts with the members."""
        odds_against = self._odds_against[members]
        if self._shape.amplitude:
            day = time // _MILLISECOND / _DAY - self._peak
            odds_against = odds_against * np.exp(-self._shape.amplitude * np.cos(2 * np.pi * day))
        return 1 / (1 + odds_against)

    def in_one_piece(self, members: Ints, first: Ints, second: Ints, draws: Draws) -> Bools:
        """Whether two times share a threshold, when each entry's time is cut by other draws."""
        bits = draws.bits(np.arange(len(members)))
        phase, places = to_uniform(extend(bits, -1)), []
        for time in (first, second):
            position = time // _MILLISECOND / self._shape.block + phase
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

    def _is_below(self, threshold: Floats, now: int | Ints) -> Bools:
        is_open: Bools = threshold < self._shape.amplitude * np.cos(
            2 * np.pi * (now / _DAY - self._peak)
        )
        return is_open

    def _change(self, threshold: Floats, wait: Floats, now: int | Ints) -> Ints:
        if self._shape.amplitude:
            crossed = np.flatnonzero(np.abs(threshold) < self._shape.amplitude)
            half = np.arccos(threshold[crossed] / self._shape.amplitude) / (2 * np.pi)
            day = np.broadcast_to(now, threshold.shape)[crossed] / _DAY - self._peak
            crossing = np.minimum((half - day) % 1, (-half - day) % 1) * _DAY
            wait[crossed] = np.minimum(wait[crossed], crossing)
        change = np.minimum(now + np.maximum(np.ceil(wait), 1), NEVER // _MILLISECOND)
        return np.where(np.isinf(threshold), NEVER, change.astype(np.int64) * _MILLISECOND)

    def _piece(self, members: Ints, now: int | Ints) -> tuple[Floats, Floats]:
        """The current piece's threshold less the client's bias, and the milliseconds left of it."""
        position = now / self._shape.block + self._phase[members]
        block = np.floor(position)
        bits = self._draws.bits(members, block.astype(np.int64))
        along, cuts = self._along(position - block, bits)
        piece = np.floor(along)
        chance = to_uniform(extend(bits, piece.astype(np.int64)))
        left = np.minimum((piece + 1 - along) / cuts, block + 1 - position)
        return np.log(chance / (1 - chance)) - self._bias[members], left * self._shape.block


@functools.cache
def _fit(gate: Gate) -> _Shape:
    """The process that has the gate's share, peak share and mean spell."""
    share = gate.share / (1 - gate.never)
    cuts = 2 * np.exp(gate.burstiness * (1 + _QUANTILES))
    if not 1e-12 < share < 1 - 1e-12:
        return _Shape(np.inf if share > 0.5 else -np.inf, 0.0, _DAY, cuts)
    cosine = np.cos(np.pi * (np.arange(48) + 0.5) / 48)[:, None]

    def chance(log_odds: float | Array) -> Floats:
        return np.asarray((1 + np.tanh((log_odds + gate.spread * _QUANTILES) / 2)) / 2)

    if gate.peak_share is None:
        amplitude = 0.0 if gate.peak_hour is None else _DEFAULT_AMPLITUDE
        level = _solve(lambda x: chance(x + amplitude * cosine).mean() - share, -60, 60)
    else:
        peak_share = gate.peak_share / (1 - gate.never)
        top = _solve(lambda x: chance(x).mean() - peak_share, -60, 60)
        amplitude = _solve(lambda x: share - chance(top + x * (cosine - 1)).mean(), 0, 200)
        level = top - amplitude

    # Spells end where a piece does, and where the daily curve sinks below a threshold.
    endings = share / (gate.spell * 1000)
    daily = (chance(level + amplitude) - chance(level - amplitude)).mean() / _DAY
    open_now = chance(level + amplitude * cosine)
    pieces = max(endings - daily, endings / 10) / (open_now * (1 - open_now)).mean()
    return _Shape(level, amplitude, (cuts.mean() + 1) / pieces, cuts)


def _solve(rising: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return low
