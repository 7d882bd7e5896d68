"""A segment's speeds, from times that are often only lower bounds. docs/logs.md gives the method.

The log of a step's seconds is normal: a client has its own mean, and each round adds noise to it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from raysim.job.schema.values import MAX_SECONDS
from raysim.logs.fitting.job_file import MOST_LISTED, Key, Keys, assumed, one_or_each, rounded
from raysim.util.arrays import Bools, Floats, Ints
from raysim.util.draws import Draws

_ASSUMED_SIGMA = 0.5
_FEWEST_REPEATS, _ITERATIONS = 5, 40
_GRID, _MOST_BOUNDS = 200, 30


@dataclass(frozen=True)
class Timings:
    """Arrays are [invitations], of some or all of a segment's clients."""

    client: Ints  # from 0 within the segment
    log_step: Floats  # of the seconds that a step took, or at least took
    is_bound: Bools


def speeds_of(timings: Timings, clients: int) -> Keys:
    seen, client = np.unique(timings.client, return_inverse=True)
    values, is_bound = timings.log_step, timings.is_bound
    finished = np.bincount(client[~is_bound], minlength=len(seen))
    own, noise = _own_means(client, values, is_bound, finished)
    is_known = finished > 0
    bounds = _bounds(client, values, noise or 0, len(seen))[~is_known]

    key = Key(None, "Fitted with the times of late and cancelled clients as lower bounds.")
    if is_known.any():
        centre, sigma = _censored_fit(own[is_known], bounds)
        luck = np.mean((noise or 0) ** 2 / finished[is_known])
        sigma = float(np.sqrt(max(0, sigma**2 - luck)))
        if is_known.mean() < 0.5:
            key = assumed(
                None,
                "Most of this segment's clients never finished. Their speeds follow a lognormal "
                "that is fitted to the others and to their own lower bounds.",
            )
    else:
        centre, sigma = float(bounds.max() + np.log(2)), _ASSUMED_SIGMA
        key = assumed(
            None,
            "None of this segment's clients ever finished. The median is twice the longest "
            "wait for one.",
        )

    value: object = {
        "distribution": "lognormal",
        "median": _seconds(centre),
        "sigma": rounded(min(sigma, 10)),
    }
    if clients <= MOST_LISTED:
        shares = _strata(clients - is_known.sum())
        each = np.full(clients, np.nan)
        # A mean of few noisy rounds is pulled toward the segment's.
        kept = np.sqrt(
            (sigma**2 + 1e-12) / (sigma**2 + 1e-12 + (noise or 0) ** 2 / finished[is_known])
        )
        each[seen[is_known]] = centre + kept * (own[is_known] - centre)
        unknown = np.flatnonzero(np.isnan(each))
        each[unknown] = _above_bounds(timings, unknown, shares, centre, sigma, noise or 0)
        value = one_or_each(np.exp(each.clip(-20, np.log(MAX_SECONDS / 2))))
    return {"seconds_per_step": Key(value, key.source, key.is_assumed), "noise": _noise_key(noise)}


def _noise_key(noise: float | None) -> Key:
    if noise is None:
        return assumed(0, "Too few clients finished twice to show how a client's time varies.")
    return Key(rounded(min(noise, 10), 2), "From how one client's time varies between rounds.")


def _own_means(
    client: Ints, values: Floats, is_bound: Bools, finished: Ints
) -> tuple[Floats, float | None]:
    """[clients] The means of those that finished, and the noise, by expectation-maximisation."""
    own = np.bincount(client[~is_bound], values[~is_bound], len(finished)) / finished.clip(min=1)
    repeats = int(finished.sum() - (finished > 0).sum())
    if repeats < _FEWEST_REPEATS:
        return own, None
    noise = float(np.sqrt(((values - own[client])[~is_bound] ** 2).sum() / repeats))
    if noise < 1e-3:
        return own, 0.0
    is_used = finished[client] > 0
    client, values, is_bound = client[is_used], values[is_used], is_bound[is_used]
    counts, bounded = np.bincount(client, minlength=len(own)).clip(min=1), client[is_bound]
    for _ in range(_ITERATIONS):
        above = (values[is_bound] - own[bounded]) / noise
        hazard = np.exp(-(above**2) / 2 - special.log_ndtr(-above)) / np.sqrt(2 * np.pi)
        expected = values.copy()
        expected[is_bound] = own[bounded] + noise * hazard
        own = np.bincount(client, expected, len(own)) / counts
        unseen = noise**2 * (1 + above * hazard - hazard**2).sum()
        noise = float(
            np.sqrt((((expected - own[client]) ** 2).sum() + unseen) / (repeats + len(bounded)))
        )
    return own, noise


def _bounds(client: Ints, values: Floats, noise: float, clients: int) -> Floats:
    """[clients] For one that never finished: the mean at which that had an even chance."""
    highest = np.full(clients, -np.inf)
    np.maximum.at(highest, client, values)
    tries = np.bincount(client, values >= highest[client] - noise / 2, clients)
    return np.asarray(highest + noise * special.ndtri(0.5 ** (1 / tries)))


def _censored_fit(exact: Floats, bounds: Floats) -> tuple[float, float]:
    """The mean and the standard deviation of the normal that these come from."""
    if np.ptp(exact) < 1e-6 and not (bounds > exact[0]).any():
        return float(exact[0]), 0.0
    everyone = np.append(exact, bounds)
    data = stats.CensoredData(uncensored=exact, right=bounds)
    centre, sigma = stats.norm.fit(data, loc=everyone.mean(), scale=everyone.std())
    return float(centre), float(sigma)


def _strata(count: int) -> Floats:
    """Evenly spread chances, in an order that has nothing to do with the roster's."""
    return np.asarray(
        (Draws(0, "fitted speeds").generator().permutation(count) + 0.5) / max(1, count)
    )


def _above_bounds(
    timings: Timings, clients: Ints, shares: Floats, centre: float, sigma: float, noise: float
) -> Floats:
    """For clients that never finished: a quantile of the segment's means, given their bounds."""
    sigma, found = max(sigma, 1e-6), np.empty(len(clients))
    order = np.lexsort((timings.log_step, timings.client))
    firsts, lasts = (
        timings.client[order].searchsorted(clients, side) for side in ("left", "right")
    )
    for at, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        bounds = timings.log_step[order[max(first, last - _MOST_BOUNDS) : last]]
        if noise < sigma / 20 or not len(bounds):
            above = (bounds.max(initial=-np.inf) + 1e-3 - centre) / sigma
            tail = special.log_ndtr(-above) + np.log1p(-shares[at])
            found[at] = centre - sigma * special.ndtri_exp(tail)
        else:
            grid = np.linspace(centre - 4 * sigma, max(centre, bounds.max()) + 4 * sigma, _GRID)
            log_chance = special.log_ndtr((grid[:, None] - bounds) / noise).sum(axis=1)
            log_chance -= ((grid - centre) / sigma) ** 2 / 2
            chance = special.softmax(log_chance)
            found[at] = np.interp(shares[at], np.cumsum(chance) - chance / 2, grid)
    return found


def _seconds(log_seconds: float) -> float:
    return rounded(float(np.exp(np.clip(log_seconds, -20, np.log(MAX_SECONDS / 2)))))
