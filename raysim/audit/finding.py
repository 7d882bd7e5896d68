"""A run's headline: how far it is from fair, who came off worst, and why."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysim.arrays import Floats
from raysim.audit import sampling
from raysim.audit.groups import FIFTHS, by_cause

# A gap smaller than this would print as 0.0%.
NEGLIGIBLE = 0.0005
WORK_MATTERS = 0.05
_WORDS = {
    "gates": "not being eligible (gates and availability)",
    "selection": "selection",
    "dropout": "dropout",
    "over-selection": "over-selection",
    "deadline": "the deadline",
    "weighting": "the weighting",
    "work": "unequal work",
    "memory": "when it was heard, as later rounds count more",
}


@dataclass(frozen=True)
class Finding:
    by: str  # "segment", or one of FIFTHS
    funnel: pd.DataFrame  # by that grouping, indexed by the groups' names
    measure: str  # the column that is set against the fair share
    distance: float
    chance: float  # the distance that sampling alone could give
    worst: str
    cause: str

    @property
    def is_real(self) -> bool:
        return self.distance > max(self.chance, NEGLIGIBLE)

    @property
    def nobody_heard(self) -> bool:
        return not self.funnel["after_weighting"].any()

    @property
    def ideal_distance(self) -> float:
        return _distance(self.funnel, f"ideal_{self.measure}")

    def sentences(self) -> list[str]:
        if self.nobody_heard:
            blame = f". The cause is {_WORDS[self.cause]}" if self.cause else ""
            return [f"No update was accepted, so nobody shaped the model{blame}."]
        groups = "segment" if self.by == "segment" else f"fifth of the clients by {self.by}"
        if self.distance <= NEGLIGIBLE:
            return [
                f"No gap: every {groups if len(self.funnel) > 1 else 'client'} got its fair share."
            ]
        if not self.is_real:
            return [
                f"No {groups} stands out: the gap of {self.distance:.1%} is within what sampling "
                f"alone would give, up to {self.chance:.1%}."
            ]
        return [self._headline(), *self._qualifications()]

    def _named(self, group: str) -> str:
        return group if self.by == "segment" else f"the {group} clients"

    def subject(self) -> str:
        if self.by == "segment":
            return f"Segment {self.worst}"
        count = int(self.funnel["clients"][self.worst])
        kind = (
            "fifth"
            if len(self.funnel) == 5 and abs(count / self.funnel["clients"].sum() - 0.2) < 0.03
            else "group"
        )
        return f"The {self.worst} {kind} ({count:,} of the clients)"

    def _headline(self) -> str:
        row = self.funnel.loc[self.worst]
        fair, got = row["fair_share"], row[self.measure]
        lost = -by_cause(self.funnel)[self.cause][self.worst]
        return (
            f"{self.subject()} holds {fair:.1%} of the rows and got {got:.1%} of the model. "
            f"The largest cause is {_WORDS[self.cause]}, which cost it {100 * lost:.1f} points."
        )

    def _qualifications(self) -> list[str]:
        row, said = self.funnel.loc[self.worst], []
        ideal, gap = row[f"ideal_{self.measure}"], row["fair_share"] - row[self.measure]
        # The algorithm's own part is what weighting and work take on both fleets.
        own = min(
            row["after_deadline"] - row["after_work"],
            row["ideal_after_selection"] - row["ideal_after_work"],
            row["fair_share"] - ideal,
        )
        if self.ideal_distance > self.chance and own > gap / 10:
            said.append(
                f"On an ideal fleet it would get only {ideal:.1%}: that much of the gap is the "
                "algorithm's own, not the fleet's."
            )
        work = (self.funnel["after_work"] - self.funnel["after_weighting"]).abs()
        if work.max() > WORK_MATTERS:
            name = self.worst if work[self.worst] > WORK_MATTERS else str(work.idxmax())
            before, after = (
                self.funnel[stage][name] for stage in ("after_weighting", "after_work")
            )
            said.append(
                "Extra steps bring diminishing returns, so the true share of "
                f"{self._named(name)} lies between {before:.1%}, by weight alone, and "
                f"{after:.1%}, by work."
            )
        return said


def finding_for(
    segments: pd.DataFrame, fifths: pd.DataFrame, clients: pd.DataFrame, rounds: pd.DataFrame
) -> Finding:
    """By segment; or, where there is only one, by the fifths that are furthest from fair."""
    within = worst_of_fifths(fifths, clients, rounds) if len(segments) == 1 else None
    if within is None:
        squares = (clients["fair_share"] ** 2).groupby(clients["segment"]).sum()
        funnel = segments.set_index("segment")
        return _find("segment", funnel, squares[funnel.index].to_numpy(), len(clients), rounds, 1)
    return within


def worst_of_fifths(
    fifths: pd.DataFrame, clients: pd.DataFrame, rounds: pd.DataFrame
) -> Finding | None:
    """`None` if the clients are alike in every way."""
    findings, fifths = [], fifths[fifths["group"] != "all"]
    for by, funnel in fifths.groupby("by", sort=False):
        group = np.searchsorted(funnel["high"], clients[FIFTHS[str(by)][0]])
        squares = np.asarray(np.bincount(group, clients["fair_share"] ** 2), float)
        comparisons = fifths["by"].nunique()
        findings.append(
            _find(str(by), funnel.set_index("group"), squares, len(clients), rounds, comparisons)
        )
    return max(findings, key=lambda finding: (finding.is_real, finding.distance), default=None)


def _find(
    by: str,
    funnel: pd.DataFrame,
    squares: Floats,
    clients: int,
    rounds: pd.DataFrame,
    comparisons: int,
) -> Finding:
    measure = "influence" if by == "segment" else "after_work"
    fair, got = funnel["fair_share"].to_numpy(), funnel[measure].to_numpy()
    effective = rounds["effective_weight"].to_numpy(float)
    parts = sampling.parts_in_influence(effective) if by == "segment" else effective
    gaps = sampling.chance_gaps(parts, rounds["accepted"].to_numpy(float), fair, squares, clients)

    # The worst-served group got the least of its due, among those whose gap is not mere chance.
    short = fair - got
    clear = short > np.maximum(2 * gaps.std(axis=0), NEGLIGIBLE)
    order = np.lexsort((-short, np.where(clear, (got / fair).round(6), np.inf)))
    worst = str(funnel.index[order[0]])
    causes = by_cause(funnel).iloc[order[0]]
    cause = str(causes.idxmin())
    if not got.any():
        return Finding(by, funnel, measure, 1.0, 0.0, worst, cause if len(rounds) else "")
    chance = sampling.chance_distance(gaps, comparisons)
    return Finding(by, funnel, measure, _distance(funnel, measure), chance, worst, cause)


def _distance(funnel: pd.DataFrame, column: str) -> float:
    """The total variation distance from the fair shares."""
    return float((funnel[column] - funnel["fair_share"]).abs().sum(skipna=False) / 2)
