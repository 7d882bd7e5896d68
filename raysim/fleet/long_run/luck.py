"""How much of a gate's noise is left in a mean over a run's rounds, found by simulating reruns.

The variance of that mean is the mean covariance over all pairs of rounds. So each rerun reads a
client at one pair of the run's real starts, and no start is thinned out. The pairs are drawn at
every distance, the near ones more often as they hold most of the covariance, and weighted back.
"""

import numpy as np

from raysim.fleet.long_run.chances import Chances
from raysim.util.arrays import Floats, Ints
from raysim.util.draws import Draws

_RERUNS = 24_000  # for the whole fleet
_FEWEST_RERUNS, _MOST_RERUNS = 200, 4000  # for one pool of clients
# Clients are pooled by their chance of being open, as gates that are mostly open change slowly.
_POOL_EDGES = 1 / (1 + np.exp(-np.array([-4.3, -2.6, -1.1, 0.3, 1.3, 2.5, 3.7])))


def variance_left(segments: list[Chances], open_share: Floats, starts: Ints, seed: int) -> Floats:
    """[clients] One over the number of independent readings that the rising starts amount to.

    `open_share` is [clients]: the mean chance that a client's gates are open.
    """
    left = np.full(len(open_share), 1 / len(starts))
    if len(starts) == 1 or not segments:
        return left
    pools = [_pools(open_share[segment.span]) for segment in segments]
    reruns = np.clip(_RERUNS // max(1, sum(map(len, pools))), _FEWEST_RERUNS, _MOST_RERUNS)
    first, second, weight = _pairs(starts, int(reruns), Draws(seed, "rerun pairs"))
    pick = Draws(seed, "rerun clients").uniform(np.arange(reruns))
    for segment, own in zip(segments, pools, strict=True):
        if not own:
            continue
        members = np.concatenate([pool[(pick * len(pool)).astype(np.int64)] for pool in own])
        draws = [Draws(seed, "rerun", str(gate)) for gate in range(segment.gates)]
        found = segment.rerun(members, np.tile(first, len(own)), np.tile(second, len(own)), draws)
        covariances, variances = (each.reshape(len(own), -1) for each in found)
        for pool, covariance, variance in zip(own, covariances, variances, strict=True):
            if variance.any():
                left[segment.span][pool] += (weight * covariance).sum() / variance.sum()
    return left.clip(1 / len(starts), 1)


def _pools(open_share: Floats) -> list[Ints]:
    """A segment's members, in groups with similar chances. Those with no randomness are in none."""
    pool = np.where((open_share > 0) & (open_share < 1), _POOL_EDGES.searchsorted(open_share), -1)
    return [np.flatnonzero(pool == each) for each in np.flatnonzero(np.bincount(pool + 1)[1:])]


def _pairs(starts: Ints, count: int, draws: Draws) -> tuple[Ints, Ints, Floats]:
    """Pairs of different starts, with weights under which they stand for all such pairs."""
    rounds, each = len(starts), np.arange(count)
    apart = (rounds ** ((each + 0.5) / count)).astype(np.int64)
    chance = np.log1p(1 / apart) / np.log(rounds)
    first = (draws.uniform(each) * (rounds - apart)).astype(np.int64)
    return starts[first], starts[first + apart], 2 * (rounds - apart) / rounds**2 / chance
