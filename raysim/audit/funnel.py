"""The funnel: each client's share, followed from its fair share to the share that it got."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from raysim.results.tables import FUNNEL
from raysim.schedule.log import Outcome, RoundLog
from raysim.util.arrays import Array, Floats, Ints, index_of

# The stages between selection and weighting, and the outcomes that are lost at each.
_LOSSES = {
    "after_interruption": [Outcome.INTERRUPTED],
    "after_failure": [Outcome.FAILED],
    "after_dropout": [Outcome.DROPPED],
    "after_surplus": [Outcome.SURPLUS],
    "after_deadline": [Outcome.LATE, Outcome.ABANDONED],
}
# [stages, outcomes] Whether an outcome is still there after each of those stages.
_SURVIVES = np.logical_and.accumulate(
    [[outcome not in lost for outcome in Outcome] for lost in _LOSSES.values()]
)


@dataclass
class _SharedCount:
    """The eligible clients of several steps, whose parts are added when the count is replaced."""

    time: int
    eligible: Ints
    fair_share: float  # of them all
    owed: float = 0.0  # to each of them, in multiples of its own fair share

    def spread(self, totals: dict[str, Floats]) -> None:
        totals["after_gates"][self.eligible] += totals["fair_share"][self.eligible] * self.owed


class Funnel:
    def __init__(self, fair_share: Floats) -> None:
        self.totals = {stage: np.zeros(len(fair_share)) for stage in FUNNEL}
        self.totals["fair_share"] = fair_share
        self._count: _SharedCount | None = None

    def add(self, log: RoundLog) -> None:
        total, eligible = self._add_gates(log)
        fair_share = self.totals["fair_share"]
        if log.carried:  # Selection did not pass them over: they lose this round for being slow.
            clients, why = log.carried
            nothing, eligible = np.zeros(len(clients)), eligible - len(clients)
            self.add_invited(clients, why, fair_share[clients] / total, nothing, nothing, nothing)
        due = fair_share[log.clients] / total * eligible / max(1, len(log.clients))
        self.add_invited(
            log.clients, log.outcome, due, log.credited, log.effective_weight, log.surviving
        )

    def add_invited(
        self,
        clients: Array,
        outcome: Array,
        due: Floats,
        weight: Floats,
        effective: Floats,
        surviving: Floats,
    ) -> None:
        """The stages from selection on. Arrays are [invitations], of any number of rounds."""
        totals = self.totals
        np.add.at(totals["after_selection"], clients, due)
        for stage, left in zip(_LOSSES, due * _SURVIVES[:, outcome], strict=True):
            np.add.at(totals[stage], clients, left)
        np.add.at(totals["after_weighting"], clients, weight)
        np.add.at(totals["after_work"], clients, effective)
        np.add.at(totals["after_upload"], clients, effective * surviving)

    def shares(self) -> dict[str, Floats]:
        """[clients] for each stage, scaled to total 1."""
        totals = dict(self.totals)
        if self._count:
            totals["after_gates"] = totals["after_gates"].copy()
            self._count.spread(totals)
        # Only an update that would have arrived can be seen to fail. The rest would fail as often.
        failed = totals["after_interruption"] - totals["after_failure"]
        rate = ratio(failed, failed + totals["after_deadline"], otherwise=0)
        totals["after_failure"] = totals["after_interruption"] * (1 - rate)
        return {stage: scaled(total) for stage, total in totals.items()}

    def state(self) -> dict[str, Any]:
        """A shared count is saved unspread, so that a checkpoint has no effect on rounding."""
        return {"funnel": self.totals} | ({"count": dict(vars(self._count))} if self._count else {})

    def restore(self, state: dict[str, Any]) -> None:
        self.totals |= state["funnel"]
        self._count = _SharedCount(**state["count"]) if "count" in state else None

    def _add_gates(self, log: RoundLog) -> tuple[float, int]:
        """Split one unit among the eligible by rows. Returns their fair share and their number."""
        fair_share, after_gates = self.totals["fair_share"], self.totals["after_gates"]
        if log.counted_at is None:
            there = index_of(log.eligible, len(fair_share))
            shares = fair_share[there]
            after_gates[there] += shares / (total := shares.sum())
            return total, len(log.eligible)
        if self._count is None or self._count.time != log.counted_at:
            if self._count:
                self._count.spread(self.totals)
            self._count = _SharedCount(log.counted_at, log.eligible, fair_share[log.eligible].sum())
        others = log.uncounted(log.eligible)
        if total := self._count.fair_share + fair_share[others].sum():
            self._count.owed += 1 / total
            after_gates[others] += fair_share[others] / total
        return total, len(log.eligible) + len(others)


def scaled(values: Floats) -> Floats:
    """To total 1. Where there is nothing to share out, nobody has any."""
    total = values.sum()
    return values / total if total else np.zeros_like(values)


def ratio(above: ArrayLike, below: ArrayLike, *, otherwise: float = 1) -> Floats:
    above, below = np.asarray(above, float), np.asarray(below, float)
    ratios = np.full(below.shape, float(otherwise))
    np.divide(above, below, out=ratios, where=below != 0)
    return ratios
