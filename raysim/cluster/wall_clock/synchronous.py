"""The wall clock: clients really take their time, and `ray.wait` holds them to the deadline.

An update counts as arriving when its client has both trained and waited out its delay. The time
that Ray then takes to deliver it is not the client's, so the driver goes on taking updates that
were due for as long as they keep landing. Otherwise arriving exactly at the deadline could never
count.
"""

import time
from dataclasses import dataclass

import numpy as np
import ray

from raysim.cluster.actors.remote import Ref, share
from raysim.cluster.wall_clock.clock import GRACE_SECONDS, WallClock
from raysim.cluster.wall_clock.recovery import RecoveringClients
from raysim.engine.messages import Work
from raysim.fleet.ticks import NEVER, ticks
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import RoundLog
from raysim.schedule.synchronous.closing import close
from raysim.util.arrays import Ints

_CLEARING_SECONDS = 10


@dataclass
class _Call:
    ref: Ref
    update_id: int
    client: int
    due: int  # ticks from the start of the round that invited it
    arrival: int = NEVER  # the same, once it has been received


class SyncWallClock(WallClock):
    def __init__(self, clients: RecoveringClients, time_scale: float, carries: bool) -> None:
        """If it `carries` late work on, then to the actors the whole run is one round."""
        super().__init__(clients, time_scale)
        self._carries, self._task_id = carries, 1
        self._calls: dict[tuple[int, int], _Call] = {}  # by the inviting round and the client

    def begin(self, start: int, invited: list[Invitation], carried: list[Invitation]) -> None:
        self._clients.forget(self._issued, but=[call.update_id for call in self._calls.values()])
        self._clients.await_all()
        self._task_id = 1 if self._carries else self._number
        self._start, self._began = start, time.monotonic()
        # Carried work has no calls after a resume, and is then taken up where the clock stood.
        waiting = [*invited, *([] if self._calls else carried)]
        models = {number: share(self._sent[number]) for number in {each.number for each in waiting}}
        for invitation in waiting:
            self._invite(invitation, models[invitation.number])

    def play(self, invitation: Invitation) -> RoundLog:
        keys = ((invitation.number, client) for client in invitation.clients.tolist())
        calls = {place: self._calls[key] for place, key in enumerate(keys) if key in self._calls}
        pending = {call.ref: call for call in calls.values() if call.arrival == NEVER}
        began = self._began_at(invitation)

        def closed() -> RoundLog:
            arrival: Ints = np.full(len(invitation.clients), NEVER)
            arrival[[*calls]] = [call.arrival for call in calls.values()]
            return close(invitation, arrival)

        enough, deadline = min(invitation.wanted, len(pending)), self._real(invitation.deadline)
        landed = self._clients.wait([*pending], enough, began + deadline)
        while True:
            self._receive([pending.pop(ref) for ref in landed])
            length = closed().length
            due = [ref for ref, call in pending.items() if call.due <= length]
            until = max(began + self._real(length), time.monotonic()) + GRACE_SECONDS
            if not (landed := self._clients.wait(due, len(due), until)):
                break
        if due:
            self._clients.find_lost()  # Their actor may be frozen, and they not slow.
        lost = [pending[ref] for ref in due if self._clients.is_lost(pending[ref].client)]
        self._receive(lost)
        self._overruns += len(due) - len(lost)
        return closed()

    def end(self, log: RoundLog, carried: list[Invitation]) -> None:
        keys = zip((log.number - log.staleness).tolist(), log.clients.tolist(), strict=True)
        self._update_ids = np.array(
            [self._calls[key].update_id if key in self._calls else 0 for key in keys], np.int64
        )
        going_on = {(each.number, client) for each in carried for client in each.clients.tolist()}
        self._cancel([self._calls.pop(key) for key in self._calls.keys() - going_on])
        # With lost clients among the invited, the round is still open after the last reply.
        self.idle(max(0, log.length - ticks((time.monotonic() - self._began) / self._time_scale)))

    def finish(self) -> None:
        calls, self._calls = [*self._calls.values()], {}
        if calls:
            self._clients.cancel(self._task_id)
            self._cancel(calls)

    def _began_at(self, invitation: Invitation) -> float:
        return self._began - self._real(self._start - invitation.start)

    def _invite(self, invitation: Invitation, model: Ref) -> None:
        """One call for each client that will report, the soonest due first."""
        arrival, work = invitation.arrival, Work.of_invited(invitation, invitation.number)
        deadline, began = (
            NEVER if self._carries else invitation.deadline,
            self._began_at(invitation),
        )
        for place in np.lexsort((invitation.tie_break, arrival))[: (arrival < NEVER).sum()]:
            spent, client = time.monotonic() - began, int(work.clients[place])
            if arrival[place] > deadline and spent > self._real(deadline):
                break
            self._issued += 1
            own, delay = work.of(np.array([place])), self._real(arrival[place]) - spent
            play = self._clients.actor_of(client).play
            ref = play.remote(self._task_id, self._issued, model, own, delay)
            self._calls[work.number, client] = _Call(ref, self._issued, client, int(arrival[place]))

    def _receive(self, calls: list[_Call]) -> None:
        for call in calls:
            call.arrival = max(call.due, ticks(self._clients.took(call.ref) / self._time_scale))
            self._overruns += call.arrival > call.due

    def _cancel(self, calls: list[_Call]) -> None:
        """End the work that is still going on, and see it gone before the next round is timed."""
        pending = [call for call in calls if call.arrival == NEVER]
        if self._carries:
            for call in pending:
                ray.cancel(call.ref)
        else:
            for actor in {self._clients.actor_of(call.client) for call in pending}:
                actor.cancel.remote(self._task_id)
        if refs := [call.ref for call in pending]:
            ray.wait(refs, num_returns=len(refs), timeout=_CLEARING_SECONDS)
