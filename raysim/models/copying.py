"""Copies of a module."""

import copy
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn


def copied(module: nn.Module, shared: Iterable[Tensor] = ()) -> nn.Module:
    """`deepcopy`, which refuses tensors that a forward pass left, and drops weights' hooks."""
    memo: dict[int, Any] = {id(each): each for each in shared}
    for layer in module.modules():
        for value in (*vars(layer).values(), *layer.buffers(recurse=False)):
            if isinstance(value, nn.UninitializedBuffer):
                memo[id(value)] = nn.UninitializedBuffer()
            elif isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    twin = copy.deepcopy(module, memo)
    for original, parameter in zip(module.parameters(), twin.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values() if parameter.requires_grad else ():
            parameter.register_hook(hook)
    return twin
