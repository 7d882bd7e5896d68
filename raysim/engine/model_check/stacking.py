"""Whether the stacked trainer gives a model's true gradients, or else why it is looped."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import next_draws, seeded
from raysim.models.copying import copied
from raysim.models.flat import (
    Layout,
    averaged,
    flatten,
    flatten_buffers,
)
from raysim.models.frozen import sharing_frozen
from raysim.models.task import LabelledTask, PlainTask, Task
from raysim.rules.compose import rules_for
from raysim.rules.rule import having
from raysim.training.batches import Batch
from raysim.training.loop import LoopTrainer
from raysim.training.reader import indexed
from raysim.training.stacked.chain import Unstackable
from raysim.training.stacked.trainer import StackedTrainer
from raysim.util.errors import InputError


def why_looped(
    job: Job, module: nn.Module, task: Task, x: Any, y: Tensor, is_uneven: bool
) -> str | None:
    ones = torch.ones(1, len(y), dtype=flatten(module).dtype)
    batch, start = (
        Batch(indexed(x, None), y[None], ones, ones / len(y), np.array([len(y)])),
        flatten(module)[None],
    )
    buffers = Layout(module).buffers(flatten_buffers(averaged(module)))
    expected, _ = LoopTrainer(module, task).at(start.clone(), buffers)(batch, None)
    if job.local.trainer == "loop":
        return "the job asks for that"
    if penalising := having(rules_for(job), "loss_term"):
        return f"{penalising[0]} adds a term to the loss"
    if job.local.autocast:
        return "it runs under autocast"
    try:
        if isinstance(x, dict):
            raise Unstackable("its rows are dictionaries")
        if is_uneven:
            raise Unstackable("its rows differ in length")
        if isinstance(task, LabelledTask):
            raise Unstackable("it returns its own loss")
        if not isinstance(task, PlainTask):
            raise Unstackable(f"{type(task).__name__} calls it in its own way")
        if x.dtype == torch.int64:
            raise Unstackable("its rows are tokens")
        stacked = StackedTrainer(sharing_frozen(module), task.loss, tuple(x.shape[1:]))
        _check_is_a_function(copied(module), x)
        gradient, _ = stacked.at(start.clone(), {})(batch, None)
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
