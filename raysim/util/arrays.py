"""Names for the NumPy arrays that are passed around, and a few helpers for them."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
T = TypeVar("T")


def offsets(counts: Ints) -> Ints:
    """Where each group begins when groups of these sizes lie end to end."""
    return np.cumsum(counts) - counts


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`arange(start, start + count)` for every pair, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - offsets(counts), counts)


def index_of(rising: Ints, size: int) -> Ints | slice:
    """Different places in an array of this size, as a faster slice if they are all of it."""
    return slice(None) if len(rising) == size else rising


def end_to_end(parts: list[T]) -> T:
    """Dataclasses whose fields are all arrays, as one."""
    fields = (vars(part).values() for part in parts)
    return type(parts[0])(*map(np.concatenate, zip(*fields, strict=True)))
