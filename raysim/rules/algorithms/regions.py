"""HierFAVG (Liu et al. 2020): an edge server in each region, and a cloud that averages them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from raysim.job.schema.registry import BORROWED
from raysim.job.schema.values import Count, PositiveDuration
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Local, Memory, Vectors
from raysim.schedule.schedule import Schedule
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import suggest

if TYPE_CHECKING:
    from torch import Tensor

    from raysim.schedule.synchronous.step import SyncStep

MOST_REGIONS = 100


@dataclass(frozen=True)
class Regions(Rule):
    """The global model is the regions' mean by rows, and the state is each one's offset from it.

    So a cloud step only has to set the offsets to zero.
    """

    region_rounds: Count = 5
    region_deadlines: dict[str, PositiveDuration] | None = None
    regions: dict[str, str] = field(default_factory=dict, metadata=BORROWED)  # by segment

    own_weighting = "samples"
    extra_downloads = 0  # A client gets only its own region's model.
    writes_into_update = False
    conflicts = {
        "privacy": "an edge server's model would show its own clients' updates with no noise",
        **dict.fromkeys(
            ("fedprox", "fednova", "scaffold", "feddyn", "mifa", "fedvarp", "fedstale", "fedbss"),
            "that method needs every client to start from the global model",
        ),
        **dict.fromkeys(
            ("ditto", "fedper", "heterofl", "fedrolex", "fedawe"), "both set a client's own model"
        ),
        **dict.fromkeys(
            ("median", "trimmed-mean", "krum", "qfedavg", "afl", "f3ast", "ca-fed"),
            "edge servers and the cloud average by rows",
        ),
    }

    @property
    def server_state(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"region {name}" for name in self._names)

    broadcast = server_state

    def check_job(self, job: dict[str, Any]) -> str | None:
        if len(self._names) > MOST_REGIONS:
            return f"takes at most {MOST_REGIONS} regions. Give segments the same region."
        if job["server"] != {"optimizer": "sgd", "lr": 1} or "compression" in job:
            return "averages whole models, so it cannot go with [server] keys or compression."
        if any("dedicated" in each for each in job.get("segments", {}).values()):
            return "cannot go with dedicated rounds: every region has a round at each step."
        for name in self.region_deadlines or () if self._names else ():
            if name not in self._names:
                return (
                    f"has a deadline for {name!r}, which is not a region. "
                    f"{suggest(name, self._names)}"
                )
        return None

    def own_schedule(self) -> Schedule:
        deadlines = [(self.region_deadlines or {}).get(name) for name in self._names]
        return EdgeRounds(self._of_segments, deadlines)

    def begin_round(self, number: int, state: Vectors) -> None:
        if (number - 1) % self.region_rounds == 0:
            for name in self.server_state:
                state[name].zero_()

    def initial_model(self, model: Tensor, local: Local) -> Tensor:
        return model + self._offsets(local)

    def upload(self, update: Tensor, local: Local) -> Tensor:
        update = update - self._offsets(local)
        is_in = self._of_segments[local.segment] == np.arange(len(self._names))[:, None]
        rows = update.new_tensor(is_in) * local.fair_share.T  # [regions, clients]
        local.send("moved", (rows @ update)[None])
        local.send("rows", rows.T)
        return update

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        region = self._of_segments[cohort.segment]
        shares = np.bincount(self._of_segments, cohort.segment_shares)
        return np.asarray(shares[region] * weights / np.bincount(region, weights)[region])

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        for name, moved, rows in zip(self.server_state, sums["moved"], sums["rows"], strict=True):
            state[name] += (moved / rows if rows else 0) - update
        return update

    @property
    def _names(self) -> list[str]:
        return [*dict.fromkeys(self.regions.values())]

    @property
    def _of_segments(self) -> Ints:
        names = self._names
        return np.array([names.index(region) for region in self.regions.values()], np.int64)

    def _offsets(self, local: Local) -> Tensor:
        offsets = local.start.new_empty(len(local.clients), len(local.start))
        regions = self._of_segments[local.segment]
        for region in np.unique(regions):
            offsets[regions == region] = local.broadcast[self.server_state[region]]
        return offsets


class EdgeRounds(Schedule):
    """Every edge server holds a round at each step."""

    def __init__(self, of_segments: Ints, deadlines: list[float | None]) -> None:
        self.of_segments, self.deadlines = of_segments, deadlines

    def play(self, step: SyncStep) -> None:
        region = self.of_segments[step.fleet.segment[step.eligible]]
        groups = [step.eligible[region == each] for each in range(len(self.deadlines))]
        step.run_groups(groups, deadlines=self.deadlines)
