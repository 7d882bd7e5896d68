"""The clients' optimisers, as torch defines them. Their state starts afresh in every round."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from raysim.rules.rule import Rule
from raysim.rules.views import Local
from raysim.util.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor


Steps = TypeVar("Steps", Floats, "Tensor")


@dataclass(frozen=True)
class WeightDecay(Rule):
    decay: float

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        return gradient.add_(local.model, alpha=self.decay)


@dataclass(frozen=True)
class Momentum(Rule):
    momentum: float

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        return local.scratch("momentum").mul_(self.momentum).add_(gradient)


class Adam(Rule):
    linear = False

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        mean = local.scratch("mean").lerp_(gradient, 0.1) / (1 - 0.9**local.step)
        square = local.scratch("square").lerp_(gradient.square(), 0.001) / (1 - 0.999**local.step)
        adapted: Tensor = mean / (square.sqrt() + 1e-8)
        return adapted


def steps_worth(steps: Steps, momentum: float) -> Steps:
    """How many gradients so many steps add up, once momentum has repeated them."""
    worth: Steps = (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
    return worth
