"""What a plain module's outputs mean, guessed from their shape and the autograd graph."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.models.losses import classes_last
from raysim.models.outputs import main_output
from raysim.models.spec import ModelSpec, Output
from raysim.models.task import PlainTask, Task
from raysim.util.errors import InputError

# Operations after which a probability is still one.
_KEEP_A_PROBABILITY = (
    "View",
    "Unsafe",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Select",
    "Slice",
    "Clamp",
    "Mean",
    "Clone",
    "ToCopy",
)


def classes_come_second(output: Tensor, y: Tensor) -> bool:
    """Where both could be meant, an image's classes come second, and a sequence's last."""
    if y.ndim == 1 or output.ndim != y.ndim + 1 or output.shape[2:] != y.shape[1:]:
        return False
    return y.ndim > 2 or output.shape[:-1] != y.shape


def with_output_kind(
    job: Job,
    data_summary: DataSummary,
    spec: ModelSpec,
    module: nn.Module,
    x: Any,
    output: Tensor,
    y: Tensor,
) -> ModelSpec:
    each, is_ours = list(output.shape[1:]), not (job.model.loss or spec.labels)
    if data_summary.task != "classification":
        if math.prod(each) != data_summary.outputs and is_ours:
            raise InputError(
                f"model: returns {each} for a row, and a row has {data_summary.outputs} to "
                "predict. If those are classes, give them as integers."
            )
        return spec
    if data_summary.outputs == 2 and output.numel() == y.numel():
        return replace(spec, output=_one_number(output), is_multi_label=y.ndim > 1)
    scores = classes_last(output, spec.classes_second)
    fits = scores.shape[:-1] == y.shape
    if scores.shape[-1] < data_summary.outputs if fits else is_ours:
        raise InputError(
            f"model: returns {each} for a row, and the labels need a score for each of "
            f"{data_summary.outputs:,} classes: {[*y.shape[1:], data_summary.outputs]}."
        )
    if isinstance(x, Tensor) and not spec.labels:
        _check_classes_come_last(
            lambda rows: main_output(module(rows), spec.output_key), x, output, y
        )
    return spec


def as_multi_label(spec: ModelSpec, task: Task, output: Any, y: Tensor) -> ModelSpec:
    """For float targets of 0 and 1. Whether an output of 1 is enough depends on the loss."""
    main = main_output(output, spec.output_key)
    kind = _one_number(main)
    if kind == "logit" and isinstance(task, PlainTask):
        # The predictions are changed in place, as the loss may want the other outputs too.
        main.data = torch.ones_like(main)
        loss = task.loss.of_rows(output, torch.ones_like(y)).sum()
        if not torch.autograd.grad(loss, main)[0].any():
            kind = "probability"
    return replace(spec, output=kind, is_multi_label=True)


def _one_number(output: Tensor) -> Output:
    last = output.grad_fn
    while last and last.name().startswith(_KEEP_A_PROBABILITY):
        last = last.next_functions[0][0]
    return "probability" if last and last.name().startswith(("Sigmoid", "Softmax")) else "logit"


def _check_classes_come_last(
    forward: Callable[[Tensor], Tensor], x: Tensor, output: Tensor, y: Tensor
) -> None:
    """With as many classes as positions, only a shorter row can tell the two axes apart."""
    if y.ndim == 2 and output.shape[1:] == (y.shape[1], y.shape[1]):
        with contextlib.suppress(Exception):
            if forward(x[:, 1:]).shape[2] == y.shape[1]:
                return
        raise InputError(
            f"model: returns {list(output.shape[1:])} for a row, so its classes cannot be told "
            "from its positions. Give the model one extra, unused class, so that the two sizes "
            "differ."
        )
