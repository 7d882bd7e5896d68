"""Inverse-probability weights, and AdaFed (Tan et al. 2022), which scales them to total 1."""

from __future__ import annotations

import numpy as np

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


class Inverse(Rule):
    """wᵢ = pᵢ / πᵢ, where πᵢ is the client's chance of being accepted, or else its rate so far."""

    conflicts = {
        "privacy": "it can weight an update beyond the sensitivity that the noise is calibrated to",
        "fedbuff": "it is defined for whole rounds",
    }

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        if cohort.chances is not None:
            return weights * cohort.fair_share / cohort.chances[cohort.clients]
        heard = 1 + (memory["heard"][cohort.clients] if memory else 0)
        return np.asarray(weights * cohort.fair_share * cohort.number / heard)

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        if not memory:
            memory["heard"] = np.zeros(cohort.fleet_size, np.int64)
        memory["heard"][cohort.clients] += 1


class AdaFed(Inverse):
    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        inverse = super().weigh(weights, cohort, memory)
        return np.asarray(inverse / inverse.sum())
