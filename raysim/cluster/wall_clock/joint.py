"""The wall clock of a joint run: sites really take their time, and `ray.wait` keeps the deadline.

As in a synchronous round, an output arrives when its site has both computed it and waited out its
delay. The time that Ray then takes to deliver it is not charged to the site.
"""

import time
from typing import Any

import numpy as np
import ray

from raysim.cluster.actors.remote import Ref
from raysim.cluster.actors.sites import SiteActors
from raysim.cluster.wall_clock.clock import GRACE_SECONDS
from raysim.fleet.ticks import NEVER, ticks
from raysim.joint.clock import WaitingClock
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import RoundLog
from raysim.schedule.synchronous.closing import close


class JointWallClock(WaitingClock):
    def __init__(self, actors: SiteActors, time_scale: float) -> None:
        super().__init__(actors, time_scale)
        self._actors, self._overruns = actors, 0
        self._outputs: dict[str, Ref] = {}  # of the latest round, by site

    def collect(self, invitation: Invitation, names: list[str]) -> RoundLog:
        began, due, deadline = time.monotonic(), invitation.due, invitation.deadline
        self._outputs, pending = {}, dict[Ref, int]()
        for place in np.flatnonzero(invitation.arrival < NEVER).tolist():
            # Two results, so that the caller can open the time and leave the output sealed.
            call = self._actors.actor(names[place]).output_after.options(num_returns=2)
            self._outputs[names[place]], took = call.remote(
                invitation.number, self._real(due[place])
            )
            pending[took] = place
        landed: list[Ref] = []
        try:
            landed = _wait([*pending], None if deadline == NEVER else self._real(deadline))
            owed = [
                call for call in pending if call not in landed and due[pending[call]] <= deadline
            ]
            landed += (delivered := _wait(owed, GRACE_SECONDS))
            self._overruns += len(owed) - len(delivered)
        finally:
            for call in pending.keys() - {*landed}:
                ray.cancel(call)
        arrival = np.full(len(names), NEVER)
        for call, took in zip(landed, self._actors.open(landed), strict=True):
            place = pending[call]
            arrival[place] = max(due[place], ticks(took / self._time_scale))
            self._overruns += int(arrival[place] > due[place])
        log = close(invitation, arrival)
        # With a lost site among the invited, the wait goes on after the last output.
        self.idle(max(0, log.length - ticks((time.monotonic() - began) / self._time_scale)))
        return log

    def outputs(self, number: int, heard: list[str]) -> dict[str, Any]:
        return {name: self._outputs[name] for name in heard}

    def notes(self) -> list[str]:
        if not self._overruns:
            return []
        return [
            f"In {self._overruns:,} cases the real machine took longer than the site's simulated "
            "time, which made it slower than the job says. Raise time_scale to avoid that."
        ]


def _wait(calls: list[Ref], seconds: float | None) -> list[Ref]:
    return list(ray.wait(calls, num_returns=len(calls), timeout=seconds)[0]) if calls else []
