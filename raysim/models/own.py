"""A user's module."""

import torch
from torch import nn

from raysim.job.schema.job import Job
from raysim.job.user_code.plugins import find
from raysim.job.user_code.tracebacks import described
from raysim.models.copying import copied
from raysim.models.flat import trainable
from raysim.models.frozen import emptied
from raysim.util.errors import InputError


def make_module(job: Job) -> nn.Module:
    assert job.model.kind
    maker = find(job, "model.kind", job.model.kind)
    is_made = isinstance(maker, nn.Module)
    if is_made and any(each._backward_hooks for each in maker.parameters()):
        raise InputError(
            "model: torch cannot send the hooks on its weights to an actor. "
            "Pass a function that makes the model and registers them."
        )
    try:
        module = copied(maker) if is_made else maker(**job.model.args or {})
    except Exception as error:
        raise InputError(f"model.kind: the model cannot be made: {described(error)}") from None
    if not isinstance(module, nn.Module):
        raise InputError(f"model.kind: must return a torch.nn.Module, not {type(module).__name__}.")
    kinds = {each.dtype for each in module.parameters() if each.requires_grad}
    if not kinds or any(kind.is_complex for kind in kinds):
        raise InputError("model.kind: the model needs real parameters that are not all frozen.")
    return module


def for_training(module: nn.Module) -> nn.Module:
    """Updates are small differences, which half precision would round away. Frozen weights stay."""
    is_double = any(each.dtype == torch.float64 for each in trainable(module).values())
    with emptied(module.cpu()):
        return module.double() if is_double else module.float()
