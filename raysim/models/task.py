"""A task turns a module and a batch into a loss and the outputs that are scored."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.job.user_code.plugins import find
from raysim.models.losses import Loss, loss_for
from raysim.models.outputs import forward
from raysim.models.spec import ModelSpec


class Task:
    """Subclass it for a model that is not called as `module(x)`, or that returns its own loss."""

    def forward(self, module: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Any]:
        """The loss, as one value or one for each row; and [rows, ...] outputs for the scores.

        It is shown one client's rows at a time. `module.training` is false in evaluation.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(module, x, y).")

    def __call__(self, module: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Any]:
        """[rows] losses, and the outputs."""
        made = self.forward(module, x, y)
        is_pair = isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], Tensor)
        if not (is_pair and made[0].shape in ((), (len(y),))):
            raise TypeError(
                f"{type(self).__name__}.forward must return the loss, as one value or one for "
                "each row, and then the outputs"
            )
        return made[0].expand(len(y)), made[1]


@dataclass(frozen=True)
class PlainTask(Task):
    """The default: `loss(module(x), y)`. The stacked trainer can work this one out by itself."""

    loss: Loss

    def forward(self, module: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Any]:
        output = forward(module, x)
        return self.loss.of_rows(output, y), output


def users_task(job: Job) -> Task | None:
    """The job's `model.loss`, if that is a task and not a function of outputs and targets."""
    given = find(job, "model.loss", job.model.loss) if job.model.loss else None
    if isinstance(given, type) and issubclass(given, Task):
        return given()
    return copy.deepcopy(given) if isinstance(given, Task) else None


def task_for(job: Job, data_summary: DataSummary, spec: ModelSpec, device: torch.device) -> Task:
    return users_task(job) or PlainTask(loss_for(job, data_summary, spec, device))
