"""Make a data set long-tailed: each class keeps a smaller share of its rows than the one before."""

from dataclasses import replace

import numpy as np

from raysim.data.partition import rows_by_label
from raysim.data.shards import Dataset
from raysim.util.arrays import Ints
from raysim.util.draws import Draws
from raysim.util.errors import InputError


def long_tailed(dataset: Dataset, ratio: float, seed: int) -> Dataset:
    """Class k keeps ratio^k of its rows, in the source's own test set too."""
    if dataset.owners:
        raise InputError(
            "data.long_tail: this data already assigns each row to a client, so it is not "
            "partitioned. Remove the key."
        )
    if not dataset.has_labels:
        raise InputError("data.long_tail: needs one label a row, and y is not that. Remove it.")
    rng = Draws(seed, "long tail").generator()
    kept, test = _kept(dataset.y, ratio, rng), dataset.test
    if test is not None:
        tested = _kept(test[1], ratio, rng)
        test = test[0][tested], test[1][tested]
    note = f"data.long_tail keeps {len(kept):,} of {len(dataset.y):,} rows."
    return replace(
        dataset, x=dataset.x[kept], y=dataset.y[kept], test=test, notes=(*dataset.notes, note)
    )


def _kept(labels: Ints, ratio: float, rng: np.random.Generator) -> Ints:
    """Row numbers, rising. Every class keeps a row, so that the model's outputs stay the same."""
    if not len(labels):
        return np.zeros(0, np.int64)
    kept = [
        # In floats, 100 × 0.7² is just below 49.
        rng.permutation(rows)[: max(1, int(round(len(rows) * ratio ** max(label, 0), 9)))]
        for label, rows in rows_by_label(labels).items()
    ]
    return np.sort(np.concatenate(kept))
