"""How many test rows of each class were right, as whole numbers that add up across hosts.

An entry is a row of four: a segment, a class, its test rows, and how many of those were right.
"""

import numpy as np

from raysim.util.arrays import Array, Bools, Ints


def tallied(segment: Ints, label: Array, is_right: Bools) -> Ints:
    """[entries, 4] From arrays that are [rows]."""
    return _summed(segment, label.astype(np.int64), np.ones(len(label)), is_right)


def merged(parts: list[Ints]) -> Ints | None:
    """[entries, 4] With one entry for each segment and class; `None` if there are no parts."""
    return _summed(*np.concatenate(parts).T) if parts else None


def _summed(segment: Ints, label: Ints, rows: Array, right: Array) -> Ints:
    classes = int(label.max()) + 1
    pairs, place = np.unique(segment * classes + label, return_inverse=True)
    counts = (np.bincount(place, each).astype(np.int64) for each in (rows, right))
    return np.column_stack([pairs // classes, pairs % classes, *counts])
