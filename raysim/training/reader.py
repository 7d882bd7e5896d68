"""Rows as tensors: taken from arrays on the device, or read from records."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysim.data.records.form import padded
from raysim.data.records.records import Records
from raysim.models.spec import ModelSpec
from raysim.util.arrays import Ints


@dataclass(frozen=True)
class Reader:
    """It stands where a tensor of all the rows would. The labels come from the records too."""

    records: Records
    spec: ModelSpec
    seed: int
    device: torch.device
    floats: torch.dtype

    def __getitem__(self, index: Ints) -> "Reader":
        return replace(self, records=self.records[index])

    def read(self, index: Ints, kind: torch.dtype, *keys: int) -> tuple[Any, Tensor]:
        """x and y. A lone input is a tensor of this `kind`; `keys` choose the random transforms."""
        rows = self.records.rows(index, self.seed, *keys)
        x, y = self.records.form.batch(rows)
        if self.spec.pad_token is not None and "input_ids" in x:
            is_real = padded([np.ones_like(row["input_ids"]) for row, _ in rows], 0)
            x["input_ids"][is_real == 0] = self.spec.pad_token
            x.setdefault("attention_mask", is_real)
        tensors = {name: self._tensor(each) for name, each in x.items()}
        if not self.spec.takes_names:
            return next(iter(tensors.values())).to(kind), self._tensor(y)
        return tensors, self._tensor(y)

    def _tensor(self, array: Any) -> Tensor:
        tensor = torch.from_numpy(array).to(self.device)
        return tensor.to(self.floats) if tensor.is_floating_point() else tensor


def take(values: Tensor, rows: Tensor, kind: torch.dtype | None = None) -> Tensor:
    """[*rows.shape, ...] Pixels are stored as bytes, and become floats in [0, 1] only here."""
    taken = values.index_select(0, rows.reshape(-1)).view(*rows.shape, *values.shape[1:])
    if kind in (None, taken.dtype):
        return taken
    return taken.to(kind).mul_(1 / 255) if taken.dtype == torch.uint8 else taken.to(kind)


def rows_of(x: Tensor | Reader, y: Tensor, index: Ints, kind: torch.dtype) -> tuple[Any, Tensor]:
    """[rows, ...] x and y."""
    if isinstance(x, Reader):
        return x.read(index, kind)
    at = torch.from_numpy(index).to(x.device)
    return take(x, at, kind), take(y, at)


def indexed(x: Any, index: Any) -> Any:
    """Of a tensor, or of each tensor in a dictionary."""
    return {name: each[index] for name, each in x.items()} if isinstance(x, dict) else x[index]
