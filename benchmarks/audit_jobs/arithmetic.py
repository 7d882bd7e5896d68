"""The part of its due that a group gets, worked out with no help from raysim."""

import math

import numpy as np

from .draft import Draft


def part_of_due(rate: float, fair_share: float) -> float:
    """The part that a group gets if each of its rows counts `rate` times as much as another row.

    Scaling each round's weights to total 1 makes the true part a little smaller in a small cohort.
    """
    return rate / (fair_share * rate + 1 - fair_share)


def rate_for(part: float, fair_share: float) -> float:
    """The inverse of `part_of_due`."""
    return part * (1 - fair_share) / (1 - part * fair_share)


def progress(rate: float, steps: int) -> float:
    """How far so many steps of SGD go toward the target of a quadratic loss."""
    return 1 - (1 - rate) ** steps


def part_by_sampling(draft: Draft, weight: float = 1.0, slowness: float = 1.0) -> float:
    """The group's part over 2,000 independent rounds, in which the first to arrive are accepted.

    Its clients are invited with this `weight`, and take `slowness` times as long as the others.
    """
    generator, shape = np.random.default_rng(0), (2000, draft.clients)
    gates = [value for key, value in draft.fleet.items() if key.endswith(".share")]
    is_eligible = generator.random(shape) < draft.each("availability", 1) * np.prod(gates, axis=0)
    tickets = generator.exponential(size=shape) / np.where(draft.group, weight, 1)
    places = math.ceil(draft.keys.get("round.over_select", 1) * draft.cohort)
    is_invited = _lowest(tickets, is_eligible, places)
    reports = is_invited & (generator.random(shape) >= draft.each("dropout", 0))
    noise = generator.lognormal(0, draft.fleet.get("noise", 0.01), shape)
    is_accepted = _lowest(noise * np.where(draft.group, slowness, 1), reports, draft.cohort)
    rows = (is_accepted * draft.each("rows", 1))[is_accepted.any(axis=1)]
    return float(np.mean(rows[:, draft.group].sum(axis=1) / rows.sum(axis=1))) / draft.fair_share


def _lowest(scores: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Which are the `count` lowest in each round. All three arrays are [rounds, clients]."""
    scores = np.where(among, scores, np.inf)
    last = min(count, scores.shape[1]) - 1
    return among & (scores <= np.partition(scores, last, axis=1)[:, [last]])
