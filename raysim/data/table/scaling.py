"""Filling and scaling, from sums that each client could send without sending a row."""

from dataclasses import dataclass, replace

import numpy as np

from raysim.data.shards import Rows
from raysim.util.arrays import Bools, Floats


@dataclass(frozen=True)
class Scaling:
    scaled: Bools  # [features]

    def __call__(self, train: Rows, test: Rows) -> tuple[Rows, Rows]:
        """Gaps become the training mean. The sums are in float64, and the result in float32."""
        x = np.asarray(train.x)
        known = ~np.isnan(x)
        counts = np.maximum(known.sum(axis=0), 1)
        mean = _combined(np.where(known, x, 0.0), train) / counts
        # A second pass about the mean, since raw squares of large values cancel to nothing.
        squares = _combined(np.square(np.where(known, x - mean, 0.0)), train)
        deviation = np.sqrt(squares / len(x))
        varies = (np.fmax.reduce(x) > np.fmin.reduce(x)) & (deviation > 0)
        centre = np.where(self.scaled, mean, 0.0)
        spread = np.where(self.scaled & varies, deviation, 1.0)

        def applied(rows: Rows) -> Rows:
            x = np.asarray(rows.x)
            x = np.where(np.isnan(x), mean, x)
            x -= centre
            x /= spread
            return replace(rows, x=x.astype(np.float32))

        return applied(train), applied(test)


def _combined(values: Floats, rows: Rows) -> Floats:
    """Each client's column sums, added up. Every client has a training row."""
    total: Floats = np.add.reduceat(values, rows.starts).sum(axis=0)
    return total
