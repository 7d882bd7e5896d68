"""Client-level differential privacy (McMahan et al. 2018). `schedule/budget.py` counts its ε."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raysim.rules.rule import Cohort, Local, Memory, Rule
from raysim.util.arrays import Floats
from raysim.util.draws import Draws


@dataclass(frozen=True)
class Constant(Rule):
    """wᵢ = 1 / m, whoever came."""

    divisor: float

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights / self.divisor


@dataclass(frozen=True)
class Clip(Rule):
    """Δ × min(1, C / |Δ|)"""

    bound: float

    linear = False

    def upload(self, update: Tensor, local: Local) -> Tensor:
        norm = torch.linalg.vector_norm(update, dim=1, dtype=torch.float64)
        factor: Tensor = (self.bound / norm).clamp(max=1)
        local.measured["clip_factor"] = factor
        return update * factor.to(update.dtype)[:, None]


@dataclass(frozen=True)
class Noise(Rule):
    """Adds N(0, (z C / m)²) to each of the first `shared` parameters, even in an empty round."""

    deviation: float
    shared: int | None
    seed: int

    linear = False

    def add_to(self, update: Tensor, number: int) -> None:
        shared = update[: self.shared]
        normal = Draws(self.seed, "privacy").generator(number).standard_normal(len(shared))
        shared += torch.from_numpy(self.deviation * normal).to(update.dtype)
