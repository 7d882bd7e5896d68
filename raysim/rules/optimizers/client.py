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


_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8
Steps = TypeVar("Steps", Floats, "Tensor")


@dataclass(frozen=True)
class WeightDecay(Rule):
    decay: float

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        idle = _idle(gradient, local)
        model = local.model if idle is None else local.model * ~idle
        return gradient.add_(model, alpha=self.decay)

    def as_optimizer(self) -> dict[str, Any]:
        return {"weight_decay": self.decay}


@dataclass(frozen=True)
class Momentum(Rule):
    momentum: float

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        velocity = local.scratch("momentum")
        if (idle := _idle(gradient, local)) is None:
            return velocity.mul_(self.momentum).add_(gradient)
        return velocity.copy_(velocity.where(idle, velocity * self.momentum + gradient)) * ~idle

    def as_optimizer(self) -> dict[str, Any]:
        return {"momentum": self.momentum}


class Adam(Rule):
    linear = False

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        mean, square = local.scratch("mean"), local.scratch("square")
        idle = _idle(gradient, local)
        if idle is None and "idle steps" not in local._scratch:
            return _adam_in_one_pass(gradient, mean, square, local)
        idle = gradient.new_zeros(()).bool() if idle is None else idle
        mean.copy_(mean.where(idle, mean.lerp(gradient, 1 - _FIRST)))
        square.copy_(square.where(idle, square.lerp(gradient.square(), 1 - _SECOND)))
        steps = (local.step - local.scratch("idle steps").add_(idle)).clamp(min=1)
        spread = (square / (1 - _SECOND**steps)).sqrt() + _EPSILON
        adapted: Tensor = mean / (1 - _FIRST**steps) / spread
        return adapted * ~idle

    def as_optimizer(self) -> dict[str, Any]:
        return {"betas": (_FIRST, _SECOND), "eps": _EPSILON}


def _adam_in_one_pass(gradient: Tensor, mean: Tensor, square: Tensor, local: Local) -> Tensor:
    """Adam's direction.

    At a rate and a decay of −1, torch's fused AdamW multiplies a parameter by 0 and then adds the
    direction to it.
    """
    import torch

    direction = local.scratch("direction")
    steps = torch.full((), float(local.step), device=gradient.device)
    torch._fused_adamw_(
        *(
            [direction],
            [gradient.to(mean).expand_as(mean).contiguous()],
            [mean],
            [square],
            [],
            [steps],
        ),
        lr=-1.0,
        beta1=_FIRST,
        beta2=_SECOND,
        weight_decay=-1.0,
        eps=_EPSILON,
        amsgrad=False,
        maximize=False,
    )
    return direction


def _idle(gradient: Tensor, local: Local) -> Tensor | None:
    """[clients, parameters] Where neither the loss nor an earlier rule gave a gradient."""
    return None if local.unreached is None else local.unreached & (gradient == 0)


def steps_worth(steps: Steps, momentum: float) -> Steps:
    """How many gradients so many steps add up, once momentum has repeated them."""
    worth: Steps = (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
    return worth
