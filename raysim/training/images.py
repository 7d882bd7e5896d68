"""Stacked layers over images.

Activations are [rows, clients × channels, height, width] in channels-last memory: the clients lie
side by side as the groups of one convolution.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysim.training.layer import Layer, Named, add_up


def side_by_side(x: Tensor) -> Tensor:
    """From [clients, rows, channels, height, width]."""
    return x.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)


class Conv(Layer):
    def __init__(self, module: nn.Conv2d, start: Named, size: int) -> None:
        self._module, self._start = module, start
        weight = start["weight"].repeat(size, 1, 1, 1)
        self._weight = weight.contiguous(memory_format=torch.channels_last)
        self._bias = start["bias"].repeat(size)

    def forward(self, x: Tensor) -> Tensor:
        module = self._module
        self._x, self._groups = x, x.shape[1] // module.in_channels
        filters = self._groups * module.out_channels
        weight, bias = self._weight[:filters], self._bias[:filters]
        return functional.conv2d(
            x, weight, bias, module.stride, module.padding, module.dilation, self._groups
        )

    def backward(self, descent: Tensor) -> Tensor:
        return self._gradients(descent, [True, False, False])[0]

    def step(self, descent: Tensor) -> None:
        _, weight, bias = self._gradients(descent, [False, True, True])
        self._weight[: len(weight)] += weight
        self._bias[: len(bias)] += bias

    def finish(self, weights: Tensor, totals: Named, squares: Tensor | None) -> None:
        for name, stacked in (("weight", self._weight), ("bias", self._bias)):
            updates = stacked.unflatten(0, (len(weights), -1)) - self._start[name]
            add_up(updates, weights, totals[name], squares)

    def _gradients(self, descent: Tensor, wanted: list[bool]) -> tuple[Tensor, Tensor, Tensor]:
        module, filters = self._module, descent.shape[1]
        geometry = (module.stride, module.padding, module.dilation, False, [0, 0], self._groups)
        gradients: tuple[Tensor, Tensor, Tensor] = torch.ops.aten.convolution_backward(
            descent, self._x, self._weight[:filters], [filters], *geometry, wanted
        )
        return gradients


class MaxPool(Layer):
    def __init__(self, module: nn.MaxPool2d) -> None:
        self._window = (module.kernel_size, module.stride, module.padding, module.dilation, False)

    def forward(self, x: Tensor) -> Tensor:
        self._x: Tensor = x
        pooled: tuple[Tensor, Tensor] = torch.ops.aten.max_pool2d_with_indices(x, *self._window)
        output, self._chosen = pooled
        return output

    def backward(self, descent: Tensor) -> Tensor:
        earlier: Tensor = torch.ops.aten.max_pool2d_with_indices_backward(
            descent, self._x, *self._window, self._chosen
        )
        return earlier


class Flatten(Layer):
    """To [clients, rows, features]: from images of `channels` each, or else from raw rows."""

    def __init__(self, channels: int | None) -> None:
        self._channels = channels

    def forward(self, x: Tensor) -> Tensor:
        if self._channels is None:
            return x.flatten(2)
        self._image = (self._channels, *x.shape[2:])
        return torch.unflatten(x, 1, (-1, self._channels)).transpose(0, 1).flatten(2).contiguous()

    def backward(self, descent: Tensor) -> Tensor:
        return side_by_side(descent.unflatten(2, self._image))
