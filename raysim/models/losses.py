"""The loss of each kind of task, row by row. Any leading axes are kept."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from raysim.data.shards import Task


class Loss(Protocol):
    def of_rows(self, output: Tensor, y: Tensor) -> Tensor:
        """[..., outputs] -> [...]"""

    def with_gradient(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The rows' losses, and a new tensor of their gradients with respect to `output`."""


class CrossEntropy:
    def of_rows(self, output: Tensor, y: Tensor) -> Tensor:
        return -output.log_softmax(-1).gather(-1, y[..., None])[..., 0]

    def with_gradient(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        log_chances, label = output.log_softmax(-1), y[..., None]
        picked = log_chances.gather(-1, label)
        gradient = log_chances.exp_().scatter_add_(-1, label, torch.full_like(picked, -1))
        return -picked[..., 0], gradient


@dataclass(frozen=True)
class SquaredError:
    """`curvature` × |output − y|² / 2"""

    curvature: float

    def of_rows(self, output: Tensor, y: Tensor) -> Tensor:
        return (output - y).square().sum(-1) * (self.curvature / 2)

    def with_gradient(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.of_rows(output, y), (output - y) * self.curvature


def loss_for(task: Task, outputs: int) -> Loss:
    if task == "classification":
        return CrossEntropy()
    return SquaredError(1.0 if task == "quadratic" else 2 / outputs)
