"""What the two trainers have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from raysim.arrays import Ints
from raysim.training.batches import Batch, Group


@dataclass(frozen=True)
class Trained:
    total: Tensor  # [parameters]: Σ weight × update
    loss: Tensor  # [clients]: the mean over the rows trained on, each taken before its step
    norm: Tensor | None  # [clients]: of the update, if it was asked for


class Trainer(Protocol):
    """Holds no state between calls, so several threads can use it at once."""

    def group_size(self, steps: Ints, widths: Ints) -> int:
        """How many of these clients, from the first, are best trained together."""

    def train(
        self, model: Tensor, group: Group, batches: Iterable[Batch], weights: Tensor, measure: bool
    ) -> Trained: ...
