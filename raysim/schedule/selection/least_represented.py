"""Select the clients that have counted least so far."""

from raysim.schedule.selection.selector import Choice, Selector
from raysim.util.arrays import Ints


class LeastRepresented(Selector):
    """The clients furthest below their fair share of the effective weight so far."""

    def select(self, choice: Choice) -> Ints:
        had = choice.ledger.effective_weight
        return choice.best(
            choice.fleet.fair_share[choice.eligible] * had.sum() - had[choice.eligible]
        )
