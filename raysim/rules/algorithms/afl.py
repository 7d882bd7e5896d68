"""Agnostic federated learning (Mohri et al. 2019): weigh the segments that do worst."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from raysim.job.schema.values import NonNegative
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


@dataclass(frozen=True)
class AFL(Rule):
    """Segments' weights λ start at their fair shares. Then λ ← project(λ + gamma × losses).

    A segment that is away keeps its last loss, and one that was never heard has the others' mean.
    """

    gamma: NonNegative = 0.01

    reads_losses = True
    conflicts = {
        "privacy": "its weights depend on the clients' losses",
        **dict.fromkeys(("segments", "f3ast", "ca-fed"), "both would set the segments' weights"),
        **dict.fromkeys(("fedbuff", "fedasync"), "it is defined for whole rounds"),
        "fednova": "its weights need not sum to 1",
    }

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        totals = np.bincount(cohort.segment, weights)[cohort.segment]
        shares: Floats = memory.get("shares", cohort.segment_shares)[cohort.segment]
        return shares * weights / np.where(totals, totals, 1)

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        count, rows = len(cohort.segment_shares), cohort.fair_share
        heard = np.bincount(cohort.segment, rows, count)
        losses = memory.setdefault("losses", np.full(count, np.nan))
        sums = np.bincount(cohort.segment, rows * cohort.start_loss, count)
        np.divide(sums, heard, out=losses, where=heard > 0)
        raised = memory.get("shares", cohort.segment_shares) + self.gamma * np.where(
            np.isnan(losses), np.nanmean(losses), losses
        )
        memory["shares"] = _onto_simplex(raised)


def _onto_simplex(point: Floats) -> Floats:
    falling = np.sort(point)[::-1]
    shift = ((falling.cumsum() - 1) / np.arange(1, len(point) + 1)).max()
    return np.asarray((point - shift).clip(min=0))
