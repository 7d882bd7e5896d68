"""The wall clock: clients really take their time, and `ray.wait` holds them to the deadline.

An update counts as arriving when its client has both trained and waited out its delay. The time
that Ray then takes to deliver it is not the client's, so the driver goes on taking updates that
were due for as long as they keep landing. Otherwise arriving exactly at the deadline could never
count.
"""

import time

import numpy as np
import ray

from raysim.cluster.actors.remote import Ref, share
from raysim.cluster.wall_clock.clock import GRACE_SECONDS, WallClock
from raysim.engine.messages import Work
from raysim.fleet.ticks import NEVER, ticks
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import RoundLog
from raysim.schedule.synchronous.closing import close

_CLEARING_SECONDS = 10


class SyncWallClock(WallClock):
    def play(self, invitation: Invitation) -> RoundLog:
        work, sent = Work.of_invited(invitation, invitation.number), self._sent[invitation.number]
        # All three hold this round alone, by place in the cohort: nothing reaches a later one.
        self._pending: dict[Ref, int] = {}
        self._clients.forget(self._issued, but=[])
        self._update_ids = self._issued + 1 + np.arange(len(work.clients))
        self._issued += len(work.clients)
        self._arrival = np.full(len(work.clients), NEVER)
        self._clients.await_all()
        began = time.monotonic()
        try:
            self._invite(invitation, share(sent), work, began)
            enough = min(invitation.wanted, len(self._pending))
            deadline = began + self._real(invitation.deadline)
            self._receive(invitation, self._clients.wait([*self._pending], enough, deadline))
            self._await_those_due(invitation, began)
        finally:
            self._cancel(work)
        log = close(invitation, self._arrival)
        # With lost clients among the invited, the round is still open after the last reply.
        self.idle(max(0, log.length - ticks((time.monotonic() - began) / self._time_scale)))
        return log

    def _invite(self, invitation: Invitation, model: Ref, work: Work, began: float) -> None:
        """One call for each client that will report, the soonest due first."""
        arrival = invitation.arrival
        for place in np.lexsort((invitation.tie_break, arrival))[
            : (arrival < NEVER).sum()
        ].tolist():
            spent = time.monotonic() - began
            if arrival[place] > invitation.deadline and spent > self._real(invitation.deadline):
                break
            actor, own = self._clients.actor_of(work.clients[place]), work.of(np.array([place]))
            update_id, delay = int(self._update_ids[place]), self._real(arrival[place]) - spent
            self._pending[actor.play.remote(work.number, update_id, model, own, delay)] = place

    def _await_those_due(self, invitation: Invitation, began: float) -> None:
        while True:
            length = close(invitation, self._arrival).length
            due = [call for call, place in self._pending.items() if invitation.due[place] <= length]
            until = max(began + self._real(length), time.monotonic()) + GRACE_SECONDS
            if not (landed := self._clients.wait(due, len(due), until)):
                if due:
                    self._clients.find_lost()  # Their actor may be frozen, and they not slow.
                is_lost = self._clients.is_lost
                lost = [call for call in due if is_lost(invitation.clients[self._pending[call]])]
                self._receive(invitation, lost)
                self._overruns += len(due) - len(lost)
                return
            self._receive(invitation, landed)

    def _receive(self, invitation: Invitation, calls: list[Ref]) -> None:
        for call in calls:
            place = self._pending.pop(call)
            took = self._clients.took(call)
            self._arrival[place] = max(invitation.due[place], ticks(took / self._time_scale))
            self._overruns += int(self._arrival[place] > invitation.due[place])

    def _cancel(self, work: Work) -> None:
        """End the work that is still going on, and see it gone before the next round is timed."""
        if calls := [*self._pending]:
            for actor in {
                self._clients.actor_of(work.clients[at]) for at in self._pending.values()
            }:
                actor.cancel.remote(work.number)
            ray.wait(calls, num_returns=len(calls), timeout=_CLEARING_SECONDS)
