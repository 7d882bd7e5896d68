"""A task turns a module and a batch into a loss and the outputs that are scored."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from raysim.data.records.form import IGNORED
from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.job.user_code.plugins import find
from raysim.models.losses import Loss, loss_for
from raysim.models.outputs import own_loss
from raysim.models.precision import Precision
from raysim.models.spec import Labels, ModelSpec


class Task:
    """How a model is called and its loss computed. Subclass it if the default does not suit."""

    def forward(self, module: nn.Module, x: Any, y: Tensor) -> tuple[Tensor, Any]:
        """The loss, as one value or one for each row; and [rows, ...] outputs for the scores.

        It is shown one client's rows at a time, with `x` a tensor or a dictionary of them.
        `module.training` is false in evaluation.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(module, x, y).")

    def __call__(self, module: nn.Module, x: Any, y: Tensor) -> tuple[Tensor, Any]:
        """[rows] losses, and the outputs."""
        made = self.forward(module, x, y)
        is_pair = isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], Tensor)
        if not (is_pair and made[0].shape in ((), (len(y),))):
            raise TypeError(
                f"{type(self).__name__}.forward must return the loss, as one value or one for "
                "each row, and then the outputs"
            )
        return made[0] if made[0].ndim else made[0].expand(len(y)), made[1]


@dataclass(frozen=True)
class PlainTask(Task):
    """The default: `loss(module(x), y)`. The stacked trainer can work this one out by itself."""

    loss: Loss
    precision: Precision

    def forward(self, module: nn.Module, x: Any, y: Tensor) -> tuple[Tensor, Any]:
        output = self.precision.run(module, lambda: call(module, x))
        # A closing `squeeze()` takes away the rows' axis too, when there is only one.
        if len(y) == 1 and isinstance(output, Tensor) and output.shape[:1] != (1,):
            output = output[None]
        return self.loss.of_rows(output, y), output


@dataclass(frozen=True)
class LabelledTask(Task):
    """For a model that takes `labels` and returns its own loss, as Hugging Face's do."""

    labels: Labels
    precision: Precision
    users: Loss | None = None  # in place of the model's own; it too gets the labels as they are
    by_row: Loss | None = None  # the model's own loss, worked out for each row in evaluation

    def forward(self, module: nn.Module, x: Any, y: Tensor) -> tuple[Tensor, Any]:
        given = shifted(y, by=-1) if self.labels == "unshifted for the model" else y
        output = self.precision.run(module, lambda: call(module, x, labels=given))
        if self.users:
            return self.users.of_rows(output, y), output
        if self.by_row and not module.training:
            return self.by_row.of_rows(output, scored_labels(y, self.labels)), output
        if (loss := own_loss(output)) is None:
            raise TypeError("the model was given labels, and returned no loss")
        return loss.reshape(-1).squeeze(0), output


@dataclass(frozen=True)
class InPrecision(Task):
    """A user's task, all of which runs in the job's float types."""

    task: Task
    precision: Precision

    def forward(self, module: nn.Module, x: Any, y: Tensor) -> tuple[Tensor, Any]:
        losses, output = self.precision.run(module, lambda: self.task(module, x, y))
        return losses, output


def call(module: nn.Module, x: Any, **more: Tensor) -> Any:
    return module(**x | more) if isinstance(x, dict) else module(x, **more)


def shifted(y: Tensor, by: int) -> Tensor:
    """[rows, positions] Each position has the label of the one `by` places after it."""
    return nn.functional.pad(y, (-by, by), value=IGNORED)


def scored_labels(y: Tensor, labels: Labels | None) -> Tensor:
    """The labels that the outputs predict, position by position."""
    return shifted(y, by=1) if labels == "shifted by the model" else y


def users_task(job: Job) -> Task | None:
    """The job's `model.loss`, if that is a task and not a function of outputs and targets."""
    given = find(job, "model.loss", job.model.loss) if job.model.loss else None
    if isinstance(given, type) and issubclass(given, Task):
        return given()
    return copy.deepcopy(given) if isinstance(given, Task) else None


def precision_for(job: Job, spec: ModelSpec) -> Precision:
    return Precision(bool(job.local.autocast), spec.has_other_frozen)


def task_for(job: Job, data_summary: DataSummary, spec: ModelSpec, device: torch.device) -> Task:
    precision = precision_for(job, spec)
    if task := users_task(job):
        return task if precision == Precision() else InPrecision(task, precision)
    loss = loss_for(job, data_summary, spec, device)
    if not spec.labels:
        return PlainTask(loss, precision)
    if job.model.loss:
        return LabelledTask(spec.labels, precision, users=loss)
    return LabelledTask(spec.labels, precision, by_row=loss if spec.has_usual_loss else None)
