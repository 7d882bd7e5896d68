"""The interface of a stacked layer."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

Named = dict[str, Tensor]
_SMALL_PRODUCT = 1_000_000  # multiplications, up to which OpenBLAS has kernels that do not repack


@dataclass(frozen=True)
class Drift:
    """What rules add to each step of SGD: y moves by `pull` × (x − y) and by `rate` × offset."""

    pull: float = 0.0
    rate: float = 0.0
    offsets: Named | None = None  # [clients, ...] by name


class Layer:
    """One layer of every client in a group, for one round.

    Clients with fewer steps come last and leave early, so a tensor may cover only the first few.
    `descent` is a multiple of the gradient of each client's mean loss with respect to the layer's
    output. Its parameters are read from `own` and moved in `into`, both [clients, ...] by name. For
    SGD the two are the same and the multiple is −lr; otherwise `into` gathers the gradient.
    """

    def forward(self, x: Tensor) -> Tensor:
        """The output. The layer keeps what it needs for `backward` and `step`."""
        raise NotImplementedError

    def backward(self, descent: Tensor) -> Tensor:
        """`descent` for the layer before. Called before `step`."""
        raise NotImplementedError

    def step(self, descent: Tensor) -> None:
        """Add each client's descent on the layer's parameters, if it has any, to `into`."""

    def drift(self, clients: int) -> None:
        """Take the rules' part of a step. Called just before `step`."""

    def add_up(self, weights: Tensor, totals: Named, squares: Tensor | None) -> None:
        """Add Σ weight × update to `totals`, and each update's squared norm to `squares`."""

    def write_updates(self, updates: Named) -> None:
        """Write each client's update into [clients, ...] by name. Called in place of `add_up`."""


class Learning(Layer):
    """A layer whose clients each have their own parameters."""

    def __init__(self, own: Named, into: Named, start: Named, drift: Drift) -> None:
        self.own, self.into, self._start, self._drift = own, into, start, drift

    def drift(self, clients: int) -> None:
        drift = self._drift
        for name, stacked in self.own.items():
            if drift.pull:
                stacked[:clients].lerp_(self._start[name], drift.pull)
            if drift.offsets:
                stacked[:clients].add_(drift.offsets[name][:clients], alpha=drift.rate)

    def add_up(self, weights: Tensor, totals: Named, squares: Tensor | None) -> None:
        for name, stacked in self.own.items():
            flat = stacked.sub_(self._start[name]).reshape(len(weights), -1)
            totals[name].view(-1).addmv_(flat.t(), weights)
            if squares is not None:
                squares += flat.square().sum(1)

    def write_updates(self, updates: Named) -> None:
        for name, stacked in self.own.items():
            torch.sub(stacked, self._start[name], out=updates[name])


def row_products(first: Tensor, second: Tensor) -> Tensor:
    """[clients, m, n] from [clients, m, k] and [clients, n, k].

    For narrow ones on a CPU, NumPy's BLAS takes a third of the time of torch's.
    """
    _, rows, inner = first.shape
    if (
        first.is_cpu
        and 64 * 64 < rows * inner * second.shape[1] < _SMALL_PRODUCT
        and rows * second.shape[1] <= 1200
    ):
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.matmul(first.numpy(), second.numpy().swapaxes(1, 2)))
    return torch.bmm(first, second.mT)
