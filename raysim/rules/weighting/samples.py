"""FedAvg's three weightings (McMahan et al. 2017). pᵢ is a client's share of all rows."""

from raysim.rules.rule import Cohort, Memory, Rule
from raysim.util.arrays import Floats


class Population(Rule):
    """wᵢ = pᵢ. An absent client counts as no change."""

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights * cohort.fair_share


class Equal(Rule):
    """wᵢ = 1 / |S|"""

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights / len(weights)


class Samples(Rule):
    """wᵢ = pᵢ / Σ_S pⱼ"""

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights * cohort.fair_share / float(cohort.fair_share.sum())
