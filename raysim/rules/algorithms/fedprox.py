"""FedProx (Li et al. 2020): pull each client back toward the global model."""

from dataclasses import dataclass

from raysim.job.schema.values import NonNegative
from raysim.rules.rule import Rule
from raysim.rules.views import Local


@dataclass(frozen=True)
class FedProx(Rule):
    """g + μ (y − x)"""

    mu: NonNegative = 0.01

    def gradient_shift(self, local: Local) -> tuple[float, None]:
        return self.mu, None
