"""The clocks of a joint run that need no Ray. The other is in `cluster/wall_clock/joint.py`."""

import time
from typing import Any

from raysim.fleet.ticks import SECOND
from raysim.joint.protocol import ask_for_outputs
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import RoundLog
from raysim.schedule.synchronous.closing import close
from raysim.vertical.protocol import Sites


class VirtualClock:
    """It works out who is in time, and then asks only those sites for their outputs."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    def idle(self, ticks: int) -> None:
        """Let simulated time pass."""

    def collect(self, invitation: Invitation, names: list[str]) -> RoundLog:
        """Wait for these sites' outputs, until the closing rule ends the wait."""
        return close(invitation, invitation.arrival)

    def outputs(self, number: int, heard: list[str]) -> dict[str, Any]:
        """The sealed outputs of sites that were in time."""
        return ask_for_outputs(self._sites, number, heard)

    def notes(self) -> list[str]:
        return []


class WaitingClock(VirtualClock):
    """The wall clock with no actors: the times are worked out, and then really waited."""

    def __init__(self, sites: Sites, time_scale: float) -> None:
        super().__init__(sites)
        self._time_scale = time_scale

    def idle(self, ticks: int) -> None:
        time.sleep(min(self._real(ticks), 1e9))

    def collect(self, invitation: Invitation, names: list[str]) -> RoundLog:
        log = super().collect(invitation, names)
        self.idle(log.length)
        return log

    def notes(self) -> list[str]:
        return ["With 0 actors the wall clock waits, but real training time makes no site late."]

    def _real(self, ticks: int) -> float:
        return float(ticks / SECOND * self._time_scale)
