"""The wall clock: clients really take their time, and `ray.wait` holds them to the deadline.

An update counts as arriving when its client has both trained and waited out its delay. The time
that Ray then takes to deliver it is not the client's, so the driver allows a short grace for
updates that are due. Otherwise arriving exactly at the deadline could never count.
"""

import time

import numpy as np
import ray

from raysim.arrays import Array, Ints
from raysim.cluster.remote import Ref, RemoteClients, share
from raysim.engine.messages import Reply, Stopped, Work
from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.schedule.closing import Closing, Invitation, close

GRACE_SECONDS = 0.5


class WallClock:
    def __init__(self, clients: RemoteClients, time_scale: float) -> None:
        self._clients, self._time_scale = clients, time_scale
        self._replies: dict[int, Reply] = {}  # of this round alone, by place in the cohort
        self._overruns = 0

    def idle(self, ticks: int) -> None:
        if self._clients.stop.wait(min(self._real(ticks), 1e9)):
            raise Stopped

    def play(self, invitation: Invitation, model: Array, work: Work) -> Closing:
        self._replies = {}
        arrival = np.full(len(work.clients), NEVER)
        began = time.monotonic()
        calls = self._invite(invitation, model, work)
        try:
            enough = min(invitation.wanted, len(calls))
            deadline = began + self._real(invitation.deadline)
            self._receive(
                self._clients.wait(list(calls), enough, deadline), calls, invitation, arrival
            )

            length = close(invitation, arrival).length
            due = [call for call, place in calls.items() if invitation.due[place] <= length]
            until = max(began + self._real(length), time.monotonic()) + GRACE_SECONDS
            self._receive(self._clients.wait(due, len(due), until), calls, invitation, arrival)
            self._overruns += sum(call in calls for call in due)
        finally:
            for call in calls:
                ray.cancel(call)
        closing = close(invitation, arrival)
        # With lost clients among the invited, the round is still open after the last reply.
        self.idle(max(0, closing.length - ticks((time.monotonic() - began) / self._time_scale)))
        return closing

    def collect(self, closing: Closing, model: Array, work: Work, measure: bool) -> list[Reply]:
        replies = [self._replies[place] for place in np.flatnonzero(closing.accepted).tolist()]
        return replies if measure else [reply.unmeasured() for reply in replies]

    def notes(self) -> list[str]:
        if not self._overruns:
            return []
        return [
            f"In {self._overruns:,} cases real training took longer than the client's simulated "
            "time, which made it slower than the job says. Raise time_scale to avoid that."
        ]

    def _invite(self, invitation: Invitation, model: Array, work: Work) -> dict[Ref, int]:
        """One call for each client that will report, the soonest due first."""
        shared, arrival = share(model), invitation.arrival
        calls = {}
        for place in np.lexsort((invitation.luck, arrival))[: (arrival < NEVER).sum()].tolist():
            actor = self._clients.actor_of(work.clients[place])
            delay = self._real(arrival[place])
            calls[actor.play.remote(shared, work.of(np.array([place])), delay)] = place
        return calls

    def _receive(
        self, ready: list[Ref], calls: dict[Ref, int], invitation: Invitation, arrival: Ints
    ) -> None:
        for call, (reply, took) in zip(ready, ray.get(ready), strict=True):
            place = calls.pop(call)
            self._replies[place] = reply
            arrival[place] = max(invitation.due[place], ticks(took / self._time_scale))
            self._overruns += int(arrival[place] > invitation.due[place])

    def _real(self, ticks: int) -> float:
        return float(ticks / SECOND * self._time_scale)
