"""The trimmed mean (Yin et al. 2018)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from raysim.rules.robust.robust import Robust, trimmed
from raysim.rules.views import Memory

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class TrimmedMean(Robust):
    """By coordinate, without the ⌊trim × n⌋ largest values and as many of the smallest."""

    trim: Annotated[float, Field(ge=0, lt=0.5)] = 0.2

    def centre(self, updates: Tensor, memory: Memory) -> Tensor:
        # In floats, 0.29 × 100 is just below 29.
        count = int(round(self.trim * len(updates), 9))
        return trimmed(updates, min(count, (len(updates) - 1) // 2))
