"""The loss of each kind of task, row by row."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from raysim.data.records.form import IGNORED
from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.models.functions import Function
from raysim.models.outputs import main_output
from raysim.models.spec import ModelSpec, OutputKey


class Loss(Protocol):
    def of_rows(self, output: Any, y: Tensor) -> Tensor:
        """[rows] From what the model returned."""

    def with_gradient(self, output: Tensor, y: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """[clients, rows] losses, and a new tensor of their gradients with respect to `output`."""


def classes_last(output: Tensor, classes_second: bool) -> Tensor:
    """With a label for each position, torch puts the classes second, and most models last."""
    return output.movedim(1, -1) if classes_second else output


def row_means(values: Tensor, y: Tensor) -> Tensor:
    """[rows] From a value for each label."""
    if y.ndim == 1:
        return values
    counted = (y != IGNORED).flatten(1)
    return (values.flatten(1) * counted).sum(1) / counted.sum(1).clamp(min=1)


@dataclass(frozen=True)
class CrossEntropy:
    key: OutputKey | None = None
    classes_second: bool = False

    def of_rows(self, output: Any, y: Tensor) -> Tensor:
        scores = classes_last(main_output(output, self.key), self.classes_second)
        label = y if y.ndim == 1 else y.clamp(min=0)
        return row_means(-scores.log_softmax(-1).gather(-1, label.unsqueeze(-1)).squeeze(-1), y)

    def with_gradient(self, output: Tensor, y: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        log_chances, label = output.log_softmax(-1), y[..., None]
        picked = log_chances.gather(-1, label)
        gradient = log_chances.exp_().scatter_add_(-1, label, torch.full_like(picked, -1))
        return -picked[..., 0], gradient


@dataclass(frozen=True)
class Logistic:
    """Cross-entropy for a model with one output for each label of 0 or 1."""

    is_probability: bool
    key: OutputKey | None = None

    def of_rows(self, output: Any, y: Tensor) -> Tensor:
        return row_means(self._of_labels(main_output(output, self.key).reshape(y.shape), y), y)

    def with_gradient(self, output: Tensor, y: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        y = y.reshape(*real.shape, -1)
        one, counted = output.reshape(y.shape), (y != IGNORED).to(output.dtype)
        share = counted / counted.sum(-1, keepdim=True).clamp(min=1)
        if self.is_probability:
            gradient = (one - y) / (one * (1 - one)).clamp(min=1e-12)
        else:
            gradient = one.sigmoid() - y
        return (self._of_labels(one, y) * share).sum(-1), (gradient * share).reshape(output.shape)

    def _of_labels(self, one: Tensor, y: Tensor) -> Tensor:
        y = y.clamp(min=0)
        if self.is_probability:
            return functional.binary_cross_entropy(one, y.to(one.dtype), reduction="none")
        return functional.softplus(one) - one * y


@dataclass(frozen=True)
class SquaredError:
    """`curvature` × |output − y|² / 2"""

    curvature: float
    key: OutputKey | None = None

    def of_rows(self, output: Any, y: Tensor) -> Tensor:
        errors = main_output(output, self.key).reshape(y.shape) - y
        return errors.square().sum(-1) * (self.curvature / 2)

    def with_gradient(self, output: Tensor, y: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        return self.of_rows(output, y), (output - y.reshape(output.shape)) * self.curvature


@dataclass(frozen=True)
class OwnLoss:
    """It sees one client's rows at a time. One value for them all stands for each."""

    function: Function

    def of_rows(self, output: Any, y: Tensor) -> Tensor:
        return self.function(output, y).expand(len(y))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def with_gradient(self, output: Tensor, y: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        output, y, width = output.clone().requires_grad_(), y.clone(), real.shape[1]
        sizes = real.sum(1).long().tolist()
        losses = torch.stack(
            [
                functional.pad(self.of_rows(own[:size], labels[:size]), (0, width - size))
                for own, labels, size in zip(output.unbind(), y, sizes, strict=True)
            ]
        )
        return losses.detach(), torch.autograd.grad(losses.sum(), output)[0].clone()


def loss_for(
    job: Job, data_summary: DataSummary, model_spec: ModelSpec, device: torch.device
) -> Loss:
    key = model_spec.output_key
    if job.model.loss:
        form = model_spec.target_formats["model.loss"]
        return OwnLoss(Function.of(job, "model.loss", job.model.loss, form, device, key))
    if data_summary.task != "classification":
        curvature = 1.0 if data_summary.task == "quadratic" else 2 / data_summary.outputs
        return SquaredError(curvature, key)
    if model_spec.output == "scores":
        return CrossEntropy(key, model_spec.classes_second)
    return Logistic(model_spec.output == "probability", key)
