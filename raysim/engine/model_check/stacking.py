"""Which kind of stack gives a model's true gradients, or else why it is looped."""

import contextlib
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from raysim.engine.model_check.mapping import mapped
from raysim.engine.model_check.trial import Trial
from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import next_draws, seeded
from raysim.models.copying import copied
from raysim.models.flat import averaged
from raysim.models.frozen import sharing_frozen
from raysim.models.lone_values import allow_lone_values
from raysim.models.spec import Mapped, ModelSpec
from raysim.models.task import PlainTask, Task
from raysim.rules.compose import rules_for
from raysim.rules.rule import having
from raysim.training.stacked.chain.trainer import ChainTrainer
from raysim.training.trainer import Unstackable
from raysim.util.errors import InputError

MOST_WEIGHTS = 4_000_000  # With more, a client's own arithmetic outweighs all that a stack saves.


def with_trainer(
    job: Job,
    spec: ModelSpec,
    module: nn.Module,
    task: Task,
    x: Any,
    y: Tensor,
    is_uneven: bool,
    unreached: list[str],
) -> ModelSpec:
    """`unreached` are the parameters that get no gradient."""
    if job.local.trainer == "loop":
        return replace(spec, looped_because="the job asks for that")
    if penalising := having(rules_for(job), "loss_term"):
        return replace(spec, looped_because=f"{penalising[0]} adds a term to the loss")
    if job.local.autocast:
        return replace(spec, looped_because="it runs under autocast")
    if job.model.always_stacks:
        return spec
    try:
        if is_uneven:
            raise Unstackable("its rows differ in length")
        if spec.has_other_frozen:
            raise Unstackable("its frozen weights have another type than the rest")
        if unreached and having(rules_for(job), "gradient"):
            raise Unstackable("the optimiser must skip the weights that get no gradient")
        return replace(spec, mapped=_stacked(job, module, task, x, y, frozenset(unreached)))
    except Exception as error:
        reason = str(error) if isinstance(error, Unstackable) else _reason(error)
        if job.local.trainer == "stacked":
            raise InputError(
                f'local.trainer: the model cannot be stacked, because {reason}. Use "auto".'
            ) from None
        return replace(spec, looped_because=reason)


def _stacked(
    job: Job, module: nn.Module, task: Task, x: Any, y: Tensor, unreached: frozenset[str]
) -> Mapped | None:
    """`None` if it is a plain chain."""
    _check_has_no_hooks(module)
    chain = None
    if isinstance(task, PlainTask) and isinstance(x, Tensor) and x.is_floating_point():
        with contextlib.suppress(Exception):
            chain = ChainTrainer(sharing_frozen(module), task.loss, tuple(x.shape[1:]))
    weights = sum(each.numel() for each in module.parameters())
    if not chain and weights > MOST_WEIGHTS and job.local.trainer != "stacked":
        raise Unstackable("it is too large to gain from stacking")
    draws = _draws_from_torch(copied(module), task, x, y)
    if chain and not draws:
        with contextlib.suppress(Exception):
            Trial(module, task, x, y).check(chain)
            return None
    return mapped(module, task, x, y, unreached)


def _reason(error: Exception) -> str:
    words = str(error)
    if any(each in words for each in ("data-dependent", ".item()", "dynamic shape", "storage")):
        return "its forward reads the values of tensors, as item() or an if on one does"
    if "random operation" in words:
        return "it draws random numbers in a way that has no stacked form"
    return "stacking failed in a trial on a few rows"


def _check_has_no_hooks(module: nn.Module) -> None:
    if any(each._backward_hooks for each in module.parameters()):
        raise Unstackable("some of its weights have hooks")
    for layer in module.modules():
        if isinstance(layer, torch.jit.ScriptModule):
            raise Unstackable("it is scripted or traced")
        hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_pre_hooks)
        if layer._backward_hooks or any(hooks):
            raise Unstackable(f"its {type(layer).__name__} has hooks")


def _draws_from_torch(module: nn.Module, task: Task, x: Any, y: Tensor) -> bool:
    """A stack does not call `forward` for each client, so it may keep and draw nothing else."""
    allow_lone_values(module.train())
    sent = averaged(module).keys()

    def remembered() -> list[object]:
        layers = [{**vars(each), "_buffers": 0, "_parameters": 0} for each in module.modules()]
        kept = [each for name, each in module.named_buffers() if name not in sent]
        return [
            repr(layers),
            *((id(each), each._version) for each in (*kept, *module.parameters())),
        ]

    before = remembered()
    with seeded(0):
        *untouched, of_torch = next_draws()
    with seeded(0):
        task(module, x, y)
        *others, drawn = next_draws()
    if others != untouched:
        raise Unstackable("it draws random numbers from Python or NumPy")
    if remembered() != before:
        raise Unstackable("its forward changes its attributes")
    return drawn != of_torch
