"""The funnel: each client's share, followed from what it is due to what it got."""

import numpy as np
from numpy.typing import ArrayLike

from raysim.results.tables import FUNNEL
from raysim.schedule.log import Outcome, RoundLog
from raysim.util.arrays import Floats, index_of

# The stages between selection and weighting, and the outcomes that are lost at each.
_LOSSES = {
    "after_interruption": [Outcome.INTERRUPTED],
    "after_failure": [Outcome.FAILED],
    "after_dropout": [Outcome.DROPPED],
    "after_surplus": [Outcome.SURPLUS],
    "after_deadline": [Outcome.LATE, Outcome.ABANDONED],
}
# [stages, outcomes] Whether an outcome is still there after each of those stages.
_SURVIVES = np.logical_and.accumulate(
    [[outcome not in lost for outcome in Outcome] for lost in _LOSSES.values()]
)


class Funnel:
    def __init__(self, fair_share: Floats) -> None:
        self.totals = {stage: np.zeros(len(fair_share)) for stage in FUNNEL}
        self.totals["fair_share"] = fair_share

    def add(self, log: RoundLog) -> None:
        totals, eligible, cohort = self.totals, log.eligible, log.clients

        # One unit of share a round, split among the eligible by rows.
        there = index_of(eligible, len(totals["fair_share"]))
        shares = totals["fair_share"][there]
        totals["after_gates"][there] += shares / (total := shares.sum())
        due = totals["fair_share"][cohort] / total * len(eligible) / max(1, len(cohort))
        np.add.at(totals["after_selection"], cohort, due)
        for stage, survives in zip(_LOSSES, _SURVIVES, strict=True):
            np.add.at(totals[stage], cohort, due * survives[log.outcome])
        np.add.at(totals["after_weighting"], cohort, log.credited)
        np.add.at(totals["after_work"], cohort, log.effective_weight)
        np.add.at(totals["after_upload"], cohort, log.effective_weight * log.surviving)

    def shares(self) -> dict[str, Floats]:
        """[clients] for each stage, scaled to total 1."""
        totals = dict(self.totals)
        # Only an update that would have arrived can be seen to fail. The rest would fail as often.
        failed = totals["after_interruption"] - totals["after_failure"]
        rate = ratio(failed, failed + totals["after_deadline"], otherwise=0)
        totals["after_failure"] = totals["after_interruption"] * (1 - rate)
        return {stage: scaled(total) for stage, total in totals.items()}


def scaled(values: Floats) -> Floats:
    """To total 1. Where there is nothing to share out, nobody has any."""
    total = values.sum()
    return values / total if total else np.zeros_like(values)


def ratio(above: ArrayLike, below: ArrayLike, *, otherwise: float = 1) -> Floats:
    above, below = np.asarray(above, float), np.asarray(below, float)
    ratios = np.full(below.shape, float(otherwise))
    np.divide(above, below, out=ratios, where=below != 0)
    return ratios
