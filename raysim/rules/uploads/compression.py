"""Smaller uploads: the largest values only, and fewer bits for each."""

from __future__ import annotations

import fractions
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raysim.rules.rule import Rule
from raysim.rules.views import Local
from raysim.util.draws import Draws

if TYPE_CHECKING:
    from torch import Tensor

BLOCK = 1024  # values that share a scale


@dataclass(frozen=True)
class Compress(Rule):
    """Top-k of the shared parameters, and then quantization of what it kept."""

    bits: int | None = None
    top_k: float | None = None
    seed: int = 0

    linear = False
    writes_into_update = False
    measured_columns = ("compression_error",)

    def upload_bytes(self, values: int, width: int) -> int:
        kept = self._kept(values)
        # Where they lie: packed indices, or one bit for every value, whichever is shorter.
        places = min(kept * (values - 1).bit_length(), values) if kept < values else 0
        if not self.bits:
            return math.ceil(places / 8) + kept * width
        scales = 2 * width * math.ceil(kept / BLOCK)
        return math.ceil(places / 8) + math.ceil(kept * self.bits / 8) + scales

    def upload(self, update: Tensor, local: Local) -> Tensor:
        return self._compressed(update, local)[0]

    def __str__(self) -> str:
        return "compression"

    def _compressed(self, whole: Tensor, local: Local) -> tuple[Tensor, Tensor]:
        """What arrives, and the [clients, kept] places of the values that were sent."""
        import torch

        shared, sent = local.parameters.shared, torch.zeros_like(whole)
        meant, places = whole[:, shared], torch.arange(whole.shape[1], device=whole.device)[shared]
        if (kept := self._kept(meant.shape[1])) < meant.shape[1]:
            largest = meant.abs().topk(kept, sorted=False).indices.sort().values
            places = places[largest]
            sent.scatter_(1, places, self._rounded(meant.gather(1, largest), local))
        else:
            places = places.expand(len(whole), -1)
            sent[:, shared] = self._rounded(meant, local)
        error = (sent - whole).norm(dim=1) / meant.norm(dim=1)
        local.measured["compression_error"] = error.nan_to_num(0)
        return sent, places

    def _kept(self, values: int) -> int:
        """From the decimal as written: in floats 0.07 × 100 is above 7."""
        return math.ceil(fractions.Fraction(str(self.top_k or 1)) * values)

    def _rounded(self, values: Tensor, local: Local) -> Tensor:
        """Each goes to one of the two nearest of its block's levels, with no bias."""
        import torch

        if not self.bits:
            return values
        count, top = values.shape[1], 2**self.bits - 1
        size = min(BLOCK, count)
        padded = torch.nn.functional.pad(values, (0, -count % size), "replicate")
        blocks = padded.unflatten(1, (-1, size))
        low, high = blocks.amin(2, keepdim=True), blocks.amax(2, keepdim=True)
        gap = (high - low) / top
        draws, coins = Draws(self.seed, "rounding"), np.empty(blocks.shape, np.float32)
        for own, client in zip(coins, local.clients.tolist(), strict=True):
            draws.generator(local.number, client).random(dtype=np.float32, out=own)
        exact = (blocks - low).div_(gap.where(gap > 0, 1))
        level: Tensor = (
            exact.add_(torch.from_numpy(coins).to(exact.device)).floor_().clamp_(max=top)
        )
        return level.mul_(gap).add_(low).flatten(1)[:, :count]


class CompressWithFeedback(Compress):
    """What top-k left out is added to the client's next update (Stich et al. 2018).

    Rounding errors are not: they have no bias, and with few bits they would grow without end.
    """

    client_state = ("left out",)

    def upload(self, update: Tensor, local: Local) -> Tensor:
        owed = local.state["left out"].add_(update)
        sent, places = self._compressed(owed, local)
        owed.scatter_(1, places, 0)
        return sent
