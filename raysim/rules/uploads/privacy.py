"""Client-level differential privacy (McMahan et al. 2018). `schedule/privacy` counts its ε."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Local, Memory
from raysim.util.arrays import Floats
from raysim.util.draws import Draws

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Constant(Rule):
    """wᵢ = 1 / m, whoever came."""

    divisor: float

    keeps_privacy = True

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        return weights / self.divisor


@dataclass(frozen=True)
class Clip(Rule):
    """Δ × min(1, C / |Δ|)"""

    bound: float

    linear = False
    writes_into_update = False
    measured_columns = ("clip_factor",)

    def upload(self, update: Tensor, local: Local) -> Tensor:
        import torch

        norm = torch.linalg.vector_norm(update, dim=1, dtype=torch.float64)
        factor: Tensor = (self.bound / norm).clamp(max=1)
        local.measured["clip_factor"] = factor
        return update * factor.to(update.dtype)[:, None]

    def __str__(self) -> str:
        return "clipping"


@dataclass(frozen=True)
class Noise(Rule):
    """N(0, (z C / m)²) on each shared parameter."""

    deviation: float
    seed: int

    linear = False
    keeps_privacy = True

    def server_noise(self, number: int, size: int) -> Floats:
        return self.deviation * Draws(self.seed, "privacy").generator(number).standard_normal(size)

    def __str__(self) -> str:
        return "noise"
