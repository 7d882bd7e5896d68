"""Means over seeds, with Student's t intervals."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysim.util.errors import InputError


@dataclass(frozen=True)
class Interval:
    """Its ends are NaN if there is one seed."""

    mean: float
    low: float
    high: float

    @property
    def half(self) -> float:
        return self.high - self.mean


def interval(values: Iterable[float]) -> Interval:
    """At 95%. Null values are left out."""
    row = intervals(pd.DataFrame({"_value": pd.Series(list(values), dtype=float)}), []).iloc[0]
    return Interval(float(row["mean"]), float(row["low"]), float(row["high"]))


def intervals(values: pd.DataFrame, keys: list[str], level: float = 0.95) -> pd.DataFrame:
    """Of the column `_value`, for each combination of the keys."""
    from scipy.special import stdtrit

    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    groups = values.groupby(keys or np.zeros(len(values)), sort=False)["_value"]
    stats = groups.agg(["mean", "sem", "count"])
    half = stats["sem"] * stdtrit(stats["count"] - 1, (1 + level) / 2)
    mean = stats["mean"]
    table = pd.DataFrame({"mean": mean, "low": mean - half, "high": mean + half})
    return table.assign(seeds=stats["count"]).reset_index(drop=not keys)
