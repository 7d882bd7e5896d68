"""Stacked layers over images.

Activations are [rows, clients × channels, height, width] in channels-last memory: the clients lie
side by side as the groups of one convolution.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysim.training.stacked.chain.layer import Layer
from raysim.training.stacked.parameter import Parameter

_CHANNELS = 32


def side_by_side(x: Tensor) -> Tensor:
    """Images in the stacked layout, from [clients, rows, channels, height, width]."""
    return x.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)


@dataclass
class Split:
    """Into how many groups each client's rows are cut at this step. A stack's layers share it.

    On a CPU these layers vectorise over the channels, so a few clients with a few channels each
    would run at half the speed.
    """

    channels: int  # of the narrowest convolution's output
    ways: int = 1

    def choose(self, x: Tensor) -> None:
        clients, rows = x.shape[:2]
        most = _CHANNELS // (clients * self.channels) if x.is_cpu else 1
        self.ways = next((ways for ways in range(most, 1, -1) if rows % ways == 0), 1)


class Conv(Layer):
    def __init__(self, module: nn.Conv2d, split: Split, own: dict[str, Parameter]) -> None:
        self._module, self._split, self._own = module, split, own

    def forward(self, x: Tensor) -> Tensor:
        module, ways = self._module, self._split.ways
        self._x, self._groups = x, x.shape[1] // module.weight.shape[1]
        own = {
            name: (each.values.repeat_interleave(ways, 0) if ways > 1 else each.values).flatten(
                0, 1
            )
            for name, each in self._own.items()
        }
        self._weight = weight = own["weight"].contiguous(memory_format=torch.channels_last)
        return functional.conv2d(
            x, weight, own.get("bias"), module.stride, module.padding, module.dilation, self._groups
        )

    def backward(self, descent: Tensor) -> Tensor:
        return self._gradients(descent, [True, False, False])[0]

    def step(self, descent: Tensor) -> None:
        _, weight, bias = self._gradients(descent, [False, True, "bias" in self._own])
        ways, gradients = self._split.ways, {"weight": weight, "bias": bias}
        for name, parameter in self._own.items():
            by_group = torch.unflatten(gradients[name], 0, (self._groups // ways, ways, -1))
            parameter.step(by_group.sum(1) if ways > 1 else by_group[:, 0])

    def _gradients(self, descent: Tensor, wanted: list[bool]) -> tuple[Tensor, Tensor, Tensor]:
        module, filters = self._module, descent.shape[1]
        geometry = (module.stride, module.padding, module.dilation, False, [0, 0], self._groups)
        gradients: tuple[Tensor, Tensor, Tensor] = torch.ops.aten.convolution_backward(
            descent, self._x, self._weight, [filters], *geometry, wanted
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


def apart(x: Tensor, channels: int) -> Tensor:
    """Stacked images back as [clients, rows, channels, height, width]."""
    return torch.unflatten(x, 1, (-1, channels)).transpose(0, 1).contiguous()


class Turn(Layer):
    """A layer that turns images into the stacked layout, or out of it."""

    def __init__(self, channels: int, split: Split, into: bool) -> None:
        self._channels, self._split, self._into = channels, split, into

    def forward(self, x: Tensor) -> Tensor:
        if self._into:
            self._split.choose(x)
        return self._turned(x, self._into)

    def backward(self, descent: Tensor) -> Tensor:
        return self._turned(descent, not self._into)

    def _turned(self, x: Tensor, into: bool) -> Tensor:
        ways = self._split.ways
        if into:
            return side_by_side(x.reshape(len(x) * ways, -1, *x.shape[2:]))
        x = apart(x, self._channels)
        return x.view(len(x) // ways, -1, *x.shape[2:])
