"""Clients' test scores, combined by rows."""

import numpy as np

from raysim.arrays import Array, Floats, Ints
from raysim.engine.messages import Scores


def joined(parts: list[Scores]) -> Scores:
    """In the order of the clients, so that sums do not depend on how they were hosted."""
    clients = np.concatenate([part.clients for part in parts])
    order = np.argsort(clients)
    loss = np.concatenate([part.loss for part in parts])
    accuracy = np.concatenate([part.accuracy for part in parts])
    return Scores(clients[order], loss[order], accuracy[order])


def by_group(
    scores: Scores | None, test_rows: Ints, group: Array, groups: int
) -> dict[str, Floats]:
    """[groups] for each score, given [clients] group numbers. NaN where nothing was scored."""
    if scores is None:
        return dict.fromkeys(("test_loss", "test_accuracy"), np.full(groups, np.nan))
    owner, rows = group[scores.clients], test_rows[scores.clients]
    totals: Array = np.bincount(owner, rows, groups)
    totals = np.where(totals > 0, totals, np.nan)
    return {
        "test_loss": np.bincount(owner, rows * scores.loss, groups) / totals,
        "test_accuracy": np.bincount(owner, rows * scores.accuracy, groups) / totals,
    }
