"""What the two trainers have in common."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from raysim.rules.views import Forward, Vectors
from raysim.training.batches import Batch
from raysim.util.arrays import Ints

Term = Callable[[Forward], Tensor | float]  # what the rules add to a client's loss
# From a batch to the mean gradients [clients, parameters] and the rows' losses [clients, rows].
# Only the loop takes a term.
Differentiate = Callable[[Batch, Term | None], tuple[Tensor, Tensor]]


class Trainer(Protocol):
    """Holds no state between calls, so several threads can use it at once."""

    def group_size(self, steps: Ints, widths: Ints, copies: int) -> int:
        """How many of these clients, from the first, are best trained together.

        `copies` is how many model-sized vectors the rules need for each, or 0 for plain SGD.
        """

    def at(self, models: Tensor, buffers: Vectors) -> Differentiate:
        """Gradients at [clients, parameters] models, as they are at the time of each call.

        Each call moves `buffers` on. Only a stack of one has any.
        """


class LossTally:
    """Steps are added up a few at a time, since one costs as much as many."""

    def __init__(self, like: Tensor, clients: int) -> None:
        self._totals = like.new_zeros(3, clients)
        self._losses: list[Tensor] = []
        self._real: list[Tensor] = []

    def add(self, losses: Tensor, batch: Batch) -> None:
        if self._losses and (len(losses) != len(self._losses[0]) or len(self._losses) == 64):
            self._settle()
        self._losses.append(losses)
        self._real.append(batch.real)

    def means(self) -> Tensor:
        """[2, clients] The mean row loss before each step, and the mean of its square."""
        self._settle()
        return self._totals[:2] / self._totals[2]

    def _settle(self) -> None:
        real = torch.cat(self._real, 1)
        losses = torch.cat(self._losses, 1).mul_(real)
        self._totals[:, : len(real)].add_(torch.stack([losses, losses * losses, real]).sum(2))
        self._losses, self._real = [], []
