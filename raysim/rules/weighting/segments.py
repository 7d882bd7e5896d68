"""Post-stratification: weigh each segment so that it keeps up with its fair share."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


@dataclass(frozen=True)
class BySegment(Rule):
    """By rows within a segment. A segment's weight makes up for its shortfall so far.

    A segment's target in each round is its fair share of the effective weight that FedAvg would
    hand out. What it misses is added to its next target. Its weight in one round is at most `cap`
    times its fair share.
    """

    cap: Annotated[float, Field(ge=1)] = 4.0

    conflicts = {
        "privacy": "it can weight an update beyond the sensitivity that the noise is calibrated to"
    }

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        segment, count = cohort.segment, len(cohort.segment_shares)
        within = cohort.fair_share / np.bincount(segment, cohort.fair_share, count)[segment]
        progress = np.bincount(segment, within * cohort.progress, count)[segment]
        paying = self._owed(cohort, memory)[segment] / np.maximum(progress, 1e-300)
        paid = weights * within * np.clip(paying, 0, self.cap * cohort.segment_shares[segment])
        # Several segments that catch up at once must not make the round overshoot.
        return paid / max(1.0, float(paid.sum()) / 2, float(paid @ cohort.progress))

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        paid = np.bincount(cohort.segment, weights * cohort.progress, len(cohort.segment_shares))
        memory["owed"] = self._owed(cohort, memory) - paid

    def _owed(self, cohort: Cohort, memory: Memory) -> Floats:
        usual = np.average(cohort.progress, weights=cohort.fair_share)
        owed: Floats = memory.get("owed", 0) + cohort.segment_shares * usual
        return owed
