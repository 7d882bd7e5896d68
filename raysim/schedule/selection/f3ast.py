"""The selection of F3AST (Ribero et al. 2022)."""

from typing import Any

from raysim.schedule.selection.invitation_rates import invitation_rates, note_invited
from raysim.schedule.selection.selector import Choice, Selector
from raysim.util.arrays import Ints


class F3ASTSelection(Selector):
    """The eligible clients with the largest pᵢ² / rᵢ²."""

    def __init__(self) -> None:
        self.memory: dict[str, Any] = {}

    def select(self, choice: Choice) -> Ints:
        fair = choice.fleet.fair_share[choice.eligible]
        return choice.best(
            fair / invitation_rates(self.memory, choice.number - 1, choice.eligible, fair)
        )

    def observe(self, number: int, eligible: Ints, invited: Ints) -> None:
        note_invited(self.memory, number, invited)
