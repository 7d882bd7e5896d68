"""Groups that were left out though no segment names them: by a trait, or by what became of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysim.audit.groups import FIFTHS, trait
from raysim.audit.judge import WATCHED, Judge, at_most
from raysim.audit.noise import ratio
from raysim.util.arrays import Bools, Floats

# A group that was searched for is named only if it got less than this part of its due.
BY_TRAIT, BY_OUTCOME = 0.9, 0.8
_ENOUGH_INVITATIONS = 20


@dataclass(frozen=True)
class Found:
    by: str  # one of FIFTHS, or "client"
    name: str
    members: Bools  # [clients]
    loss: float


@dataclass(frozen=True)
class Searched:
    found: list[Found]
    is_doubtful: bool  # whether a group could get under half its due, and not have been found


def by_traits(judge: Judge, level: float) -> Searched:
    """The clients beyond some value of each trait, at either end. `level` is for all the tests."""
    values = {by: trait(judge.evidence.clients, by).to_numpy("float32") for by in FIFTHS}
    values = {by: each for by, each in values.items() if each.min() < each.max()}
    found, is_doubtful = [], False
    for by, each in values.items():
        for name, along in zip(FIFTHS[by][1:], (each, -each), strict=True):
            edges = _edges(along)
            sums = judge.sums.groupby(edges.searchsorted(along)).sum().cumsum()[: len(edges)]
            judged = judge.of(sums)
            # The groups lie inside one another, so about three count as one test.
            bar = level / (2 * len(values) * (1 + len(edges) / 3))
            is_short = (judged.p_value < bar) & (np.maximum(judged.part, judged.lasting) < BY_TRAIT)
            if is_short.any():
                best = int(np.argmax(judged.loss * is_short))
                found.append(Found(by, name, along <= edges[best], float(judged.loss[best])))
            is_doubtful |= bool(judged.may_be_halved.any())
    return Searched(found, is_doubtful)


def by_outcomes(judge: Judge, level: float) -> Searched:
    """The clients that are each too short for luck, or fared badly in both halves of the run."""
    judged = judge.of(judge.sums)
    is_short = np.maximum(judged.part, judged.lasting) < BY_OUTCOME
    # Benjamini and Hochberg's rule: the more clients stand out, the less each one needs to.
    p_values = np.where(is_short & (judge.sums["gates"] > 0), judged.p_value, 1)
    rising = np.sort(p_values)
    passed = rising[rising <= level / 2 * np.arange(1, len(rising) + 1) / len(rising)]
    members = p_values <= passed.max(initial=-1)
    repeaters, is_untested = _repeaters(judge, level / 2)
    members |= repeaters & is_short
    # Unless something can single a client out, those with the same traits have the same fate.
    can_differ = (
        judge.evidence.has_users_methods or not judge.is_uniform or _is_unexplained(judge).any()
    )
    is_doubtful = is_untested or bool(can_differ and judged.may_be_halved.any())
    if members.all() or not members.any():
        return Searched([], is_doubtful)
    loss = judge.of(judge.sums[members].sum().to_frame().T).loss[0]
    return Searched([Found("client", "left out", members, float(loss))], is_doubtful)


def _edges(values: Floats) -> Floats:
    """Rising, and below the largest: at steps of a quarter in rank, and at the widest gaps."""
    rising, size = np.sort(values), len(values)
    ranks = np.geomspace(1, size, 2 + int(np.log(size) / np.log(1.25))).astype(int) - 1
    watched = [int(np.ceil(WATCHED * size)) - 1]
    gaps = ratio(np.diff(rising), np.abs(rising[1:]) + np.abs(rising[:-1]), otherwise=0)
    edges = np.unique(rising[np.concatenate([ranks, watched, np.argsort(-gaps)[:3]])])
    below: Floats = edges[edges < rising[-1]]
    return below


def _repeaters(judge: Judge, level: float) -> tuple[Bools, bool]:
    """The clients with a low yield, if those that had one in the run's first half did so again.

    That needs only a few invitations each. Also whether too few came back to find that out.
    """
    invited, noise, size = judge.invited, judge.noise, len(judge.sums)
    is_early, due = invited.number < len(noise.effective) // 2, invited.due * invited.usual

    def yields(which: Bools) -> Floats:
        client = invited.client[which]
        return ratio(*(np.bincount(client, each[which], size) for each in (invited.got, due)))

    again = ~is_early & (yields(is_early) < 0.5)[invited.client]
    dues = due[again]
    part = ratio(invited.got[again].sum(keepdims=True), dues.sum(keepdims=True))
    trials = (
        ratio(dues.sum(keepdims=True) ** 2, np.array([dues @ dues]), otherwise=0)
        / noise.persistence
    )
    p_value = at_most(part, trials, np.array([1 / (1 + max(noise.of_yield, 1e-12))]))
    repeats = bool(part[0] < BY_OUTCOME and p_value[0] < level) and not judge.evidence.remembers
    is_untested = again.sum() < _ENOUGH_INVITATIONS and not noise.is_certain
    lost = invited.due[_is_unexplained(judge) & (invited.got < due / 2)].sum()
    return repeats & (yields(is_early | True) < 0.5), bool(is_untested and lost > WATCHED / 2)


def _is_unexplained(judge: Judge) -> Bools:
    """[updates] Whether a low yield could come from something that is no trait in the table."""
    evidence, client = judge.evidence, judge.invited.client
    outcome: pd.Series[str] = evidence.updates["outcome"]
    is_recorded = evidence.clients["availability_luck"].to_numpy()[client] == 0
    has_rules = bool(evidence.cutting or evidence.has_users_methods)
    by_rules = (outcome == "failed") | ((outcome == "complete") & has_rules)
    return np.asarray(by_rules | ((outcome == "interrupted") & is_recorded))
