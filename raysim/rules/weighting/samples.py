"""FedAvg's weights (McMahan et al. 2017): by rows, among the accepted clients."""

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


class Samples(Rule):
    """wᵢ = pᵢ / Σ_S pⱼ, where pᵢ is a client's share of all rows."""

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights * cohort.fair_share / float(cohort.fair_share.sum())
