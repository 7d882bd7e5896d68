"""Clients' own rates, without the part of their differences that is sampling noise."""

import numpy as np

from raysim.audit.funnel import ratio
from raysim.util.arrays import Floats


def lasting_rates(hits: Floats, trials: Floats) -> tuple[Floats, float]:
    """[clients] Each one's rate, and the lasting standard deviation between clients.

    `hits` and `trials` are [2, clients], by half of the log. A difference is lasting as far as it
    shows in both halves. Each rate is pulled toward the mean until they differ by only that much.
    """
    mean = float(ratio(hits.sum(), trials.sum(), otherwise=0))
    excess, pairs = hits - mean * trials, trials[0] * trials[1]
    if not pairs.any():
        return np.full(hits.shape[1], mean), 0.0
    lasting = excess[0] @ excess[1] / pairs.sum()
    (early, late), (first, second) = ratio(hits, trials)[:, pairs > 0], trials[:, pairs > 0]
    luck = np.mean((early - late) ** 2 / (1 / first + 1 / second))  # the variance of one trial
    if lasting <= max(1e-12, 2 * luck / np.sqrt(pairs.sum())):
        return np.full(hits.shape[1], mean), 0.0
    total = trials.sum(axis=0)
    kept = np.sqrt(ratio(lasting * total, lasting * total + luck, otherwise=0))
    rates: Floats = mean + kept * ratio(excess.sum(axis=0), total, otherwise=0)
    return rates.clip(0, 1), float(np.sqrt(lasting))
