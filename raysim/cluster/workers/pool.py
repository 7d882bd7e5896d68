"""Workers that take calls from one queue. One that is lost is replaced."""

import collections
import contextlib
import time
from typing import Self

import ray
from ray.exceptions import RayError

from raysim.cluster.actors.pool import START_SECONDS, Lost
from raysim.cluster.backend import MOST_LOSSES, STOP_SECONDS
from raysim.cluster.runtime.processes import signals_deferred
from raysim.cluster.workers.call import Answer, Call
from raysim.cluster.workers.sizing import Size
from raysim.cluster.workers.worker import Attempt, Worker
from raysim.engine.messages import Stopped
from raysim.job.schema.cluster import Resources
from raysim.util.errors import InputError, MachineError

_POLL_SECONDS = 0.25
_RELEASE_SECONDS = 5


class WorkerPool:
    """Calls go to the workers that have started, so one that finds no room delays nothing."""

    def __init__(self, size: Size, trains: bool, resources: Resources) -> None:
        self.size, self._trains, self._resources = size, trains, resources
        self._workers: list[Worker] = []
        self._queue = collections.deque[Attempt]()
        self._answers: list[tuple[Call, Answer]] = []
        self._lost_starting = 0

    def __enter__(self) -> Self:
        self._workers = [self._new_worker() for _ in range(self.size.workers)]
        self._had_one = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        """End the workers, and see their CPUs come back, so that the next job finds them free."""
        with signals_deferred(), contextlib.suppress(RayError):
            held = self.size.cpus * self.ready
            expected = min(_free_cpus() + held, ray.cluster_resources().get("CPU", 0))
            for worker in self._workers:
                worker.kill()
            until = time.monotonic() + _RELEASE_SECONDS
            while _free_cpus() < expected - 1e-6 and time.monotonic() < until:
                time.sleep(0.02)

    @property
    def ready(self) -> int:
        return sum(bool(worker.where) for worker in self._workers)

    @property
    def calls(self) -> int:
        """How many are queued or under way."""
        return len(self._queue) + sum(bool(worker.attempt) for worker in self._workers)

    def submit(self, call: Call) -> None:
        self._queue.append(Attempt(call))
        self._hand_out()

    def answers(self, wait: bool) -> list[tuple[Call, Answer]]:
        """Of the calls that have ended. It waits for a moment at most, so there may be none."""
        if not self._answers:
            self._look(_POLL_SECONDS if wait else 0)
            self._hand_out()
        if self.ready:
            self._had_one = time.monotonic()
        elif time.monotonic() > self._had_one + (most := self._resources.wait + START_SECONDS):
            raise MachineError(f"No worker started within {most:g} s. Is the cluster in use?")
        answers, self._answers = self._answers, []
        return answers

    def halt(self) -> None:
        """Drop the queue, stop the calls that are under way, and give them time to save."""
        self._queue.clear()
        for worker in self._workers:
            if worker.attempt:
                worker.attempt.error = Stopped()
        until = time.monotonic() + STOP_SECONDS
        while self.calls and time.monotonic() < until:
            self._look(_POLL_SECONDS)

    def _new_worker(self) -> Worker:
        return Worker(self.size, self._trains, self._resources.hang_timeout)

    def _hand_out(self) -> None:
        for worker in self._workers:
            if self._queue and worker.where and not worker.attempt:
                attempt = self._queue.popleft()
                try:
                    worker.begin(attempt)
                except (InputError, OSError) as error:
                    self._answers.append((attempt.call, Answer(error=error)))

    def _look(self, seconds: float) -> None:
        ready = set()
        awaited = [ref for worker in self._workers for ref in worker.awaited]
        if awaited and ray.wait(awaited, timeout=seconds)[0]:
            ready = set(ray.wait(awaited, num_returns=len(awaited), timeout=0)[0])
        for at, worker in enumerate(self._workers):
            attempt = worker.attempt
            try:
                if (answer := worker.look(ready)) and attempt:
                    self._answers.append((attempt.call, answer))
            except Lost as lost:
                worker.kill()
                self._workers[at] = self._new_worker()
                self._after_loss(attempt, lost)

    def _after_loss(self, attempt: Attempt | None, lost: Lost) -> None:
        if not attempt:
            self._lost_starting += 1
            if self._lost_starting >= MOST_LOSSES * self.size.workers:
                raise MachineError(f"{lost}, {self._lost_starting} times. Did memory run out?")
            return
        attempt.losses += 1
        if attempt.losses >= MOST_LOSSES and not attempt.error:
            attempt.error = MachineError(
                f"{lost}. That makes {MOST_LOSSES} lost processes with the run getting no further."
            )
        if attempt.error:
            self._answers.append((attempt.call, Answer(error=attempt.error)))
        else:
            self._queue.appendleft(attempt)
            attempt.call.lost(str(lost))


def _free_cpus() -> float:
    free: float = ray.available_resources().get("CPU", 0)
    return free
