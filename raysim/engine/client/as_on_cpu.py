"""A user's code is tried on the CPU. Under this mode, what passed there also runs on a GPU."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_TO_NUMPY = (Tensor.numpy, Tensor.__array__)
# To these, a copy of a tensor is not that tensor.
_AUTOGRAD = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
_IN_PLACE = re.compile(r".*[^_]_|__(setitem|i[a-z]+)__")


class AsOnCpu(TorchFunctionMode):
    """NumPy is given copies, CPU tensors are brought over, and a NaN spoils only its own client."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _TO_NUMPY or (
            func is functional.binary_cross_entropy and not _are_probabilities(*args[:2])
        ):
            # There the loss raises. On a GPU it would assert, and fail every later call too.
            return _on(torch.device("cpu"), func, args, kwargs)
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            # Torch compares devices before it computes, so nothing has been written yet.
            devices = {each.device for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)}
            if len(devices) < 2 or func in _AUTOGRAD:
                raise
        written = args[0] if _IN_PLACE.fullmatch(func.__name__) else kwargs.get("out")
        gpu = next(device for device in devices if device.type != "cpu")
        return _on(written.device if isinstance(written, Tensor) else gpu, func, args, kwargs)


def _are_probabilities(*tensors: Tensor) -> bool:
    return all(bool(((each >= 0) & (each <= 1)).all()) for each in tensors)


def _on(device: torch.device, func: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(Tensor, lambda each: each.to(device), (args, kwargs))
    return func(*args, **kwargs)
