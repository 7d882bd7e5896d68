"""A host's rows on its device, and the global model's scores on them."""

import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from raysim.arrays import Floats, Ints, ranges
from raysim.data.shards import Part, Rows, Shards
from raysim.models.flat import assign
from raysim.models.losses import Loss
from raysim.training.batches import read_only, take

# Generated shards are made for this many clients at a time, and so no stack is wider.
CLIENTS_AT_ONCE = 1024
_ROWS_AT_ONCE = 1024


class Shelf:
    """Stored shards go to the device once. Generated ones are made when they are asked for."""

    def __init__(self, shards: Shards, clients: Ints, device: torch.device) -> None:
        self._shards, self.device = shards, device
        self._resident: dict[Part, tuple[Tensor, Tensor]] = {}
        if shards.nbytes:
            parts: tuple[Part, ...] = ("train", "test")
            self._resident = {part: self.fetch(part, clients[:1])[1:] for part in parts}

    def fetch(self, part: Part, clients: Ints) -> tuple[Rows, Tensor, Tensor]:
        rows = self._shards.rows(part, clients)
        if part in self._resident:
            return rows, *self._resident[part]
        return rows, read_only(rows.x, self.device), read_only(rows.y, self.device)


class Scorer:
    def __init__(self, module: nn.Module, loss: Loss, shelf: Shelf) -> None:
        self._module, self._loss, self._shelf = module.eval(), loss, shelf
        self._in_use = threading.Lock()

    def means(self, model: Tensor, part: Part, clients: Ints) -> Floats:
        """[2, clients] The mean loss, and the accuracy or else NaN. Each client must have rows."""
        means = np.full((2, len(clients)), np.nan)
        for first in range(0, len(clients), CLIENTS_AT_ONCE):
            some = slice(first, first + CLIENTS_AT_ONCE)
            rows, x, y = self._shelf.fetch(part, clients[some])
            parts = [
                torch.stack([losses, _correct(outputs, labels).to(losses.dtype)])
                for outputs, losses, labels in self._score(model, rows, x, y)
            ]
            owner = np.repeat(np.arange(len(rows.counts)), rows.counts)
            for mean, values in zip(means, torch.cat(parts, dim=1).cpu().numpy(), strict=True):
                mean[some] = np.bincount(owner, values) / rows.counts
        return means

    def of_rows(self, model: Tensor, client: int) -> tuple[Tensor, Tensor]:
        """The outputs and the loss for each of a client's training rows."""
        rows, x, y = self._shelf.fetch("train", np.array([client]))
        outputs, losses, _ = zip(*self._score(model, rows, x, y), strict=True)
        return torch.cat(outputs), torch.cat(losses)

    def _score(
        self, model: Tensor, rows: Rows, x: Tensor, y: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        index = torch.from_numpy(ranges(rows.starts, rows.counts)).to(x.device)
        with self._in_use, torch.no_grad():
            assign(self._module, model)
            for at in index.split(_ROWS_AT_ONCE):
                outputs, labels = self._module(take(x, at)), take(y, at)
                yield outputs, self._loss.of_rows(outputs, labels), labels


def _correct(outputs: Tensor, y: Tensor) -> Tensor:
    if y.is_floating_point():
        return torch.full((len(y),), torch.nan, device=y.device)
    return outputs.argmax(-1) == y
