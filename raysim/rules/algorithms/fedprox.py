"""FedProx (Li et al. 2020): pull each client back toward the global model."""

from dataclasses import dataclass

from raysim.rules.affine import Affine


@dataclass(frozen=True)
class FedProx(Affine):
    """g + μ (y − x)"""

    mu: float

    @property
    def pull(self) -> float:
        return self.mu
