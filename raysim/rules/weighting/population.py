"""Weights by rows among all clients, so that an absent one counts as no change."""

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


class Population(Rule):
    """wᵢ = pᵢ, the client's share of all rows."""

    conflicts = {
        "privacy": "it can weight an update beyond the sensitivity that the noise is calibrated to"
    }

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights * cohort.fair_share
