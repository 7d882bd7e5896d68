"""The hooks of the shared round, in the order in which they run."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from raysim.arrays import Floats


@dataclass(frozen=True)
class Cohort:
    """What the server knows of the invited clients before they train. Arrays are [cohort]."""

    fair_share: Floats


@dataclass(frozen=True)
class Rule:
    """A method. Each hook is handed what the rules before it made, and by default passes it on.

    Together they give x ← x + step(Σ wᵢ Δᵢ / divisor), summed over the accepted clients.
    """

    #: Whether it is linear in the updates. The tracer leaves out the rules that are not.
    linear: ClassVar[bool] = True
    #: Whether the timeline or the weights depend on real losses, so that it cannot be planned.
    reads_losses: ClassVar[bool] = False

    def weigh(self, weights: Floats, cohort: Cohort) -> Floats:
        """[cohort] Weights, from 1. The clients apply them, before it is known who will make it."""
        return weights

    def divisor(self, divisor: float, weights: Floats) -> float:
        """What the sum is divided by, from 1, given the weights of the accepted clients."""
        return divisor

    def step(self, update: Tensor) -> Tensor:
        """[parameters] The server's move, from the combined update."""
        return update
