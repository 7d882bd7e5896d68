"""Names for the NumPy arrays that are passed around, and one helper for ragged ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def offsets(counts: Ints) -> Ints:
    """Where each group begins when groups of these sizes lie end to end."""
    return np.cumsum(counts) - counts


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`arange(start, start + count)` for every pair, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - offsets(counts), counts)
