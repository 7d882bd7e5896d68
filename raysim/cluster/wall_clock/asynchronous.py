"""The wall clock with no rounds: each client's call runs on across the server's steps."""

import time
from collections.abc import Callable, Mapping

import numpy as np
import ray

from raysim.cluster.actors.remote import Ref, share
from raysim.cluster.wall_clock.recovery import RecoveringClients
from raysim.cluster.wall_clock.synchronous import GRACE_SECONDS, WallClock
from raysim.engine.clock import Replies
from raysim.engine.messages import Weights, Work
from raysim.fleet.ticks import ticks
from raysim.schedule.buffer import BufferSchedule, Task
from raysim.schedule.closing import Closing
from raysim.schedule.ledger import Weighed
from raysim.schedule.waiting import Opening

# To the actors, the whole run is one round that is called off at its end.
_TASK_ID = 1


class StreamingClock(WallClock):
    def __init__(self, clients: RecoveringClients, time_scale: float) -> None:
        super().__init__(clients, time_scale)
        self._calls: dict[int, Ref] = {}  # by task
        self._slow: set[int] = set()
        self._began: float | None = None

    def fill(
        self, schedule: BufferSchedule, opening: Opening, sent: Mapping[int, Weights]
    ) -> Closing:
        self._pause_for(self._clients.await_all)
        if self._began is None:
            # After a resume, the work that was under way is taken up where the clock stood.
            self._began = time.monotonic() - self._real(opening.start)
            for task in schedule.working:
                self._sent = share(sent[task.number])
                self.launch(task)
        self._clients.forget(self._issued, but=[task.serial for task in schedule.working])
        self._sent = share(sent[opening.number])
        return schedule.play(opening, self)

    def collect(self, weighed: Weighed, sent: Mapping[int, Weights], measure: bool) -> Replies:
        self._pause_for(self._clients.await_all)
        return super().collect(weighed, sent, measure)

    def finish(self) -> None:
        self._clients.cancel(_TASK_ID)
        if calls := [*self._calls.values()]:
            ray.wait(calls, num_returns=len(calls), timeout=10 * GRACE_SECONDS)

    def launch(self, task: Task) -> None:
        self._issued = max(self._issued, task.serial)
        if task.arrives:
            self.idle(max(0, task.wave.start - self._now()))
            work = Work(
                task.number, task.wave.clients, task.wave.steps, np.ones(len(task.wave.due))
            )
            own, delay = work.of(np.array([task.place])), self._real(task.end - self._now())
            actor = self._clients.actor_of(task.client)
            self._calls[task.serial] = actor.play.remote(
                _TASK_ID, task.serial, self._sent, own, delay
            )

    def ends(self, task: Task) -> int:
        self.idle(max(0, task.end - self._now()))
        call = self._calls.get(task.serial)
        if call is None or not task.arrives:
            self._calls.pop(task.serial, None)
            return task.end
        has_landed = self._clients.wait([call], 1, time.monotonic() + GRACE_SECONDS)
        if not has_landed:
            self._pause_for(self._clients.find_lost)  # Its actor may be frozen, and it not slow.
        if has_landed or self._clients.is_lost(task.client):
            took = self._clients.took(self._calls.pop(task.serial))
            end = task.wave.start + ticks(took / self._time_scale)
        else:
            end = self._now()
        if end > task.end and task.serial not in self._slow:
            self._slow.add(task.serial)
            self._overruns += 1
        return end

    def holds(self, tasks: list[Task]) -> None:
        self._update_ids = np.array([task.serial for task in tasks])
        self._slow -= {task.serial for task in tasks}

    def _pause_for(self, wait: Callable[[], None]) -> None:
        """The wait for an actor is no client's time."""
        paused = time.monotonic()
        wait()
        if self._began is not None:
            self._began += time.monotonic() - paused

    def _now(self) -> int:
        assert self._began is not None
        return ticks((time.monotonic() - self._began) / self._time_scale)
