"""Try a model on a few real rows before a run: does it fit the data, and can it be stacked?"""

import contextlib
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.data.shards import DataSummary, Rows, called
from raysim.engine.model_check.target_formats import target_formats
from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import next_draws, seeded
from raysim.job.user_code.tracebacks import described
from raysim.models.builtin import build
from raysim.models.cost import flops_of
from raysim.models.flat import (
    Layout,
    averaged,
    flatten,
    flatten_buffers,
    shared_parameters,
    trainable,
)
from raysim.models.losses import Loss, classes_last, loss_for
from raysim.models.own import copied, main_output
from raysim.models.saved import as_safetensors, read_weights
from raysim.models.spec import ModelSpec, Output
from raysim.training.batches import Batch, take
from raysim.training.loop import LoopTrainer
from raysim.training.stacked.chain import Unstackable
from raysim.training.stacked.trainer import StackedTrainer
from raysim.util.errors import InputError

_ROWS = 5
_KEEP_A_CHANCE = (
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
_CPU = torch.device("cpu")


def check_model(job: Job, data_summary: DataSummary, example: Rows) -> ModelSpec:
    """`example` holds some of the first client's training rows."""
    module = build(job, data_summary)
    index = torch.from_numpy(example.starts[0] + np.arange(_ROWS) % example.counts[0])
    floats = next(iter(trainable(module).values())).dtype
    x, y = (torch.from_numpy(np.array(each[index.numpy()])) for each in (example.x, example.y))
    y = y.to(floats) if y.is_floating_point() else y
    tokens = bool(data_summary.tokens) and (job.model.is_users or job.model.kind == "lstm")
    try:
        with seeded(job.seed), warnings.catch_warnings(action="ignore"):
            x, output = _first_pass(module, x, [torch.int64] * tokens + [floats])
            _check_what_is_sent(job, module)
            if job.model.weights:
                read_weights(Path(job.model.weights), module)
            kind = _kind_of(job, data_summary, main_output(output), y)
            _check_classes_come_last(module, x, main_output(output), y)
            keeps_weights = job.model.weights or job.model.is_users
            model_spec = ModelSpec(
                weights=as_safetensors(module) if keeps_weights else None,
                size=sum(each.nbytes for each in (*module.parameters(), *module.buffers())),
                flops=flops_of(job, module, x),
                takes_tokens=x.dtype == torch.int64,
                output=kind,
                ranks_two=y.ndim == 1 and main_output(output)[0].numel() <= 2,
                forms=target_formats(job, data_summary, kind, output, y),
            )
            loss = loss_for(job, data_summary, model_spec, _CPU)
            notes, reason = _notes(job, kind, loss, output, y), _why_looped(job, module, loss, x, y)
            return replace(model_spec, notes=notes, looped_because=reason)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"model: fails on {_ROWS} rows of {called(data_summary, 0)}, each of shape "
            f"{list(data_summary.shape)}: {described(error)}"
        ) from None


def _first_pass(module: nn.Module, x: Tensor, kinds: list[torch.dtype]) -> tuple[Tensor, Any]:
    """The rows as the first of these types that it takes, and its output. Lazy layers fill in."""
    errors = []
    for kind in kinds:
        rows = take(x, torch.arange(len(x)), kind)
        try:
            return rows, module.eval()(rows)
        except Exception as error:
            errors.append(error)
    has_embedding = any(isinstance(each, nn.Embedding) for each in module.modules())
    raise errors[0 if has_embedding else -1]


def _check_what_is_sent(job: Job, module: nn.Module) -> None:
    shared_parameters(module, job.algorithm.layers)
    if job.privacy and (buffers := averaged(module)):
        fix = (
            'Set model.norm = "group".'
            if job.model.norm
            else "Use GroupNorm in place of BatchNorm, and persistent=False for a constant."
        )
        raise InputError(
            f"model: cannot go with privacy: its buffers, such as {next(iter(buffers))}, would be "
            f"sent unclipped. {fix}"
        )


def _kind_of(job: Job, data_summary: DataSummary, output: Tensor, y: Tensor) -> Output:
    each = list(output.shape[1:])
    if len(output) != len(y):
        raise InputError(f"model: returns {list(output.shape)} for {len(y)} rows. Rows come first.")
    if data_summary.task != "classification":
        if math.prod(each) != data_summary.outputs and not job.model.loss:
            raise InputError(
                f"model: returns {each} for a row, and a row has {data_summary.outputs} to "
                "predict. If those are classes, give them as integers."
            )
        return "scores"
    if data_summary.outputs == 2 and y.ndim == 1 and math.prod(each) == 1:
        last = output.grad_fn
        while last and last.name().startswith(_KEEP_A_CHANCE):
            last = last.next_functions[0][0]
        return "probability" if last and last.name().startswith(("Sigmoid", "Softmax")) else "logit"
    scores = classes_last(output, y) if output.ndim > 1 else output
    fits = scores.shape[:-1] == y.shape
    if scores.shape[-1] < data_summary.outputs if fits else not job.model.loss:
        raise InputError(
            f"model: returns {each} for a row, and the labels need a score for each of "
            f"{data_summary.outputs:,} classes: {[*y.shape[1:], data_summary.outputs]}."
        )
    return "scores"


def _check_classes_come_last(module: nn.Module, x: Tensor, output: Tensor, y: Tensor) -> None:
    """With as many classes as positions, only a shorter row can tell the two axes apart."""
    if y.ndim == 2 and output.shape[1:] == (y.shape[1], y.shape[1]):
        with contextlib.suppress(Exception):
            if main_output(module(x[:, 1:])).shape[2] == y.shape[1]:
                return
        raise InputError(
            f"model: returns {list(output.shape[1:])} for a row, so its classes cannot be told "
            "from its positions. Have it score one more class than there is."
        )


def _notes(job: Job, kind: Output, loss: Loss, output: Any, y: Tensor) -> tuple[str, ...]:
    notes = [f"The model's one output is read as the {kind} of class 1."] * (kind != "scores")
    if (
        job.model.loss
        and isinstance(output, Tensor)
        and loss.of_rows(output.detach(), y).requires_grad
    ):
        notes.append(
            "The loss uses weights that are not the client's model's, so they do not train. For a "
            "penalty on the model's own, have it return that too, or use local.weight_decay."
        )
    return tuple(notes)


def _why_looped(job: Job, module: nn.Module, loss: Loss, x: Tensor, y: Tensor) -> str | None:
    ones = torch.ones(1, len(x), dtype=flatten(module).dtype)
    batch, start = (
        Batch(x[None], y[None], ones, ones / len(x), np.array([len(x)])),
        flatten(module)[None],
    )
    buffers = Layout(module).buffers(flatten_buffers(averaged(module)))
    expected, _ = LoopTrainer(module, loss).at(start.clone(), buffers)(batch)
    if job.local.trainer == "loop":
        return "the job asks for that"
    try:
        if x.dtype == torch.int64:
            raise Unstackable("its rows are tokens")
        stacked = StackedTrainer(copied(module), loss, tuple(x.shape[1:]))
        _check_is_a_function(copied(module), x)
        gradient, _ = stacked.at(start.clone(), {})(batch)
        if not (gradient - expected).norm() <= 1e-3 * expected.norm():
            raise Unstackable("a stack gave another gradient on a few rows")
    except Exception as error:
        reason = str(error) if isinstance(error, Unstackable) else "a stack failed on a few rows"
        if job.local.trainer == "stacked" and not job.model.always_stacks:
            raise InputError(
                f'local.trainer: the model cannot be stacked, because {reason}. Use "auto".'
            ) from None
        return None if job.model.always_stacks else reason
    return None


def _check_is_a_function(module: nn.Module, x: Tensor) -> None:
    """A stack never calls `forward`, so what that remembers or draws would be lost."""

    def attributes() -> list[str]:
        return [repr(vars(layer)) for layer in module.train().modules()]

    before = attributes()
    with seeded(0):
        untouched = next_draws()
    with seeded(0):
        module(x)
        if next_draws() != untouched:
            raise Unstackable("it draws random numbers, as dropout does")
    if attributes() != before:
        raise Unstackable("its forward changes its attributes")
