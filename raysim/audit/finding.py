"""A run's headline: how far it is from fair, who came off worst, and why."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysim.audit import sampling
from raysim.audit.groups import CAUSES, FIFTHS, by_cause
from raysim.results.tables import FUNNEL
from raysim.util.arrays import Ints

# A distance below this names no victim; nor does a group that got over so much of its due.
SMALL = 0.005
NEARLY_FAIR = 0.8
# Of a standard normal: the mean of its lowest fifth, and the fifths' distance from their mean.
_LOWEST_FIFTH, _FIFTHS_DISTANCE = 1.4, 0.39


@dataclass(frozen=True)
class Evidence:
    clients: pd.DataFrame
    rounds: pd.DataFrame
    updates: pd.DataFrame
    unknown: str | None = None  # why influence is not known, if it is not


@dataclass(frozen=True)
class Finding:
    by: str  # "segment", or one of FIFTHS
    funnel: pd.DataFrame  # by that grouping, indexed by the groups' names
    measure: str  # the column that is set against the fair share
    distance: float
    chance: float  # the distance that sampling alone could give
    is_real: bool  # whether the distance, or some one group's shortfall, is beyond chance
    worst: str
    cause: str  # empty if there was no round
    mostly_abandoned: bool  # the worst-served group had more updates abandoned than late
    late_anyway: bool  # most of its surplus updates could not have met the deadline either
    unknown: str | None = None  # why influence is not known; the rest then holds up to the server

    @property
    def nobody_heard(self) -> bool:
        return not self.funnel["after_weighting"].any()

    @property
    def ideal_distance(self) -> float:
        return _distance(self.funnel, f"ideal_{self.measure}")


def findings_for(segments: pd.DataFrame, fifths: pd.DataFrame, evidence: Evidence) -> list[Finding]:
    """The headline; and then the fifths' finding, if it shows a gap that the segments hide.

    The headline is by segment or, where there is only one, by the fifths furthest from fair.
    """
    group = pd.Index(segments["segment"]).get_indexer(pd.Index(evidence.clients["segment"]))
    headline = _find("segment", segments.set_index("segment"), group, evidence, 1)
    fifths, within = fifths[fifths["group"] != "all"], []
    for by, funnel in fifths.groupby("by", sort=False):
        group = np.searchsorted(funnel["high"], evidence.clients[FIFTHS[str(by)][0]])
        within.append(
            _find(str(by), funnel.set_index("group"), group, evidence, fifths["by"].nunique())
        )
    if not within:
        return [headline]
    worst = max(within, key=lambda finding: (finding.is_real, finding.distance))
    if len(segments) == 1:
        return [worst]
    is_hidden = not headline.is_real or worst.distance > headline.distance + 0.1
    return [headline, worst] if worst.is_real and is_hidden else [headline]


def _find(by: str, funnel: pd.DataFrame, group: Ints, evidence: Evidence, tests: int) -> Finding:
    clients, rounds, updates = evidence.clients, evidence.rounds, evidence.updates
    if evidence.unknown:
        funnel = funnel.drop(columns=["influence", "ideal_influence"], errors="ignore")
    measure = "influence" if "influence" in funnel else "after_work"
    fair, got = funnel["fair_share"].to_numpy(), funnel[measure].to_numpy()
    effective = rounds["effective_weight"].to_numpy(float)
    gaps = work_gaps = sampling.chance_gaps(effective, group, clients, rounds, updates)
    if measure == "influence":
        parts = sampling.parts_in_influence(effective)
        gaps = sampling.chance_gaps(parts, group, clients, rounds, updates)
    availability = clients["availability"].to_numpy()
    luck = sampling.sorting_luck(availability, len(rounds)) if by == "availability" else 0.0
    chance = sampling.chance_distance(gaps, tests) + _FIFTHS_DISTANCE * luck

    # One group can be shut out while the others' noise drowns it in the distance.
    bar = sampling.chance_shortfalls(work_gaps, tests) + _LOWEST_FIFTH * luck * fair
    never_there = (np.bincount(group, availability) == 0) & (by != "availability")
    shut_out = (got < NEARLY_FAIR * fair) & ((fair - funnel["after_work"] > bar) | never_there)

    # The worst-served group got the least of its due, among those whose gap is not mere chance.
    short = fair - got
    clear = shut_out | (short > np.maximum(2 * gaps.std(axis=0), SMALL / 10))
    worst = int(np.lexsort((-short, np.where(clear, (got / fair).round(6), np.inf)))[0])
    own = updates[group[updates["client"]] == worst] if got.any() else updates
    outcomes, surplus = own["outcome"].value_counts(), own[own["outcome"] == "surplus"]
    too_slow = surplus["seconds_needed"] > rounds["deadline"].to_numpy()[surplus["round"] - 1]
    distance = _distance(funnel, measure) if got.any() else 1.0
    return Finding(
        by=by,
        funnel=funnel,
        measure=measure,
        distance=distance,
        chance=chance,
        is_real=bool(distance > max(chance, SMALL) or shut_out.any()),
        worst=str(funnel.index[worst]),
        cause=str(by_cause(funnel).iloc[worst].idxmin()) if got.any() else _last_straw(funnel),
        mostly_abandoned=outcomes.get("abandoned", 0) > outcomes.get("late", 0),
        late_anyway=2 * too_slow.sum() > len(surplus),
        unknown=evidence.unknown if got.any() else None,
    )


def _last_straw(funnel: pd.DataFrame) -> str:
    """The cause of the first stage that nobody survived."""
    if not funnel["after_gates"].any():
        return ""
    stage = next((stage for stage in FUNNEL if not funnel[stage].any()), "influence")
    return next(cause for cause, pairs in CAUSES.items() if stage in [after for _, after in pairs])


def _distance(funnel: pd.DataFrame, column: str) -> float:
    """The total variation distance from the fair shares."""
    return float((funnel[column] - funnel["fair_share"]).abs().sum(skipna=False) / 2)
