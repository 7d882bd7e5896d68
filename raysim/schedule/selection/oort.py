"""Oort (Lai et al. 2021): prefer clients with a high loss that are quick, and keep exploring."""

import numpy as np

from raysim.schedule.selection.selector import Choice, Selector
from raysim.util.arrays import Floats, Ints

_WINDOW = 20


class Oort(Selector):
    reads_losses = True

    def __init__(self) -> None:
        self.percentile = 10.0  # θ: of durations, beyond which a client is penalised
        self._windows = 0
        self._last_utility = 0.0

    def select(self, choice: Choice) -> Ints:
        fleet, ledger, eligible = choice.fleet, choice.ledger, choice.eligible
        self._pace(choice)
        durations = np.maximum(fleet.expected_ticks(eligible), 1)
        speed = np.minimum(1, np.percentile(durations, self.percentile) / durations) ** 2
        tried = ledger.selected[eligible] > 0
        share = max(0.2, 0.9 * 0.95 ** (choice.number - 1))
        wanted = max(int(share * choice.places + 0.5), choice.places - int(tried.sum()))
        exploring = min(wanted, int((~tried).sum()))
        explored = choice.drawn(fleet.rows[eligible] * speed * ~tried, exploring)
        exploiting = choice.places - exploring
        if not exploiting:
            return explored
        scores = np.zeros(len(eligible))
        scores[tried] = self._scores(choice, eligible[tried]) * speed[tried] + 1e-300
        cut_off = np.sort(scores)[-exploiting]
        return np.concatenate(
            [explored, choice.drawn(scores * (scores >= 0.7 * cut_off), exploiting)]
        )

    def _scores(self, choice: Choice, clients: Ints) -> Floats:
        utility = choice.ledger.utility[clients]
        utility = np.minimum(utility, np.percentile(utility, 98))
        utility = (utility - utility.min()) / (np.ptp(utility) or 1)
        scores: Floats = utility + np.sqrt(
            0.1 * np.log(choice.number) / choice.ledger.last_round[clients]
        )
        return scores

    def _pace(self, choice: Choice) -> None:
        """Every 20 rounds, put up with slower clients if the utility gained has stopped moving."""
        windows = (choice.number - 1) // _WINDOW
        if windows > self._windows:
            utility = sum(choice.ledger.utilities[(windows - 1) * _WINDOW : windows * _WINDOW])
            if abs(utility - self._last_utility) < 0.1 * self._last_utility:
                self.percentile = min(100, self.percentile + 5)
            self._windows, self._last_utility = windows, utility
