"""The same weight for every accepted client."""

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


class Equal(Rule):
    """wᵢ = 1 / |S|"""

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights / len(weights)
