"""F3AST (Ribero et al. 2022): invite and weigh clients by how seldom they were invited."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.schedule.selection.invitation_rates import invitation_rates, note_invited
from raysim.util.arrays import Floats, Ints

if TYPE_CHECKING:
    from raysim.schedule.invitation import Invited


@dataclass(frozen=True)
class F3AST(Rule):
    """wᵢ = pᵢ / rᵢ. Its selector, `f3ast`, keeps the same rates."""

    own_weighting = "population"
    own_selection = "f3ast"
    conflicts = {
        "privacy": "it can weight an update beyond the sensitivity that the noise is calibrated to",
        **dict.fromkeys(("fedbuff", "fedasync"), "it is defined for whole rounds"),
        **dict.fromkeys(("mifa", "ca-fed"), "both would make up for absent clients"),
    }

    def assign(
        self, steps: Ints, lr: Floats, invited: Invited, memory: Memory
    ) -> tuple[Ints, Floats]:
        note_invited(memory, invited.number, invited.clients)
        return steps, lr

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights / invitation_rates(memory, cohort.number, cohort.clients, cohort.fair_share)
