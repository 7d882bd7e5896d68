"""A host's rows, on its device."""

import torch
from torch import Tensor

from raysim.data.records.records import Records
from raysim.data.shards import Part, Rows, Shards
from raysim.models.flat import read_only
from raysim.models.spec import ModelSpec
from raysim.training.reader import Reader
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
        spec: ModelSpec | None = None,
        seed: int = 0,
    ) -> None:
        """The model takes its rows as `inputs`, and computes in `floats`."""
        self._shards, self.device, self.inputs, self.floats = shards, device, inputs, floats
        self._spec, self._seed = spec or ModelSpec(), seed
        self._resident: dict[Part, tuple[Tensor | Reader, Tensor]] = {}
        if shards.nbytes:
            parts: tuple[Part, ...] = ("train", "test")
            self._resident = {part: self.fetch(part, clients[:1])[1:] for part in parts}

    def fetch(self, part: Part, clients: Ints) -> tuple[Rows, Tensor | Reader, Tensor]:
        rows = self._shards.rows(part, clients)
        if part in self._resident:
            return rows, *self._resident[part]
        y = read_only(rows.y, self.device)
        if isinstance(rows.x, Records):
            return rows, Reader(rows.x, self._spec, self._seed, self.device, self.floats), y
        x = read_only(rows.x, self.device)
        return rows, x, y.to(self.floats) if y.is_floating_point() else y
