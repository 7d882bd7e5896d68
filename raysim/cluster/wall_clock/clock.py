"""What the two wall clocks share: real waits, and updates that are held at their actors."""

import numpy as np

from raysim.cluster.wall_clock.recovery import RecoveringClients
from raysim.engine.clock import VirtualClock
from raysim.engine.messages import Stopped, Work
from raysim.fleet.ticks import SECOND
from raysim.training.reply import Reply
from raysim.util.arrays import Ints

GRACE_SECONDS = 0.5  # for Ray to deliver an update that is due


class WallClock(VirtualClock):
    _clients: RecoveringClients

    def __init__(self, clients: RecoveringClients, time_scale: float) -> None:
        super().__init__(clients)
        self._time_scale = time_scale
        self._overruns = self._issued = 0
        self._update_ids: Ints = np.empty(0, np.int64)  # by place in the last round's log

    def idle(self, ticks: int) -> None:
        if self._clients.stop.wait(min(self._real(ticks), 1e9)):
            raise Stopped

    def notes(self) -> list[str]:
        if not self._overruns:
            return []
        return [
            f"In {self._overruns:,} cases the real machine took longer than the client's simulated "
            "time, which made it slower than the job says. Raise time_scale to avoid that."
        ]

    def _replies(self, places: Ints, work: Work, measure: bool) -> list[Reply]:
        return self._clients.collect(self._update_ids[places], work, measure)

    def _real(self, ticks: int) -> float:
        return float(ticks / SECOND * self._time_scale)
