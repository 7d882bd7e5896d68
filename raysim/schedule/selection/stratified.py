"""Select from each segment in proportion to its rows."""

import numpy as np

from raysim.schedule.selection.selector import Choice, Selector
from raysim.util.arrays import Ints


class Stratified(Selector):
    """Places go to segments by fair share. Those that a segment cannot fill go to the others."""

    def select(self, choice: Choice) -> Ints:
        segment = choice.fleet.segment[choice.eligible]
        there = choice.fleet.by_segment(choice.eligible)
        shares, full = choice.fleet.segment_shares, there == 0
        while True:
            left = choice.places - there[full].sum()
            quota = np.where(full, there, left * shares / shares[~full].sum())
            if not (quota > there).any():
                break
            full |= quota > there
        # Rounded up or down by one random offset, so that a small segment's quota holds on average.
        offset = np.clip(choice.tickets.sum() % 1, 1e-6, 1 - 1e-6)
        places = np.diff(np.floor(np.cumsum(quota) + offset), prepend=0)
        order = np.lexsort((choice.tickets, segment))
        rank = np.arange(len(order)) - (np.cumsum(there) - there)[segment[order]]
        chosen: Ints = choice.eligible[order[rank < places[segment[order]]]]
        return chosen
