"""Layers over channels, with the clients side by side as further channels.

In memory that is [rows, *positions, clients, channels], which torch's fast kernels want and which
vmap's own rules do not keep.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from raysim.training.stacked.mapped.axis import Axis

POOLS = (functional.max_pool2d, functional.avg_pool2d, functional.adaptive_avg_pool2d)


def conv2d(
    axis: Axis,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if input.ndim != 4 or axis.is_shared(weight):
        return None
    filters = axis.shown(weight).flatten(0, 1).contiguous(memory_format=torch.channels_last)
    x, geometry = _beside(axis.shown(input)), (stride, padding, dilation, groups * axis.size)
    return _apart(axis, functional.conv2d(x, filters, _joined(axis, bias), *geometry))


def pool(
    pooling: Callable[..., Tensor], axis: Axis, input: Tensor, *args: Any, **kwargs: Any
) -> Tensor | None:
    if input.ndim != 4 or not _is_beside(x := axis.shown(input)):
        return None
    return _apart(axis, pooling(_beside(x), *args, **kwargs))


def group_norm(
    axis: Axis,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    if input.ndim != 4 or not _is_beside(x := axis.shown(input)):
        return None
    affine = _joined(axis, weight), _joined(axis, bias)
    return _apart(axis, functional.group_norm(_beside(x), num_groups * axis.size, *affine, eps))


def batch_norm(
    axis: Axis,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor | None:
    if any(each is not None and id(each) not in axis.own for each in (running_mean, running_var)):
        return None
    joined: list[Any] = [_joined(axis, each) for each in (running_mean, running_var, weight, bias)]
    return _apart(axis, functional.batch_norm(_beside(axis.shown(input)), *joined, *args, **kwargs))


def _is_beside(x: Tensor) -> bool:
    return x.stride(2) == 1 and x.stride(0) == x.shape[2]


def _beside(x: Tensor) -> Tensor:
    """[rows, clients × channels, ...] from [clients, rows, channels, ...]."""
    if x.ndim != 5:
        return x.transpose(0, 1).flatten(1, 2)
    return x.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)


def _apart(axis: Axis, x: Tensor) -> Tensor:
    return torch.unflatten(x, 1, (axis.size, -1)).transpose(0, 1)


def _joined(axis: Axis, vector: Tensor | None) -> Tensor | None:
    """[clients × channels] A view of the clients' buffers, so that they can be written."""
    return None if vector is None else axis.shown(vector).reshape(-1)
