"""Power-of-choice (Cho et al. 2022): prefer the clients on which the model does worst."""

from dataclasses import dataclass

import numpy as np

from raysim.schedule.selection.selector import Choice, Selector
from raysim.util.arrays import Ints


@dataclass(frozen=True)
class PowerOfChoice(Selector):
    """Draw candidates by rows, and keep those with the highest loss."""

    candidates: int

    reads_losses = True

    def select(self, choice: Choice) -> Ints:
        drawn = np.sort(choice.drawn(choice.fleet.fair_share[choice.eligible], self.candidates))
        scores = np.full(len(choice.eligible), -np.inf)
        scores[np.searchsorted(choice.eligible, drawn)] = np.nan_to_num(choice.losses(drawn))
        return choice.best(scores)
