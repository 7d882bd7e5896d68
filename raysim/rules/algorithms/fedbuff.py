"""FedBuff (Nguyen et al. 2022): no rounds; clients are always at work, and fill a buffer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.schedule.schedule import Schedule
from raysim.util.arrays import Floats

if TYPE_CHECKING:
    from raysim.schedule.asynchronous.step import AsyncStep


@dataclass(frozen=True)
class Buffered(Schedule):
    """The server steps each time that `size` updates have arrived."""

    size: int

    asynchronous = True

    def play(self, step: AsyncStep) -> None:
        while step.arrivals < self.size:
            step.fill()
            if not step.wait():
                return step.abandon()
        return None


@dataclass(frozen=True)
class FedBuff(Rule):
    """An update that is s server steps old is scaled by (1 + s)^−0.5."""

    buffer: Annotated[int, Field(ge=1, le=100_000)] = 10

    conflicts = {
        "privacy": "one client changes what model every later one starts from",
        **dict.fromkeys(
            ("mifa", "fedvarp", "fedstale", "ditto", "fedper", "scaffold"),
            "a client's state assumes one update a round",
        ),
        **dict.fromkeys(
            ("fednova", "fedbss", "fedau", "segments"), "it is defined for whole rounds"
        ),
    }

    def own_schedule(self) -> Schedule:
        return Buffered(self.buffer)

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        scaled: Floats = weights * (1.0 + cohort.staleness) ** -0.5
        return scaled
