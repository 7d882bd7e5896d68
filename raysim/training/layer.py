"""The shape of a stacked layer."""

from torch import Tensor

Named = dict[str, Tensor]


class Layer:
    """One layer of every client in a group, for one round.

    Clients with fewer steps come last and leave early, so a tensor may cover only the first few.
    `descent` is a multiple of the gradient of each client's mean loss with respect to the layer's
    output. Its parameters are read from `own` and moved in `into`, both [clients, ...] by name. For
    plain SGD the two are the same and the multiple is −lr; otherwise `into` gathers the gradient.
    """

    def forward(self, x: Tensor) -> Tensor:
        """The output. The layer keeps what it needs for `backward` and `step`."""
        raise NotImplementedError

    def backward(self, descent: Tensor) -> Tensor:
        """`descent` for the layer before. Called before `step`."""
        raise NotImplementedError

    def step(self, descent: Tensor) -> None:
        """Add each client's descent on the layer's parameters, if it has any, to `into`."""

    def finish(self, start: Named, weights: Tensor, totals: Named, squares: Tensor | None) -> None:
        """Write Σ weight × update into `totals`; add each update's squared norm to `squares`."""


class Learning(Layer):
    """A layer with parameters."""

    def __init__(self, own: Named, into: Named) -> None:
        self.own, self.into = own, into

    def finish(self, start: Named, weights: Tensor, totals: Named, squares: Tensor | None) -> None:
        for name, stacked in self.own.items():
            add_up(stacked.sub_(start[name]), weights, totals[name], squares)


def add_up(updates: Tensor, weights: Tensor, total: Tensor, squares: Tensor | None) -> None:
    """`finish` for one parameter, from its updates as [clients, *total.shape]."""
    flat = updates.reshape(len(weights), -1)
    total.copy_((weights @ flat).view(total.shape))
    if squares is not None:
        squares += flat.square().sum(1)
