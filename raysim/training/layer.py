"""The shape of a stacked layer."""

from torch import Tensor

Named = dict[str, Tensor]


class Layer:
    """One layer of every client in a group, for one round.

    Clients with fewer steps come last and leave early, so a tensor may cover only the first few.
    `descent` is −lr × the gradient of each client's mean loss with respect to the layer's output.
    """

    def forward(self, x: Tensor) -> Tensor:
        """The output. The layer keeps what it needs for `backward` and `step`."""
        raise NotImplementedError

    def backward(self, descent: Tensor) -> Tensor:
        """`descent` for the layer before. Called before `step`."""
        raise NotImplementedError

    def step(self, descent: Tensor) -> None:
        """Move each client's parameters, if the layer has any."""

    def finish(self, weights: Tensor, totals: Named, squares: Tensor | None) -> None:
        """Write Σ weight × update into `totals`; add each update's squared norm to `squares`."""


def add_up(updates: Tensor, weights: Tensor, total: Tensor, squares: Tensor | None) -> None:
    """`finish` for one parameter, from its updates as [clients, *total.shape]."""
    flat = updates.reshape(len(weights), -1)
    total.copy_((weights @ flat).view(total.shape))
    if squares is not None:
        squares += flat.square().sum(1)
