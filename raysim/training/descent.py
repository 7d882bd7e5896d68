"""Local steps with the rules' hooks: a term in the loss, and changes to each gradient."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from raysim.job.schema.method import overrides
from raysim.job.user_code.seeding import ClientDraws
from raysim.rules.rule import Rule, having
from raysim.rules.views import Forward, Local, Vectors
from raysim.training.batches import Batch
from raysim.training.trainer import LossTally, Optimizer, Trainer


def descend(
    trainer: Trainer,
    local: Local,
    buffers: Vectors,
    draws: ClientDraws,
    batches: Iterator[Batch],
    rules: list[Rule],
) -> Tensor:
    """Move `local.model` through its steps. Returns the losses of `LossTally.means`."""
    scaled = local.model if local.scale is None else local.model * local.scale
    differentiate = trainer.at(scaled, buffers, draws)
    tally, penalising = LossTally(local.start, len(local.model)), having(rules, "loss_term")
    steering = [
        (rule, *shift_of(rule, local), overrides(rule, "gradient"))
        for rule in having(rules, "gradient_shift", "gradient")
    ]
    for step, batch in enumerate(batches, 1):
        at_work = local.at_step(step, len(batch.y))
        term = functools.partial(_term, penalising, at_work) if penalising else None
        gradient, losses, unreached = differentiate(batch, term)
        if local.scale is not None:
            gradient = gradient * local.scale[: len(gradient)]
        if unreached is not None:
            at_work = replace(at_work, unreached=unreached)
        for rule, pull, offset, has_gradient in steering:
            if pull:
                gradient.add_(at_work.model - local.start, alpha=pull)
            if offset is not None:
                gradient.add_(offset[: len(gradient)])
            if has_gradient:
                gradient = checked(rule.gradient(gradient, at_work), gradient, rule, "gradient")
        masked = gradient if at_work.mask is None else gradient * at_work.mask
        at_work.model.sub_(masked, alpha=local.lr)
        if local.scale is not None:
            torch.mul(local.model, local.scale, out=scaled)
        tally.add(losses, batch)
    return tally.means()


def optimizer_of(rules: list[Rule]) -> Optimizer | None:
    """What their `gradient` hooks come to, at a rate of 0; or `None` if one must see the steps."""
    if having(rules, "initial_model", "parameter_mask", "parameter_scale", "loss_term"):
        return None
    made = Optimizer(0.0)
    for rule in having(rules, "gradient_shift", "gradient"):
        keys = rule.as_optimizer() if overrides(rule, "gradient") else {}
        if keys is None or made.momentum or made.betas:  # Nothing may follow either of these.
            return None
        decay = made.decay + keys.get("weight_decay", 0.0)
        rest = {key: value for key, value in keys.items() if key != "weight_decay"}
        made = Optimizer(0.0, decay=decay, **rest)
    return made


def shift_of(rule: Rule, local: Local) -> tuple[float, Tensor | None]:
    """A rule's pull, and its offset as [clients, parameters]."""
    if not overrides(rule, "gradient_shift"):
        return 0.0, None
    pull, offset = rule.gradient_shift(local)
    if offset is not None:
        offset = offset.to(local.start).expand(len(local.clients), len(local.start)).contiguous()
    return float(pull), offset


def checked(made: object, like: Tensor, rule: Rule, hook: str) -> Tensor:
    if not isinstance(made, Tensor):
        raise TypeError(f"{rule}.{hook} must return a tensor of shape {list(like.shape)}")
    return made


def _term(rules: list[Rule], local: Local, forward: Forward) -> Tensor | float:
    total: Tensor | float = 0.0
    for rule in rules:
        term = rule.loss_term(forward, local)
        if not (isinstance(term, int | float) or (isinstance(term, Tensor) and term.numel() == 1)):
            raise TypeError(
                f"{rule}.loss_term must return one number, such as a mean over the rows"
            )
        total = total + term
    return total
