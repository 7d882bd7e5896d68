"""How large a gap chance alone would open.

Groups' shares are taken to be normal, with the larger of two variances. One is that of a fair
server, which hands out each round's effective weight to as many clients as the real one did, drawn
uniformly from the fleet. The other is how much each group's share really moved between stretches of
the run, which also shows the luck of gates, noise and slowed clients.
"""

from statistics import NormalDist

import numpy as np
import pandas as pd

from raysim.util.arrays import Floats, Ints

CONFIDENCE = 0.99
_DRAWS = 2000
_STRETCHES = 12
# Student's t over the normal at that confidence, as the stretches give only a rough variance.
_ROUGHNESS = 1.3


def parts_in_influence(effective: Floats) -> Floats:
    """[rounds] Each round's part in the mean model of the later half. Later rounds overwrite it."""
    remaining = 1 - effective.clip(0, 2)
    parts, reach = np.zeros(len(effective)), 0.0
    for index in reversed(range(len(effective))):
        reach += index >= len(effective) // 2
        parts[index] = effective[index] * reach
        reach *= remaining[index]
    return parts


def chance_gaps(
    parts: Floats, group: Ints, clients: pd.DataFrame, rounds: pd.DataFrame, updates: pd.DataFrame
) -> Floats:
    """[draws, groups] Samples of each group's share less its fair share.

    `parts` is each round's part in the result, in any unit, and `group` is each client's number.
    """
    fair, size = clients["fair_share"].to_numpy(), len(clients)
    shares, squares = np.bincount(group, fair), np.bincount(group, fair**2)
    accepted, effective = (
        rounds[name].to_numpy(float) for name in ("accepted", "effective_weight")
    )
    if not (parts.sum() and effective.sum()) or len(shares) == 1:
        return np.zeros((_DRAWS, len(shares)))
    weights = (parts / parts.sum()) ** 2
    variance = weights @ (1 / np.maximum(accepted, 1) - 1 / size) * size / (size - 1)
    # A measure that rests on fewer rounds than the whole run is noisier by as much.
    fewer = weights.sum() / ((effective / effective.sum()) ** 2).sum()
    seen = fewer * _seen_variance(group, len(rounds), updates) / (1 - shares)
    normal = np.random.default_rng(0).standard_normal((_DRAWS, len(shares)))
    gains = normal * np.sqrt(np.maximum(variance * size * squares, seen))
    gaps: Floats = gains - shares * gains.sum(axis=1, keepdims=True)
    return gaps


def _seen_variance(group: Ints, rounds: int, updates: pd.DataFrame) -> Floats:
    """[groups] Of a whole run's share. From neighbours, so that a lasting change is not luck."""
    groups = int(group.max()) + 1
    if rounds < _STRETCHES:
        return np.zeros(groups)
    stretch = (updates["round"].to_numpy() - 1) * _STRETCHES // rounds
    cells = stretch * groups + group[updates["client"].to_numpy()]
    totals = np.bincount(cells, updates["effective_weight"], _STRETCHES * groups).reshape(
        -1, groups
    )
    excess = totals - totals.sum(axis=1, keepdims=True) * totals.sum(axis=0) / totals.sum()
    variance: Floats = (np.diff(excess, axis=0) ** 2).mean(axis=0) / 2 * _STRETCHES
    return variance * (_ROUGHNESS / float(totals.sum())) ** 2


def chance_distance(gaps: Floats, comparisons: int) -> float:
    """The total variation distance that chance seldom exceeds, in any of so many comparisons."""
    distances = np.abs(gaps).sum(axis=1) / 2
    return min(1.0, float(np.quantile(distances, 1 - (1 - CONFIDENCE) / comparisons)))


def chance_shortfalls(gaps: Floats, comparisons: int) -> Floats:
    """[groups] The shortfall that chance seldom gives any one of the groups."""
    tests = gaps.shape[1] * comparisons
    shortfalls: Floats = NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / tests) * gaps.std(axis=0)
    return shortfalls


def sorting_luck(availability: Floats, rounds: int) -> float:
    """How far clients' availability differs by luck, as a share of its mean.

    Fifths by availability are sorted on this luck, so equal clients would show a gap of their own.
    """
    if not availability.any():
        return 0.0
    return float(np.sqrt(np.mean(availability * (1 - availability)) / rounds) / availability.mean())
