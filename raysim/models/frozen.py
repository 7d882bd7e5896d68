"""Weights that do not train. They travel as arrays, of which Ray keeps one copy on each node."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from raysim.models.copying import copied
from raysim.models.flat import read_only
from raysim.models.spec import Frozen


def frozen(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in module.named_parameters() if not each.requires_grad}


def names_of_frozen(module: nn.Module) -> set[str]:
    """With every name of a tied one."""
    named = module.named_parameters(remove_duplicate=False)
    return {name for name, each in named if not each.requires_grad}


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Frozen]:
    """They share the tensors' memory."""
    arrays = {}
    for name, each in tensors.items():
        content = each.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
        kind = str(each.dtype).removeprefix("torch.")
        arrays[name] = Frozen(content, kind, tuple(each.shape), zlib.crc32(content.data))
    return arrays


def attach(module: nn.Module, arrays: Mapping[str, Frozen]) -> None:
    """Have the module's frozen weights be these, in the same memory."""
    own = frozen(module)
    for name, each in arrays.items():
        content = read_only(each.content.copy() if each.is_written else each.content)
        own[name].data = content.view(getattr(torch, each.kind)).view(each.shape)


@contextlib.contextmanager
def emptied(module: nn.Module) -> Iterator[None]:
    """For so long, its frozen weights have no values, so nothing can copy or convert them."""
    kept = {each: each.data for each in frozen(module).values()}
    try:
        for each in kept:
            each.data = each.new_empty(0)
        yield
    finally:
        for each, values in kept.items():
            each.data = values


def without_frozen(module: nn.Module) -> nn.Module:
    """A copy that is small to send, and whole again after `attach`."""
    with emptied(module):
        return copied(module)


def sharing_frozen(module: nn.Module) -> nn.Module:
    """A copy, but for the frozen weights."""
    return copied(module, shared=frozen(module).values())
