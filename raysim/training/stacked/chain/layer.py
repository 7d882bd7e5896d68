"""The interface of a stacked layer."""

from torch import Tensor


class Layer:
    """One layer of every client in a stack, for one round.

    Clients with fewer steps come last and leave early, so a tensor may cover only the first few.
    `descent` is a multiple of the gradient with respect to the layer's output.
    """

    def forward(self, x: Tensor) -> Tensor:
        """The output. The layer keeps what it needs for `backward` and `step`."""
        raise NotImplementedError

    def backward(self, descent: Tensor) -> Tensor:
        """`descent` for the layer before. Called before `step`."""
        raise NotImplementedError

    def step(self, descent: Tensor) -> None:
        """Give the layer's parameters, if it has any, their descents."""
