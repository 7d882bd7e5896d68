"""q-FedAvg (Li et al. 2020): the higher a client's loss, the more its update counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory

if TYPE_CHECKING:
    from torch import Tensor


_LEAST_LOSS = 1e-10


@dataclass(frozen=True)
class QFedAvg(Rule):
    """Σ Fᵢ^q Δᵢ / Σ (Fᵢ^q + q Fᵢ^(q−1) ‖Δᵢ‖² / η), with Fᵢ the loss at the model it received."""

    q: Annotated[float, Field(ge=0, le=100)] = 1.0

    reads_losses = True
    own_weighting = "equal"
    conflicts = {
        "privacy": "its weights depend on the clients' losses",
        **dict.fromkeys(("fednova", "fedbuff", "fedasync", "afl"), "it would ignore those weights"),
        **dict.fromkeys(("mifa", "fedvarp", "fedstale"), "remembered updates would not be weighed"),
    }

    def aggregate(
        self, updates: Tensor, weights: Tensor, cohort: Cohort, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        loss, squares = (
            cohort.start_loss.clip(_LEAST_LOSS),
            updates.double().square().sum(1).numpy(),
        )
        powers = (loss / loss.max()) ** self.q  # The scale cancels, and so cannot overflow.
        factors = updates.new_tensor(
            powers / (powers @ (1 + self.q * squares / cohort.rates / loss))
        )
        return factors @ updates, factors
