"""A little is enough (Baruch et al. 2019): attackers stay within the honest updates' spread."""

from __future__ import annotations

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from raysim.rules.attacks.attack import Attack
from raysim.rules.views import Cohort, Memory

if TYPE_CHECKING:
    from torch import Tensor


class Little(Attack):
    """Each sends the honest mean less z deviations, with z = Φ⁻¹((n − f − k) / (n − f)).

    Of the n accepted updates f are theirs, and they need k = ⌊n/2 + 1⌋ − f more for a majority.
    """

    name = "little"
    conflicts = {
        "privacy": "its updates would bypass clipping",
        **dict.fromkeys(
            ("mifa", "fedvarp", "fedstale", "scaffold", "feddyn", "fedawe", "regions"),
            "that method's state would not follow the forged updates",
        ),
        **dict.fromkeys(("heterofl", "fedrolex"), "the honest updates are of different widths"),
        "fedasync": "it needs honest updates beside its own",
    }

    def intercept(self, updates: Tensor, cohort: Cohort, memory: Memory) -> Tensor:
        is_own = updates.new_tensor(self.is_own(cohort.segment, cohort.segment_names)).bool()
        if not is_own.any():
            return updates
        attacks = np.isin(cohort.segment_names, [*self.attacks])[cohort.segment]
        honest = updates[np.flatnonzero(~attacks).tolist()]
        n, f = len(updates), int(is_own.sum())
        k = n // 2 + 1 - f
        if len(honest) > 1 and 0 < k < n - f:
            z = NormalDist().inv_cdf((n - f - k) / (n - f))
            updates[is_own] = honest.mean(0) - z * honest.std(0)
            return updates
        memory["too few"] = memory.get("too few", 0) + 1
        if len(honest):
            updates[is_own] = honest.mean(0)
        return updates

    def notes(self, memory: Memory, rounds: int) -> list[str]:
        if not memory:
            return []
        return [
            f"In {memory['too few']:,} of {rounds:,} rounds the attack `little` had too few honest "
            "updates for its formula, and used z = 0."
        ]
