"""Fit an on/off process to a gate's keys: its share, its peak share and its mean spell."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from raysim.job.schema.by_label import middle_of
from raysim.job.schema.segment import Gate
from raysim.util.arrays import Array, Floats

DAY_IN_MILLISECONDS = 86_400_000
_DEFAULT_AMPLITUDE = 1.0
_QUANTILES = np.array([NormalDist().inv_cdf((index + 0.5) / 256) for index in range(256)])
_COSINE = np.cos(np.pi * (np.arange(48) + 0.5) / 48)[:, None]
_SURE = 1e-12  # A share this near to 0 or 1 is a gate that never changes.
_STEPS_PER_LOG_ODDS = 16


@dataclass(frozen=True)
class Shape:
    """`level` and `block` are [members] where each has a share of its own."""

    level: float | Floats  # the median client's bias, in log-odds
    amplitude: float  # of the daily cosine, in log-odds
    block: float | Floats  # milliseconds
    cuts: Floats  # [256] equally likely numbers of cuts in a block


def shape_of(gate: Gate, shares: Floats | None) -> Shape:
    """`shares` is [members], unless the gate gives one number for all.

    All members swing by the same log-odds over the day: those of a member with the middle share.
    """
    peak_hour = None if gate.peak_hour is None else 0.0
    shape = _fit(gate.model_copy(update={"share": middle_of(gate.share), "peak_hour": peak_hour}))
    if shares is None:
        return shape
    amplitude = _default_amplitude(gate) if gate.peak_share is None else shape.amplitude
    share = shares / (1 - gate.never)
    changes = (share > _SURE) & (share < 1 - _SURE)
    sure = np.where(share > 0.5, np.inf, -np.inf)
    share = share.clip(_SURE, 1 - _SURE)
    log_odds, levels, log_pieces = _curves(gate.spread, amplitude, gate.spell)
    wanted = np.log(share / (1 - share))
    block = (shape.cuts.mean() + 1) / np.exp(np.interp(wanted, log_odds, log_pieces))
    return replace(
        shape,
        level=np.where(changes, np.interp(wanted, log_odds, levels), sure),
        amplitude=amplitude,
        block=np.where(changes, block, DAY_IN_MILLISECONDS),
    )


def _default_amplitude(gate: Gate) -> float:
    return 0.0 if gate.peak_hour is None else _DEFAULT_AMPLITUDE


@functools.cache
def _fit(gate: Gate) -> Shape:
    """For a gate with one share."""
    share = middle_of(gate.share) / (1 - gate.never)
    cuts = 2 * np.exp(gate.burstiness * (1 + _QUANTILES))
    if not _SURE < share < 1 - _SURE:
        return Shape(np.inf if share > 0.5 else -np.inf, 0.0, DAY_IN_MILLISECONDS, cuts)

    def chance(log_odds: float | Array) -> Floats:
        return np.asarray((1 + np.tanh((log_odds + gate.spread * _QUANTILES) / 2)) / 2)

    if gate.peak_share is None:
        amplitude = _default_amplitude(gate)
        level = _solve(lambda x: chance(x + amplitude * _COSINE).mean() - share, -60, 60)
    else:
        peak_share = gate.peak_share / (1 - gate.never)
        top = _solve(lambda x: chance(x).mean() - peak_share, -60, 60)
        amplitude = _solve(lambda x: share - chance(top + x * (_COSINE - 1)).mean(), 0, 200)
        level = top - amplitude

    swing = (chance(level + amplitude) - chance(level - amplitude)).mean()
    open_now = chance(level + amplitude * _COSINE)
    pieces = _pieces(share, gate.spell, swing, (open_now * (1 - open_now)).mean())
    return Shape(level, amplitude, float((cuts.mean() + 1) / pieces), cuts)


def _pieces(share: float | Floats, spell: float, swing: Array, variance: Array) -> Array:
    """How many a millisecond has, so that spells have this mean length in seconds.

    Spells end where a piece does, and where the daily curve sinks below a threshold. `swing` is the
    chance of being open at the peak less that at the trough, and `variance` the mean of p(1 − p).
    """
    endings = share / (spell * 1000)
    return np.asarray(np.maximum(endings - swing / DAY_IN_MILLISECONDS, endings / 10) / variance)


@functools.lru_cache(64)
def _curves(spread: float, amplitude: float, spell: float) -> tuple[Floats, Floats, Floats]:
    """Over a grid of levels: the log-odds of the share, the level, and the log of `_pieces`.

    Solving for each of a million shares would be slow, and these curves are almost straight.
    """
    reach = int((32 + 3 * spread + 2 * amplitude) * _STEPS_PER_LOG_ODDS)
    grid = np.arange(-reach, reach + 1) / _STEPS_PER_LOG_ODDS
    chances = 1 / (1 + np.exp(-grid[:, None] - spread * _QUANTILES))
    # By symmetry, the chance of being closed is that of being open at the opposite log-odds.
    is_open, variance = chances.mean(axis=1), (chances * chances[::-1, ::-1]).mean(axis=1)
    levels = grid[np.abs(grid) <= grid[-1] - amplitude]

    def at(curve: Floats, cosine: float | Floats) -> Floats:
        return np.asarray(np.exp(np.interp(levels + amplitude * cosine, grid, np.log(curve))))

    share, swing = at(is_open, _COSINE).mean(axis=0), at(is_open, 1) - at(is_open, -1)
    pieces = _pieces(share, spell, swing, at(variance, _COSINE).mean(axis=0))
    return np.log(share / share[::-1]), levels, np.log(pieces)


def _solve(rising: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return low
