"""Stacked layers over rows. Activations are [clients, rows, features]."""

from torch import Tensor

from raysim.training.stacked.chain.layer import Layer
from raysim.training.stacked.parameter import Parameter


class Linear(Layer):
    def __init__(self, weight: Parameter, bias: Parameter | None = None) -> None:
        self._weight, self._bias = weight, bias

    def forward(self, x: Tensor) -> Tensor:
        self._x, output = x, self._weight.forward(x)
        return output.add_(self._bias.values[:, None]) if self._bias else output

    def backward(self, descent: Tensor) -> Tensor:
        return self._weight.backward(descent)

    def step(self, descent: Tensor) -> None:
        self._weight.step_from(descent, self._x)
        if self._bias:
            self._bias.step(descent.sum(1))


class Constant(Layer):
    """The stacked form of `Point`."""

    def __init__(self, w: Parameter) -> None:
        self._w = w

    def forward(self, x: Tensor) -> Tensor:
        return self._w.values[:, None].expand(-1, x.shape[1], -1)

    def step(self, descent: Tensor) -> None:
        self._w.step(descent.sum(1))
