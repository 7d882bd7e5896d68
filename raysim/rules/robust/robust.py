"""What the robust aggregates have in common, with bucketing (Karimireddy et al. 2022)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raysim.job.schema.values import Count
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Robust(Rule):
    """Random groups of `buckets` updates are averaged first. The last group may be smaller."""

    buckets: Count = 1

    own_weighting = "equal"
    conflicts = {
        "privacy": "one client can move the aggregate by more than the sensitivity that the noise "
        "is calibrated to",
        **dict.fromkeys(("fednova", "fedbuff", "fedasync", "afl"), "it would ignore those weights"),
        **dict.fromkeys(
            ("mifa", "fedvarp", "fedstale"),
            "remembered updates would bypass the robust aggregation",
        ),
        "scaffold": "SCAFFOLD's control variates are a plain mean, and would bring back what is "
        "thrown out",
    }

    def centre(self, updates: Tensor, memory: Memory) -> Tensor:
        """[parameters] Of [n, parameters] updates in a random order."""
        raise NotImplementedError

    def aggregate(self, updates: Tensor, weights: Tensor, cohort: Cohort, memory: Memory) -> Tensor:
        import torch

        # The order settles ties too. It goes by client, and not by place in the cohort.
        shuffled = updates[np.argsort(cohort.clients)[torch.randperm(len(updates)).numpy()]]
        if self.buckets > 1:
            shuffled = torch.stack([group.mean(0) for group in shuffled.split(self.buckets)])
        return self.centre(shuffled, memory)


def trimmed(updates: Tensor, count: int) -> Tensor:
    """The mean of each coordinate, without this many of its largest and of its smallest values."""
    return updates.sort(dim=0, stable=True).values[count : len(updates) - count].mean(0)


def median(updates: Tensor) -> Tensor:
    return trimmed(updates, (len(updates) - 1) // 2)
