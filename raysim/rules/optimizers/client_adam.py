"""Adam on the clients, as torch defines it. Its state starts afresh in every round."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from raysim.rules.optimizers.client import idle_in
from raysim.rules.rule import Rule
from raysim.rules.views import Local

if TYPE_CHECKING:
    from torch import Tensor

_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8


class Adam(Rule):
    linear = False

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        mean, square = local.scratch("mean"), local.scratch("square")
        idle = idle_in(gradient, local)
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
