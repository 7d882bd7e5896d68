"""How large a gap chance alone would open.

The yardstick is a fair server: each round it hands out the same effective weight as the real one
did, to the same number of clients, drawn uniformly from the whole fleet. Groups' shares are then
close to normal, with a variance that follows from the cohorts' sizes.
"""

import numpy as np

from raysim.arrays import Floats

CONFIDENCE = 0.99
_DRAWS = 2000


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
    parts: Floats, accepted: Floats, shares: Floats, squares: Floats, clients: int
) -> Floats:
    """[draws, groups] Samples of each group's share less its fair share.

    Args:
        parts: [rounds] Each round's part in the result, in any unit.
        accepted: [rounds] How many updates each had.
        shares: [groups] Fair shares.
        squares: [groups] The sum of their clients' squared fair shares.
        clients: The fleet's size.
    """
    heard = (accepted > 0) & (parts != 0)
    variance = 0.0
    if heard.any() and clients > 1:
        weights = parts[heard] / parts.sum()
        variance = (
            (weights**2 * (1 / accepted[heard] - 1 / clients)).sum() * clients / (clients - 1)
        )
    normal = np.random.default_rng(0).standard_normal((_DRAWS, len(shares)))
    gains = normal * np.sqrt(variance * clients * squares)
    gaps: Floats = gains - shares * gains.sum(axis=1, keepdims=True)
    return gaps


def chance_distance(gaps: Floats, comparisons: int = 1) -> float:
    """The total variation distance that chance seldom exceeds, in any of so many comparisons."""
    distances = np.abs(gaps).sum(axis=1) / 2
    return min(1.0, float(np.quantile(distances, 1 - (1 - CONFIDENCE) / comparisons)))
