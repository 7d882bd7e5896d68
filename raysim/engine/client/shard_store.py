"""A host's rows, on its device."""

import torch
from torch import Tensor

from raysim.data.shards import Part, Rows, Shards
from raysim.training.batches import read_only
from raysim.util.arrays import Ints

# Generated shards are made for this many clients at a time, and so no stack is wider.
CLIENTS_AT_ONCE = 1024


class ShardStore:
    """Stored shards go to the device once. Generated ones are made when they are asked for."""

    def __init__(
        self,
        shards: Shards,
        clients: Ints,
        device: torch.device,
        inputs: torch.dtype,
        floats: torch.dtype,
    ) -> None:
        """The model takes its rows as `inputs`, and computes in `floats`."""
        self._shards, self.device, self.inputs, self.floats = shards, device, inputs, floats
        self._resident: dict[Part, tuple[Tensor, Tensor]] = {}
        if shards.nbytes:
            parts: tuple[Part, ...] = ("train", "test")
            self._resident = {part: self.fetch(part, clients[:1])[1:] for part in parts}

    def fetch(self, part: Part, clients: Ints) -> tuple[Rows, Tensor, Tensor]:
        rows = self._shards.rows(part, clients)
        if part in self._resident:
            return rows, *self._resident[part]
        x, y = read_only(rows.x, self.device), read_only(rows.y, self.device)
        return rows, x, y.to(self.floats) if y.is_floating_point() else y
