"""FedBuff's weights (Nguyen et al. 2022). Its schedule is `schedule/buffer.py`."""

from raysim.rules.rule import Cohort, Memory, Rule
from raysim.util.arrays import Floats


class FedBuff(Rule):
    """An update that is s server steps old is scaled by (1 + s)^−0.5."""

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        scaled: Floats = weights * (1.0 + cohort.staleness) ** -0.5
        return scaled
