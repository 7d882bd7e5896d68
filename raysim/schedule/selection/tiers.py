"""Tiered selection (TiFL, Chai et al. 2020): a round's clients are of about one speed."""

import numpy as np

from raysim.schedule.selection.selector import Choice, Selector
from raysim.util.arrays import Ints

_TIERS = 5


class Tiers(Selector):
    """Fifths of the fleet by expected time. A tier is drawn evenly from those with any eligible."""

    may_invite_fewer = True

    def __init__(self) -> None:
        self.tier = np.zeros(0, np.int8)  # [clients]

    def select(self, choice: Choice) -> Ints:
        if not len(self.tier):
            size = choice.fleet.size
            order = np.argsort(choice.fleet.expected_ticks(np.arange(size)), kind="stable")
            self.tier = (np.argsort(order) * _TIERS // size).astype(np.int8)
        own = self.tier[choice.eligible]
        there = np.unique(own)
        is_in = (
            own == there[np.argmin(choice.draws.uniform(-choice.number, there.astype(np.int64)))]
        )
        return choice.best(is_in.astype(float), min(choice.places, int(is_in.sum())))
