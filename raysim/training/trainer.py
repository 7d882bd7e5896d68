"""What the trainers have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from raysim.job.user_code.seeding import ClientDraws
from raysim.rules.views import Forward, Vectors
from raysim.training.batches import Batch, Group


class Unstackable(Exception):
    """A model has no stacked form. The message follows "looped, because"."""


@dataclass(frozen=True)
class Optimizer:
    """Torch's SGD, or with `betas` its Adam. Each gradient first gains pull × (y − x)."""

    lr: float
    pull: float = 0.0
    decay: float = 0.0
    momentum: float = 0.0
    betas: tuple[float, float] | None = None
    eps: float = 1e-8

    @property
    def multiple(self) -> float:
        """Of the gradient, that a stack's parameters are to be given."""
        return 1.0 if self.betas else -self.lr


class Gradients(NamedTuple):
    means: Tensor  # [clients, parameters]
    losses: Tensor  # [clients, rows]
    unreached: Tensor | None = None  # [parameters]: true where the loss gave no gradient, if any


Term = Callable[[Forward], Tensor | float]  # what the rules add to a client's loss
Differentiate = Callable[[Batch, Term | None], Gradients]  # Only the loop takes a term.


class Trainer(Protocol):
    """Holds no state between calls, so several threads can use it at once."""

    #: Whether it runs the module's own code, which may draw random numbers.
    calls_module: bool

    def group_size(self, waiting: Group, copies: int) -> int:
        """How many of these clients, from the first, are best trained together.

        `copies` is how many model-sized vectors the rules need for each, or 0 for plain SGD.
        """

    def for_clients(self, count: int) -> "Trainer":
        """The trainer for a group of this many."""

    def at(self, models: Tensor, buffers: Vectors, draws: ClientDraws) -> Differentiate:
        """Gradients at [clients, parameters] models, as they are at the time of each call.

        Each call moves the [clients, ...] `buffers` on, in place.
        """


class LossTally:
    """Steps are added up a few at a time, since one costs as much as many."""

    def __init__(self, like: Tensor, clients: int) -> None:
        self._totals = like.new_zeros(3, clients)
        self._losses: list[Tensor] = []
        self._real: list[Tensor] = []

    def add(self, losses: Tensor, batch: Batch) -> None:
        if self._losses and (losses.shape != self._losses[0].shape or len(self._losses) == 64):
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
