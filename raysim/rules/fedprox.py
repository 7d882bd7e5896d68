"""FedProx (Li et al. 2020): pull each client back toward the global model."""

from dataclasses import dataclass

from torch import Tensor

from raysim.rules.rule import Local, Rule


@dataclass(frozen=True)
class FedProx(Rule):
    """g + μ (y − x)"""

    mu: float

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        return gradient.add_(local.model - local.start, alpha=self.mu)
