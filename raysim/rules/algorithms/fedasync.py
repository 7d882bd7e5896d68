"""FedAsync (Xie et al. 2019): no rounds; each arriving model is mixed into the server's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from raysim.job.schema.values import Positive
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Local, Memory, Vectors
from raysim.util.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor


from raysim.rules.algorithms.fedbuff import Buffered, FedBuff
from raysim.schedule.schedule import Schedule


@dataclass(frozen=True)
class FedAsync(Rule):
    """x ← (1 − a) x + a y, with a = α (1 + s)^−power for an update that is s steps old."""

    alpha: Positive = 0.6
    power: Annotated[float, Field(ge=0, le=100)] = 0.5

    own_weighting = "equal"
    reads_model = True
    writes_into_update = False
    conflicts = FedBuff.conflicts

    def check_job(self, job: dict[str, Any]) -> str | None:
        return "needs an alpha of at most 1." if self.alpha > 1 else None

    def own_schedule(self) -> Schedule:
        return Buffered(1)

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        mixed: Floats = weights * self.alpha * (1.0 + cohort.staleness) ** -self.power
        return mixed

    def upload(self, update: Tensor, local: Local) -> Tensor:
        local.send("start", local.start.expand_as(update))  # It costs no bytes: the server sent it.
        return update

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        return update + sums["total weight"] * (sums["start"] - sums["global model"])
