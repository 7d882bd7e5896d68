"""Each invitation as a trial. It has a *due*, and its *yield* is what it got over that due.

Among equal clients the mean yield is 1. There are several ways to read it, as a narrower one is
spared the noise of the stages that it leaves out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raysim.audit.funnel import ratio, scaled
from raysim.audit.verdict.evidence import Evidence
from raysim.schedule.log import surviving
from raysim.util.arrays import Bools, Floats, Ints

_ACCEPTED = ("complete", "partial")


@dataclass(frozen=True)
class Invitations:
    """Arrays are [updates]. `due` and `got` each total 1."""

    client: Ints
    number: Ints  # of the round, from 0
    due: Floats
    got: Floats

    @cached_property
    def usual(self) -> Floats:
        """The yield of its whole round."""
        totals = (np.bincount(self.number, each) for each in (self.got, self.due))
        return ratio(*totals)[self.number]


def as_in_the_funnel(evidence: Evidence) -> Invitations:
    """From `after_selection` to `after_upload`."""
    client, number, effective, kept = _columns(evidence)
    place, clients = 1 / np.bincount(number)[number], evidence.clients
    each = ratio(clients["after_selection"], np.bincount(client, place, len(clients)))
    return Invitations(client, number, place * each[client], scaled(effective * kept))


def levelled(evidence: Evidence) -> Invitations:
    """The same, without what all of a round's clients have in common: its size and its rate.

    Nor has it those that dropped out, as the chance of that is known.
    """
    return _levelled(evidence, ~_ended(evidence, "dropped"))


def of_accepted(evidence: Evidence) -> Invitations:
    """The same, of the accepted updates alone: their weights, work and uploads."""
    return _levelled(evidence, _ended(evidence, *_ACCEPTED))


def _levelled(evidence: Evidence, counts: Bools) -> Invitations:
    client, number, effective, kept = _columns(evidence)
    fair, got = evidence.clients["fair_share"].to_numpy()[client], effective * kept
    fair, is_heard = fair * counts, _ended(evidence, *_ACCEPTED)
    # Some weightings share one unit among a round's clients, and others give each its own.
    readings = [
        _over_trend(client, number, fair, got * size, fair * is_heard)
        for size in (1, np.bincount(number, is_heard)[number])
    ]
    return min(
        readings, key=lambda each: ((each.got - each.due) ** 2).sum() / (each.due @ each.due or 1)
    )


def of_arrivals(evidence: Evidence) -> Invitations:
    """Whether the update was accepted, and nothing else. It has none that dropped out either."""
    return _accepted_of(evidence, ~_ended(evidence, "dropped"))


def of_failures(evidence: Evidence) -> Invitations:
    """The same, of only the updates that would have been accepted had they not failed."""
    return _accepted_of(evidence, _ended(evidence, "failed", *_ACCEPTED))


def _accepted_of(evidence: Evidence, due: Bools) -> Invitations:
    client, number, *_ = _columns(evidence)
    got = _ended(evidence, *_ACCEPTED)
    return Invitations(client, number, *(scaled(each.astype(float)) for each in (due, got)))


def of_uploads(evidence: Evidence) -> Invitations:
    """What survived of the accepted updates, and nothing else."""
    client, number, effective, kept = _columns(evidence)
    fair = evidence.clients["fair_share"].to_numpy()[client]
    due = fair * (effective > 0) * _smooth(number, effective, (effective > 0).astype(float))
    return _over_trend(client, number, due, due * kept, due)


def _ended(evidence: Evidence, *outcomes: str) -> Bools:
    return evidence.updates["outcome"].isin(outcomes).to_numpy()


def _columns(evidence: Evidence) -> tuple[Ints, Ints, Floats, Floats]:
    updates = evidence.updates
    effective, survived = (
        updates[name].to_numpy(float) for name in ("effective_weight", "survived")
    )
    return (
        updates["client"].to_numpy(),
        updates["round"].to_numpy() - 1,
        effective,
        surviving(survived),
    )


def _over_trend(client: Ints, number: Ints, due: Floats, got: Floats, among: Floats) -> Invitations:
    return Invitations(client, number, scaled(due * _smooth(number, got, among)), scaled(got))


def _smooth(number: Ints, values: Floats, weights: Floats) -> Floats:
    """[updates] The values over the weights, in the rounds around each one's own."""
    rounds = int(number.max(initial=0)) + 1
    reach = max(4, rounds // 16)
    around = np.add.outer([-reach, reach + 1], np.arange(rounds)).clip(0, rounds)
    sums = (
        np.cumsum([0, *np.bincount(number, each, rounds)])[around] for each in (values, weights)
    )
    return ratio(*(last - first for first, last in sums), otherwise=0)[number]
