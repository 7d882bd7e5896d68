"""What an operator does for a segment that is left behind: waive gates, or give it rounds."""

from typing import Any

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.job.schema.segment import Dedicated
from raysim.util.arrays import Floats, Ints


class Operations:
    def __init__(self, job: Job, fleet: Fleet) -> None:
        self._fleet, self._least = fleet, job.round.min_clients
        segments = enumerate(job.segments.values())
        self.dedicated: dict[int, Dedicated] = {
            at: s.dedicated for at, s in segments if s.dedicated
        }
        self._last_round = dict.fromkeys(self.dedicated, 0)
        self._had = np.zeros(len(job.segments))
        self._had_before = np.full(len(job.segments), -1.0)  # its last dedicated round
        self._lagging = np.zeros(len(job.segments), bool)

    def state(self) -> dict[str, Any]:
        return {
            "last round": dict(self._last_round),
            "had": self._had.copy(),
            "had before": self._had_before.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._last_round, self._had = state["last round"], state["had"]
        self._had_before = state["had before"]
        self.observe(np.empty(0, np.int64), np.empty(0))

    def observe(self, cohort: Ints, effective_weight: Floats) -> None:
        """A segment lags while its share of the effective weight so far is below its fair share."""
        if self.dedicated or self._fleet.waivers:
            self._had += self._fleet.by_segment(cohort, effective_weight)
            due = self._fleet.segment_shares * self._had.sum()
            self._lagging = (self._had < due * (1 - 1e-9)) | (self._had < 1e-12)
            for segment, waiver in self._fleet.waivers.items():
                waiver.lagging = bool(self._lagging[segment])

    def dedicate(self, number: int, eligible: Ints) -> int | None:
        """The segment that gets this round: the longest waiting of those due and there."""
        if not self.dedicated:
            return None
        there = self._fleet.count_by_segment(eligible)
        for segment in sorted(self.dedicated, key=self._last_round.__getitem__):
            every = self.dedicated[segment].every
            since = number - self._last_round[segment]
            # If its last round brought nothing, the others get one before it is tried again.
            in_vain = since == 1 and self._had[segment] <= self._had_before[segment] + 1e-12
            is_due = since >= every if every else self._lagging[segment] and not in_vain
            if is_due and there[segment] >= self._least:
                self._last_round[segment], self._had_before[segment] = number, self._had[segment]
                return segment
        return None
