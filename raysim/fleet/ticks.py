"""Simulated time as whole nanoseconds, so that 3 × 0.1 s meets 0.3 s."""

import numpy as np

from raysim.arrays import Array, Ints

SECOND = 10**9
DAY = 86400 * SECOND
# About 146 years. Two times can be added without overflowing 64 bits.
NEVER = 2**62 - 1
# About 73 years. Nothing takes longer, and no round starts later.
END_OF_TIME = 2**61


def ticks(seconds: float) -> int:
    return min(round(seconds * SECOND), END_OF_TIME)


def ticks_each(seconds: Array) -> Ints:
    return np.asarray(np.rint(np.minimum(seconds * SECOND, END_OF_TIME)), np.int64)


def describe(seconds: float) -> str:
    """A length of time in the unit that suits it, such as `3.5 h`."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.3g} s"
