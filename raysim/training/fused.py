"""Torch's fused optimisers, which take a step in one pass over the memory.

They are called directly, since `torch.optim` loads torch's compiler, which takes a second or more.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from raysim.training.trainer import Optimizer


def adam_step(optimizer: Optimizer, *lists: list[Tensor]) -> None:
    """The lists are of parameters, gradients, means, mean squares and counts of steps, from 1."""
    assert optimizer.betas
    parameters, gradients, means, squares, counts = lists
    torch._fused_adam_(
        *(parameters, gradients, means, squares, [], counts),
        lr=optimizer.lr,
        beta1=optimizer.betas[0],
        beta2=optimizer.betas[1],
        weight_decay=optimizer.decay,
        eps=optimizer.eps,
        amsgrad=False,
        maximize=False,
    )


class Fused:
    """One client's optimiser for one round. It passes over a parameter with no gradient."""

    def __init__(self, optimizer: Optimizer, parameters: list[Tensor]) -> None:
        self._optimizer, self._parameters = optimizer, parameters
        kinds = 2 if optimizer.betas else int(bool(optimizer.momentum))
        self._state = [[torch.zeros_like(each) for each in parameters] for _ in range(kinds)]
        if optimizer.betas:
            self._state.append([*parameters[0].new_zeros(len(parameters), dtype=torch.float32)])

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        reached = {at: each for at, each in enumerate(gradients) if each is not None}
        if not reached:
            return
        optimizer = self._optimizer
        dense = [
            each.to_dense() if each.is_sparse else each.contiguous() for each in reached.values()
        ]
        parameters, *state = (
            [kind[at] for at in reached] for kind in (self._parameters, *self._state)
        )
        if optimizer.betas:
            torch._foreach_add_(state[-1], 1)
            adam_step(optimizer, parameters, dense, *state)
            return
        torch._fused_sgd_(
            *(parameters, dense, state[0] if state else []),
            weight_decay=optimizer.decay,
            momentum=optimizer.momentum,
            lr=optimizer.lr,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )
