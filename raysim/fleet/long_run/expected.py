"""How eligible each client is in the long run, and how far chance in one run can move that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.fleet.long_run.chances import Chances
from raysim.fleet.long_run.luck import variance_left
from raysim.fleet.ticks import DAY
from raysim.util.arrays import Floats, Ints

# Clients × times at which chances are worked out. A daily cosine needs few times, and a trace more.
_READINGS, _READINGS_OF_TRACES = 200_000, 1_000_000
_FEWEST_TIMES = 16
_AT_ONCE = 2**16


@dataclass(frozen=True)
class Expected:
    """Over reruns with the same clients and the same starts. Arrays are [clients]."""

    availability: Floats  # the chance of being eligible at a round's start
    share: Floats  # of the eligible rows; it totals 1, or 0 if nobody can be eligible
    luck: Floats  # the standard deviation of the share of rounds for which it is eligible


def expected_eligibility(fleet: Fleet, starts: Ints, observed: Floats, coins: int) -> Expected:
    """For a run whose rounds began at `starts`, in ticks. With no starts, all of it is 0.

    `observed` is [clients]: the share of those rounds in which a client's gates were open, times
    its availability. `coins` is how many independent draws of `availability` the run had.
    """
    if not len(starts):
        return Expected(*np.zeros((3, fleet.size)))
    coin, starts = fleet.availability, np.sort(starts)
    segments = [Chances(each) for each in fleet.gates.gated]
    open_share, variance, worth = np.ones(fleet.size), np.zeros(fleet.size), np.ones(fleet.size)
    if segments:
        times = _thinned(starts, fleet.size, segments)
        for segment in segments:
            if segment.is_steered:
                _fit_waiver(segment, times, coin[segment.span], observed[segment.span])
        open_share, variance, worth = _over_times(fleet, segments, times)
        lucky = [segment for segment in segments if segment.has_luck]
        variance *= variance_left(lucky, open_share, starts, fleet.seed)
    availability = open_share * coin
    for segment in segments:
        span = segment.span
        if not segment.has_luck:
            availability[span], variance[span] = observed[span], 0
        elif segment.is_steered and availability[span].any():
            scale = observed[span].sum() / availability[span].sum()
            availability[span] = np.minimum(availability[span] * scale, coin[span])
    share = fleet.fair_share * availability * worth
    luck = np.sqrt(coin**2 * variance + availability * (1 - coin) / max(1, coins))
    return Expected(availability, share / (share.sum() or 1), luck)


def _thinned(starts: Ints, clients: int, segments: list[Chances]) -> Ints:
    """As many starts as can be afforded, spread over the times of day as all of them are."""
    has_trace = any(segment.has_trace for segment in segments)
    readings = _READINGS_OF_TRACES if has_trace else _READINGS
    count = max(_FEWEST_TIMES, readings // clients)
    if len(starts) <= count:
        return starts
    by_time_of_day = starts[np.argsort(starts % DAY, kind="stable")]
    return by_time_of_day[(2 * np.arange(count) + 1) * len(starts) // (2 * count)]


def _blocks(times: Ints, clients: int) -> Iterator[Ints]:
    size = max(1, _AT_ONCE // clients)
    return (times[first : first + size] for first in range(0, len(times), size))


def _fit_waiver(segment: Chances, times: Ints, coin: Floats, observed: Floats) -> None:
    """Have a lagging segment's gates waived for as much of the time as explains what was seen."""
    totals = []
    for segment.waived in (0.0, 1.0):
        parts = (float((segment.at(some) * coin).sum()) for some in _blocks(times, len(coin)))
        totals.append(sum(parts) / len(times))
    never, always = totals
    waived = (observed.sum() - never) / (always - never) if always > never else 0
    segment.waived = float(np.clip(waived, 0, 1))


def _over_times(
    fleet: Fleet, segments: list[Chances], times: Ints
) -> tuple[Floats, Floats, Floats]:
    """[clients] Means over the times: the chance of open gates, its variance, and what it is worth.

    Being eligible is worth one over the share of the rows that is eligible at that time.
    """
    weight = fleet.fair_share * fleet.availability
    opened, squared, worth = np.zeros((3, fleet.size))
    usual = 0.0
    for some in _blocks(times, fleet.size):
        chance = np.ones((len(some), fleet.size))
        for segment in segments:
            chance[:, segment.span] = segment.at(some)
        eligible = np.einsum("tc,c->t", chance, weight)
        inverse = 1 / np.where(eligible > 1e-200, eligible, np.inf)
        # Sums down the columns treat every client alike, to the last bit. A matrix product may not.
        opened += chance.sum(axis=0)
        squared += (chance * chance).sum(axis=0)
        worth += (chance * inverse[:, None]).sum(axis=0)
        usual += inverse.sum() / len(times)
    # A trace may be open only at starts that were thinned out.
    worth = np.divide(worth, opened, out=np.full(fleet.size, usual or 1.0), where=opened > 0)
    return opened / len(times), np.maximum(opened - squared, 0) / len(times), worth
