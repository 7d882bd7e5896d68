"""FedAvg's three weightings (McMahan et al. 2017). pᵢ is a client's share of all rows."""

from raysim.arrays import Floats
from raysim.rules.rule import Cohort, Rule


class Population(Rule):
    """wᵢ = pᵢ. An absent client counts as no change."""

    def weigh(self, weights: Floats, cohort: Cohort) -> Floats:
        return weights * cohort.fair_share


class Equal(Rule):
    """wᵢ = 1 / |S|"""

    def divisor(self, divisor: float, weights: Floats) -> float:
        return float(weights.sum())


class Samples(Population, Equal):
    """wᵢ = pᵢ / Σ_S pⱼ"""
