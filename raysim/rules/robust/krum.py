"""Krum and Multi-Krum (Blanchard et al. 2017)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from raysim.job.schema.values import Count
from raysim.rules.robust.robust import Robust, median
from raysim.rules.views import Memory

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Krum(Robust):
    """The mean of the `keep` updates with the least squared distance to their n − f − 2 nearest."""

    f: Annotated[int, Field(ge=0, le=10**9)] = 1
    keep: Count = 1

    def centre(self, updates: Tensor, memory: Memory) -> Tensor:
        import torch

        if (nearest := len(updates) - self.f - 2) < 1:
            memory["too few"] = memory.get("too few", 0) + 1
            return median(updates)
        centred = (updates - updates.mean(0)).detach().double()
        squares = torch.cdist(centred, centred).square().fill_diagonal_(torch.inf)
        # Two updates that are each other's nearest must tie exactly.
        scores = torch.minimum(squares, squares.T).topk(nearest, largest=False).values.sum(1)
        return updates[scores.argsort(stable=True)[: self.keep]].mean(0)

    def notes(self, memory: Memory, rounds: int) -> list[str]:
        if not memory:
            return []
        return [
            f"In {memory['too few']:,} of {rounds:,} rounds Krum had under f + 3 = {self.f + 3} "
            "updates or buckets, and took their median."
        ]
