"""Who is invited, from among the eligible."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.job.schema.method import Method
from raysim.schedule.ledger import Ledger
from raysim.util.arrays import Floats, Ints
from raysim.util.draws import Draws
from raysim.util.errors import RunError


@dataclass(frozen=True)
class Choice:
    """What a selector is shown. `places`, the number to invite, is at most the number eligible."""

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
        self._check_length(scores, "best")
        return self.eligible[
            np.lexsort((self.tickets, -scores))[: self.places if count is None else count]
        ]

    def drawn(self, weights: Floats, count: int) -> Ints:
        """Eligible clients without replacement, in proportion to [eligible] weights."""
        if np.size(weights) != 1:  # One weight stands for all.
            self._check_length(weights, "drawn")
        with np.errstate(divide="ignore"):
            return self.best(np.log(weights) - np.log(-np.log(self.tickets)), count)

    def _check_length(self, scores: Floats, method: str) -> None:
        if np.shape(scores) != self.eligible.shape:
            raise RunError(
                f"choice.{method} was given the shape {np.shape(scores)}, with "
                f"{len(self.eligible)} eligible in round {self.number}. It needs one score for "
                "each eligible client; index with [choice.eligible]."
            )


class Selector(Method):
    """The base of a selector, which chooses which of the eligible clients are invited.

    One object lasts the run, and its attributes are saved in checkpoints.
    """

    #: Whether it is asked even when there is a place for every eligible client. A user's always is.
    may_invite_fewer: ClassVar[bool] = False

    def select(self, choice: Choice) -> Ints:
        """From 1 to `choice.places` different eligible clients. By default, uniformly."""
        if "tickets" in vars(choice):  # They have been drawn, and a subclass may have changed them.
            return choice.eligible[
                np.argpartition(choice.tickets, choice.places - 1)[: choice.places]
            ]
        return choice.eligible[choice.draws.smallest(choice.places, choice.number, choice.eligible)]

    def observe(self, number: int, eligible: Ints, invited: Ints) -> None:
        """Take note of a draw. It is called after each, whether or not `select` was asked."""
