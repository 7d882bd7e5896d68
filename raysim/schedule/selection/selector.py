"""Who is invited, from among the eligible."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.schedule.ledger import Ledger
from raysim.util.arrays import Floats, Ints
from raysim.util.draws import Draws


@dataclass(frozen=True)
class Choice:
    """What a selector is shown. There are never more places than eligible clients."""

    number: int  # of the round
    eligible: Ints  # rising
    places: int
    draws: Draws
    fleet: Fleet
    ledger: Ledger
    losses: Callable[[Ints], Floats]  # the current model's mean loss on these clients' rows

    @cached_property
    def tickets(self) -> Floats:
        """[eligible] Uniform from 0 to 1, from the seed, the round and the client."""
        return self.draws.uniform(self.number, self.eligible)

    def best(self, scores: Floats, count: int | None = None) -> Ints:
        """The eligible clients with the highest of [eligible] scores. Tickets break ties."""
        return self.eligible[
            np.lexsort((self.tickets, -scores))[: self.places if count is None else count]
        ]

    def drawn(self, weights: Floats, count: int) -> Ints:
        """Eligible clients without replacement, in proportion to [eligible] weights."""
        with np.errstate(divide="ignore"):
            return self.best(np.log(weights) - np.log(-np.log(self.tickets)), count)


class Selector:
    #: Whether it depends on real losses, so that it cannot be planned.
    reads_losses: ClassVar[bool] = False

    def select(self, choice: Choice) -> Ints:
        """From 1 to `choice.places` different eligible clients. By default, uniformly."""
        if "tickets" in vars(choice):  # They have been drawn, and a subclass may have changed them.
            return choice.eligible[
                np.argpartition(choice.tickets, choice.places - 1)[: choice.places]
            ]
        return choice.eligible[choice.draws.smallest(choice.places, choice.number, choice.eligible)]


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


class LeastRepresented(Selector):
    """The clients furthest below their fair share of the effective weight so far."""

    def select(self, choice: Choice) -> Ints:
        had = choice.ledger.effective_weight
        return choice.best(
            choice.fleet.fair_share[choice.eligible] * had.sum() - had[choice.eligible]
        )


@dataclass(frozen=True)
class PowerOfChoice(Selector):
    """Draw candidates by rows, and keep those with the highest loss (Cho et al. 2022)."""

    candidates: int

    reads_losses = True

    def select(self, choice: Choice) -> Ints:
        drawn = np.sort(choice.drawn(choice.fleet.fair_share[choice.eligible], self.candidates))
        scores = np.full(len(choice.eligible), -np.inf)
        scores[np.searchsorted(choice.eligible, drawn)] = np.nan_to_num(choice.losses(drawn))
        return choice.best(scores)
