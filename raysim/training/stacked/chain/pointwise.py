"""Stacked layers with no weights. All but `LogSoftmax` and `Reshape` work in any layout."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysim.training.stacked.chain.layer import Layer

_aten = torch.ops.aten


class ReLU(Layer):
    def forward(self, x: Tensor) -> Tensor:
        self._output = x.relu()
        return self._output

    def backward(self, descent: Tensor) -> Tensor:
        earlier: Tensor = _aten.threshold_backward(descent, self._output, 0)
        return earlier


class Activation(Layer):
    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def forward(self, x: Tensor) -> Tensor:
        module, self._x = self._module, x
        output: Tensor = module(x.clone() if getattr(module, "inplace", False) else x)
        self._output = output
        return output

    def backward(self, descent: Tensor) -> Tensor:
        match module := self._module:
            case nn.Tanh():
                earlier = _aten.tanh_backward(descent, self._output)
            case nn.Sigmoid():
                earlier = _aten.sigmoid_backward(descent, self._output)
            case nn.LeakyReLU():
                earlier = _aten.leaky_relu_backward(descent, self._x, module.negative_slope, False)
            case nn.GELU():
                earlier = _aten.gelu_backward(descent, self._x, approximate=module.approximate)
            case _:
                earlier = _aten.silu_backward(descent, self._x)
        return cast(Tensor, earlier)


class LogSoftmax(Layer):
    def forward(self, x: Tensor) -> Tensor:
        self._output = functional.log_softmax(x, -1)
        return self._output

    def backward(self, descent: Tensor) -> Tensor:
        return descent - self._output.exp() * descent.sum(-1, keepdim=True)


class Reshape(Layer):
    """Gives each row of [clients, rows, ...] another shape."""

    def __init__(self, before: tuple[int, ...], after: tuple[int, ...]) -> None:
        self._before, self._after = before, after

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], *self._after)

    def backward(self, descent: Tensor) -> Tensor:
        return descent.reshape(*descent.shape[:2], *self._before)
