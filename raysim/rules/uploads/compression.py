"""Smaller uploads: the largest values only, and fewer bits for each."""

import fractions
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raysim.job.schema.job import Compression
from raysim.rules.rule import Local, Rule
from raysim.util.draws import Draws

BLOCK = 1024  # values that share a scale


def encoded_bytes(keys: Compression, values: int, width: int) -> int:
    """Of an update of so many values, each `width` bytes wide as it is."""
    kept = _kept(keys, values)
    # Where they lie: a list of packed indices, or one bit for every value, whichever is shorter.
    places = min(kept * (values - 1).bit_length(), values) if kept < values else 0
    if not keys.bits:
        return math.ceil(places / 8) + kept * width
    scales = 2 * width * math.ceil(kept / BLOCK)
    return math.ceil(places / 8) + math.ceil(kept * keys.bits / 8) + scales


@dataclass(frozen=True)
class Compress(Rule):
    """Top-k, and then quantization of what it kept, over the first `shared` parameters."""

    keys: Compression
    shared: int | None
    seed: int

    linear = False

    def upload(self, update: Tensor, local: Local) -> Tensor:
        whole, sent = self._owed(update, local), torch.zeros_like(update)
        meant = whole[:, : self.shared]
        if (kept := _kept(self.keys, meant.shape[1])) < meant.shape[1]:
            places = meant.abs().topk(kept, sorted=False).indices.sort().values
            sent.scatter_(1, places, self._rounded(meant.gather(1, places), local))
        else:
            places = torch.arange(kept, device=update.device).expand(len(update), -1)
            sent[:, :kept] = self._rounded(meant, local)
        error = (sent - whole).norm(dim=1) / meant.norm(dim=1)
        local.measured["compression_error"] = error.nan_to_num(0)
        self._settle(places, local)
        return sent

    def _owed(self, update: Tensor, local: Local) -> Tensor:
        return update

    def _settle(self, places: Tensor, local: Local) -> None:
        return

    def _rounded(self, values: Tensor, local: Local) -> Tensor:
        """Each goes to one of the two nearest of its block's levels, with no bias."""
        if not self.keys.bits:
            return values
        count, top = values.shape[1], 2**self.keys.bits - 1
        size = min(BLOCK, count)
        blocks = pad(values, (0, -count % size), "replicate").unflatten(1, (-1, size))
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

    def _owed(self, update: Tensor, local: Local) -> Tensor:
        return local.state["left out"].add_(update)

    def _settle(self, places: Tensor, local: Local) -> None:
        local.state["left out"].scatter_(1, places, 0)


def _kept(keys: Compression, values: int) -> int:
    """From the decimal as written: in floats 0.07 × 100 is above 7."""
    return math.ceil(fractions.Fraction(str(keys.top_k or 1)) * values)
