"""Simulated time as whole nanoseconds, so that 3 × 0.1 s meets 0.3 s."""

import numpy as np

from raysim.util.arrays import Array, Ints

SECOND = 10**9
MILLISECOND = SECOND // 1000
DAY = 86400 * SECOND
# About 146 years. Two times can be added without overflowing 64 bits.
NEVER = 2**62 - 1
# About 73 years. Nothing takes longer, and no round starts later.
END_OF_TIME = 2**61


def ticks(seconds: float) -> int:
    return min(round(seconds * SECOND), END_OF_TIME)


def ticks_each(seconds: Array) -> Ints:
    return np.asarray(np.rint(np.minimum(seconds * SECOND, END_OF_TIME)), np.int64)


def unit_for(seconds: float) -> tuple[str, int]:
    """The unit that suits a length of time, and its seconds."""
    units = (("days", 86400), ("h", 3600), ("min", 60))
    return next(((unit, length) for unit, length in units if seconds >= 2 * length), ("s", 1))


def describe(seconds: float) -> str:
    """A length of time as text, such as `3.5 h`."""
    unit, length = unit_for(seconds)
    return f"{seconds:.3g} s" if length == 1 else f"{seconds / length:,.1f} {unit}"
