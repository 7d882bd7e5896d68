"""The clients' decay and momentum, as torch defines them. Momentum starts afresh every round.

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
        idle = idle_in(gradient, local)
        model = local.model if idle is None else local.model * ~idle
        return gradient.add_(model, alpha=self.decay)

    def as_optimizer(self) -> dict[str, Any]:
        return {"weight_decay": self.decay}


@dataclass(frozen=True)
class Momentum(Rule):
    momentum: float

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        velocity = local.scratch("momentum")
        if (idle := idle_in(gradient, local)) is None:
            return velocity.mul_(self.momentum).add_(gradient)
        return velocity.copy_(velocity.where(idle, velocity * self.momentum + gradient)) * ~idle

    def as_optimizer(self) -> dict[str, Any]:
        return {"momentum": self.momentum}


def idle_in(gradient: Tensor, local: Local) -> Tensor | None:
    """[clients, parameters] Where neither the loss nor an earlier rule gave a gradient."""
    return None if local.unreached is None else local.unreached & (gradient == 0)


def steps_worth(steps: Steps, momentum: float) -> Steps:
    """How many gradients this many steps add up, once momentum has repeated them."""
    worth: Steps = (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
    return worth
