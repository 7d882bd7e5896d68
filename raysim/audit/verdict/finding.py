"""A run's verdict: whether some group was lastingly left out, which, and why."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from raysim.audit import groups
from raysim.audit.labels import by_label
from raysim.audit.verdict import search
from raysim.audit.verdict.causes import Account, account_of, last_straw
from raysim.audit.verdict.evidence import Evidence
from raysim.audit.verdict.judge import WATCHED, Judge, Judged
from raysim.results.tables import FUNNEL
from raysim.util.arrays import Bools, Ints

# The chance of a false alarm that each of five searches may take: segments, fifths, traits,
# clients and classes. Together they make 1 run in 100.
_LEVEL = 0.002
# A segment is named if it lacks this part of its fair share, or else this share of the whole.
_NOTABLE_PART, _NOTABLE_SHARE = 0.05, 0.02
_STARVED = 0.8  # of a class's due
_FEW_SEGMENTS = 8


@dataclass(frozen=True)
class Grouping:
    """One way to group the clients."""

    by: str  # "segment", "client", "label", one of FIFTHS, or a column of a roster
    funnel: pd.DataFrame  # indexed by the groups' names
    worst: str  # the first of the short groups, or else that which got the least of its fair share


@dataclass(frozen=True)
class Finding(Grouping):
    measure: str  # the column that is set against the fair share
    distance: float
    chance: float  # the distance that chance alone could give
    short: list[str]  # the groups that lastingly got less than their fair share, the worst first
    account: Account  # of the worst group; or of all the short ones, if they are told of as one
    is_doubtful: bool  # whether some group could lastingly get under half its fair share
    members: Bools | None  # [clients] whom the account is of; `None` for classes
    is_pooled: bool = False
    is_split: bool = False  # whether its two groups are `members` and the others
    loss: float = 0.0

    @property
    def is_real(self) -> bool:
        return bool(self.short)

    @property
    def is_absent(self) -> bool:
        """Whether the group had under half its fair share, both by weight and by work."""
        counted = self.account.stages[["after_weighting", "after_upload"]].max()
        return self.is_real and bool(counted < self.account.fair / 2)

    @property
    def ideal_distance(self) -> float:
        ideal = "ideal_influence" if self.by == "segment" else "ideal_after_work"
        return _distance(self.funnel, ideal) if ideal in self.funnel else np.nan


@dataclass(frozen=True)
class Findings:
    verdict: Literal["gap", "no gap", "too short", "not known"]
    headline: Finding  # by segment or, where there is only one, among the clients
    hidden: Finding | None  # a gap among the clients that the segments do not show
    classes: Finding | None  # if some are starved
    others: list[Finding]  # by fifths
    last_straw: str | None  # if nobody was heard, the cause; empty if there was no round
    is_followed: bool  # whether the audit can follow the rules far enough to give distances

    @property
    def leading(self) -> Finding:
        """The one that the summary and the plots go by."""
        headline, hidden = self.headline, self.hidden
        is_minor = not headline.is_real or (hidden and hidden.distance > 3 * headline.distance)
        return hidden if hidden and is_minor else headline


def findings_for(evidence: Evidence) -> Findings:
    judge, segments, clients = Judge(evidence), evidence.segments, evidence.clients
    group = segments.index.get_indexer(pd.Index(clients["segment"]))
    by_segment = _of_groups(judge, "segment", segments, group, _LEVEL)
    tables = groups.fifths_by_trait(clients)
    fifths = [_of_groups(judge, by, *each, _LEVEL / len(tables)) for by, each in tables.items()]
    searches = [search.by_traits(judge, _LEVEL), search.by_outcomes(judge, _LEVEL)]
    within = _likeliest(judge, fifths, [each for one in searches for each in one.found])

    headline, hidden = within, None
    if len(segments) > 1:
        is_wider = not by_segment.is_real or within.distance > by_segment.distance + 0.1
        headline, hidden = by_segment, within if within.is_real and is_wider else None
    classes = _starved_classes(judge)
    straw = None if segments["after_weighting"].any() else last_straw(segments)
    doubts = [each.is_doubtful for each in (by_segment, *fifths)] + [
        s.is_doubtful for s in searches
    ]
    verdict: Literal["gap", "no gap", "too short", "not known"]
    if straw is not None:
        verdict = "gap" if straw else "too short"
    elif evidence.unknown:
        is_absent = any(each.is_absent for each in (headline, hidden) if each)
        verdict = "gap" if is_absent and evidence.forgets else "not known"
    elif headline.is_real or hidden or classes:
        verdict = "gap"
    elif evidence.unmeasured:
        verdict = "not known"
    else:
        verdict = "too short" if any(doubts) and len(clients) > 1 else "no gap"
        verdict = "not known" if verdict == "no gap" and evidence.is_overrun else verdict
    return Findings(verdict, headline, hidden, classes, fifths, straw, not evidence.unknown)


def _likeliest(judge: Judge, fifths: list[Finding], found: list[search.Found]) -> Finding:
    """The group that explains the most. A fifth, and then a trait, wins if nearly as good."""
    simplest = max(fifths, key=lambda each: (each.is_real, each.loss * each.is_real, each.distance))
    best = max(
        found, key=lambda each: each.loss * (0.5 if each.by == "client" else 1), default=None
    )
    if best is None:
        return simplest
    if simplest.is_real and simplest.loss >= (0.45 if best.by == "client" else 0.85) * best.loss:
        return simplest
    funnel = groups.split(judge.evidence.clients, best.members, best.name)
    sums = judge.sums.groupby((~best.members).astype(int)).sum()
    return _finding(judge, best.by, funnel, sums, np.array([True, False]), best.members, True)


def _of_groups(judge: Judge, by: str, funnel: pd.DataFrame, group: Ints, level: float) -> Finding:
    measure = judge.evidence.measure_of(funnel)
    sums = judge.sums.groupby(group).sum().assign(share=funnel[measure].to_numpy())
    judged = judge.of(sums, measure)
    p_value, lack = np.minimum(judged.p_value, judged.p_of_share), 1 - judged.part
    lack = np.where(
        judged.p_of_share < level / len(sums), lack, np.minimum(lack, 1 - judged.at_most)
    )
    if by == "segment":
        is_notable = (lack > _NOTABLE_PART) | (lack * judged.fair > _NOTABLE_SHARE)
    else:
        is_notable = (lack > 1 - search.BY_TRAIT) & judge.evidence.can_matter(by)
    is_short = is_notable & (p_value < level / len(sums)) & (len(sums) > 1)
    if by == "segment" and len(sums) > _FEW_SEGMENTS and is_short.any():
        is_short |= (lack > 1 - _STARVED) & (p_value < 0.05)  # Once there is a gap, who shares it.
    is_pooled = by == "segment" and len(sums) > _FEW_SEGMENTS and is_short.sum() > 2
    told = is_short if is_pooled else np.arange(len(sums)) == _worst_first(judged, is_short)[0]
    return _finding(judge, by, funnel, sums, is_short, told[group], told=told)


def _starved_classes(judge: Judge) -> Finding | None:
    evidence = judge.evidence
    if evidence.client_labels.empty:
        return None
    sums = by_label(judge.sums, evidence.client_labels)
    judged = judge.of(sums)
    is_short = judged.at_most < _STARVED
    is_short &= judged.p_value < _LEVEL / len(sums)
    if not is_short.any() or is_short.all():
        return None
    stages = evidence.clients.columns.intersection([*FUNNEL, "influence"])
    funnel = by_label(evidence.clients[stages], evidence.client_labels)
    funnel = (funnel / funnel.sum()).fillna(0)  # Not every client's labels may have been counted.
    funnel.index = pd.Index([evidence.class_names[label] for label in funnel.index])
    return _finding(judge, "label", funnel, sums, is_short, None, told=is_short)


def _finding(
    judge: Judge,
    by: str,
    funnel: pd.DataFrame,
    sums: pd.DataFrame,
    is_short: Bools,
    members: Bools | None,
    is_split: bool = False,
    told: Bools | None = None,
) -> Finding:
    """`told` is [groups]: those that the account is of, by default the short ones."""
    measure, told = judge.evidence.measure_of(funnel), is_short if told is None else told
    if measure != "influence":
        funnel = funnel.drop(columns="influence", errors="ignore")
    judged = judge.of(sums, measure)
    order = _worst_first(judged, is_short)
    together = sums[told].sum().to_frame().T
    is_shut_out = (judged.part < 0.5) & (judged.fair >= WATCHED - 1e-9)
    is_doubtful = judged.may_be_halved | is_shut_out
    if _are_alike(judge.evidence, by):
        is_doubtful = judged.uploads_may_be_halved
    return Finding(
        by=by,
        funnel=funnel,
        measure=measure,
        distance=_distance(funnel, measure) if funnel[measure].any() else 1.0,
        chance=judge.chance_distance(sums, measure),
        short=[str(name) for name in funnel.index[order[: is_short.sum()]]],
        worst=str(funnel.index[order[0]]),
        account=account_of(judge, funnel[told].sum(numeric_only=True), together, measure, members),
        is_doubtful=len(sums) > 1 and bool(is_doubtful.any()),
        members=members,
        is_pooled=told.sum() > 1,
        is_split=is_split,
        loss=float(judge.of(together).loss[0]) if is_short.any() else 0,
    )


def _are_alike(evidence: Evidence, by: str) -> bool:
    """Whether nothing that could matter sets these groups apart. Each trait has its own search."""
    if by in groups.FIFTHS:
        return not (evidence.can_matter(by) or evidence.can_single_out)
    return by == "segment" and evidence.segments_are_alike and not evidence.can_single_out


def _worst_first(judged: Judged, is_short: Bools) -> Ints:
    part = judged.part.round(6)
    order: Ints = np.lexsort((judged.fair * (part - 1), part, ~is_short))
    return order


def _distance(funnel: pd.DataFrame, column: str) -> float:
    """The total variation distance from the fair shares."""
    return float((funnel[column] - funnel["fair_share"]).abs().sum(skipna=False) / 2)
