"""Copies of a module."""

import copy
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raysim.job.user_code.pickling import is_script, reduced


def copied(module: nn.Module, shared: Iterable[Tensor] = ()) -> nn.Module:
    """A deep copy, in which the `shared` tensors are the original's own.

    `deepcopy` alone refuses tensors that a forward pass left and scripted functions, drops weights'
    hooks, and leaves a scripted module's weights attached to the original's.
    """
    memo: dict[int, Any] = {id(each): each for each in shared}
    with _Detaching():
        _prepare(module, memo)
        twin = copy.deepcopy(module, memo)
    for original, parameter in zip(module.parameters(), twin.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values() if parameter.requires_grad else ():
            parameter.register_hook(hook)
    return twin


def _prepare(value: Any, memo: dict[int, Any]) -> None:
    """Put into `memo` the copies that `deepcopy` cannot make."""
    if id(value) in memo:
        return
    if is_script(value):
        make, (archive, tensors) = reduced(value)
        memo[id(value)] = make(archive, {k: copy.deepcopy(v, memo) for k, v in tensors.items()})
    elif isinstance(value, nn.UninitializedBuffer):
        memo[id(value)] = nn.UninitializedBuffer()
    elif isinstance(value, nn.Module):
        attributes = (each for each in vars(value).values() if not isinstance(each, nn.Module))
        for part in (*value.children(), *value.buffers(recurse=False), *attributes):
            _prepare(part, memo)


class _Detaching(TorchFunctionMode):
    """Copies a computed tensor by its values, wherever the module keeps it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})
