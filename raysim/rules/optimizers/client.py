"""The clients' optimisers, as torch defines them. Their state starts afresh in every round.

Like torch's, they pass over a parameter that has no gradient in a step.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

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
        idle = _idle(gradient, local)
        model = local.model if idle is None else local.model * ~idle
        return gradient.add_(model, alpha=self.decay)


@dataclass(frozen=True)
class Momentum(Rule):
    momentum: float

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        velocity = local.scratch("momentum")
        if (idle := _idle(gradient, local)) is None:
            return velocity.mul_(self.momentum).add_(gradient)
        return velocity.copy_(velocity.where(idle, velocity * self.momentum + gradient)) * ~idle


class Adam(Rule):
    linear = False

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        mean, square = local.scratch("mean"), local.scratch("square")
        if (idle := _idle(gradient, local)) is None:
            mean.lerp_(gradient, 0.1)
            square.lerp_(gradient.square(), 0.001)
        else:
            mean.copy_(mean.where(idle, mean.lerp(gradient, 0.1)))
            square.copy_(square.where(idle, square.lerp(gradient.square(), 0.001)))
            local.scratch("idle steps").add_(idle)
        steps: Any = local.step
        if "idle steps" in local._scratch:
            steps = (steps - local.scratch("idle steps")).clamp(min=1)
        adapted: Tensor = mean / (1 - 0.9**steps) / ((square / (1 - 0.999**steps)).sqrt() + 1e-8)
        return adapted if idle is None else adapted * ~idle


def _idle(gradient: Tensor, local: Local) -> Tensor | None:
    """[clients, parameters] Where neither the loss nor an earlier rule gave a gradient."""
    return None if local.unreached is None else local.unreached & (gradient == 0)


def steps_worth(steps: Steps, momentum: float) -> Steps:
    """How many gradients so many steps add up, once momentum has repeated them."""
    worth: Steps = (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
    return worth
