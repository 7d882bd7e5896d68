"""The wall clock with no rounds: each client's call runs on across the server's steps."""

import time
from collections.abc import Callable

import numpy as np
import ray

from raysim.cluster.actors.remote import Ref, share
from raysim.cluster.wall_clock.clock import GRACE_SECONDS, WallClock
from raysim.cluster.wall_clock.recovery import RecoveringClients
from raysim.engine.messages import Work
from raysim.fleet.ticks import ticks
from raysim.schedule.asynchronous.attempt import Attempt
from raysim.schedule.log import RoundLog
from raysim.training.reply import Reply

# To the actors, the whole run is one round that is cancelled at its end.
_TASK_ID = 1


class AsyncWallClock(WallClock):
    def __init__(self, clients: RecoveringClients, time_scale: float) -> None:
        super().__init__(clients, time_scale)
        self._calls: dict[int, Ref] = {}  # by attempt
        self._slow: set[int] = set()
        self._began: float | None = None

    def open(self, start: int, working: list[Attempt]) -> None:
        self._pause_for(self._clients.await_all)
        if self._began is None:
            # After a resume, the work that was under way is taken up where the clock stood.
            self._began = time.monotonic() - self._real(start)
            for attempt in working:
                self._model = share(self._sent[attempt.number])
                self.launch(attempt)
        self._clients.forget(self._issued, but=[attempt.serial for attempt in working])
        self._model = share(self._sent[self._number])

    def collect(self, log: RoundLog, measure: bool) -> Reply:
        self._pause_for(self._clients.await_all)
        return super().collect(log, measure)

    def finish(self) -> None:
        self._clients.cancel(_TASK_ID)
        if calls := [*self._calls.values()]:
            ray.wait(calls, num_returns=len(calls), timeout=10 * GRACE_SECONDS)

    def launch(self, attempt: Attempt) -> None:
        self._issued = max(self._issued, attempt.serial)
        if attempt.arrives:
            self.wait_until(attempt.wave.start)
            work = Work.of_invited(attempt.wave, attempt.number)
            own, delay = work.of(np.array([attempt.place])), self._real(attempt.end - self._now())
            actor = self._clients.actor_of(attempt.client)
            self._calls[attempt.serial] = actor.play.remote(
                _TASK_ID, attempt.serial, self._model, own, delay
            )

    def wait_until(self, time: int) -> None:
        self.idle(max(0, time - self._now()))

    def wait_for(self, attempt: Attempt) -> int:
        self.wait_until(attempt.end)
        call = self._calls.get(attempt.serial)
        if call is None or not attempt.arrives:
            self._calls.pop(attempt.serial, None)
            return attempt.end
        has_landed = self._clients.wait([call], 1, time.monotonic() + GRACE_SECONDS)
        if not has_landed:
            self._pause_for(self._clients.find_lost)  # Its actor may be frozen, and it not slow.
        if has_landed or self._clients.is_lost(attempt.client):
            took = self._clients.took(self._calls.pop(attempt.serial))
            end = attempt.wave.start + ticks(took / self._time_scale)
        else:
            end = self._now()
        if end > attempt.end and attempt.serial not in self._slow:
            self._slow.add(attempt.serial)
            self._overruns += 1
        return end

    def close(self, ended: list[Attempt]) -> None:
        self._update_ids = np.array([attempt.serial for attempt in ended], np.int64)
        self._slow -= {attempt.serial for attempt in ended}

    def _pause_for(self, wait: Callable[[], None]) -> None:
        """The wait for an actor is no client's time."""
        paused = time.monotonic()
        wait()
        if self._began is not None:
            self._began += time.monotonic() - paused

    def _now(self) -> int:
        assert self._began is not None
        return ticks((time.monotonic() - self._began) / self._time_scale)
