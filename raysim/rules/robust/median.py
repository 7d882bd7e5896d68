"""The coordinate median (Yin et al. 2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raysim.rules.robust.robust import Robust, median
from raysim.rules.views import Memory

if TYPE_CHECKING:
    from torch import Tensor


class Median(Robust):
    """Of an even number, the mean of the middle two."""

    def centre(self, updates: Tensor, memory: Memory) -> Tensor:
        return median(updates)
