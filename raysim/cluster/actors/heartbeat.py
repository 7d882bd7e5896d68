"""How the caller notices that an actor is dead, silent or stuck."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import ray
from ray.exceptions import RayError

from raysim.cluster.actors.remote import Actor, Ref
from raysim.results.progress import Progress

SILENT_SECONDS = 60
_HEARTBEAT_SECONDS = 1.0
_LONGEST_LOOK = (
    2.0  # A longer gap means that the caller was asleep, and is not held against anyone.
)


@dataclass(frozen=True)
class Heartbeat:
    beats: int
    is_busy: bool
    progress: Progress | None = None  # the driver's


class StopSignal(threading.Event):
    """An actor's signal to stop. Work looks at it at every step, so each look is a sign of life."""

    def __init__(self) -> None:
        super().__init__()
        self._beats = self._busy = 0

    def is_set(self) -> bool:
        self._beats += 1
        return super().is_set()

    def wait(self, timeout: float | None = None) -> bool:
        until = time.monotonic() + (timeout or 0)
        while not self.is_set() and (left := until - time.monotonic()) > 0:
            super().wait(min(left, 0.25))
        return self.is_set()

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        self._beats, self._busy = self._beats + 1, self._busy + 1
        try:
            yield
        finally:
            self._busy -= 1

    def heartbeat(self, progress: Progress | None = None) -> Heartbeat:
        return Heartbeat(self._beats, self._busy > 0, progress)


@dataclass
class _Monitored:
    actor: Actor
    call: Ref | None = None
    heartbeat: Heartbeat | None = None
    silent: float = _HEARTBEAT_SECONDS  # seconds since its last answer
    stuck: float = 0.0  # seconds since its last step


class Monitor:
    """The first actor is the driver."""

    def __init__(self, actors: list[Actor], hang_timeout: float) -> None:
        self._watched, self._timeout = [_Monitored(actor) for actor in actors], hang_timeout
        self._looked = time.monotonic()

    @property
    def progress(self) -> Progress | None:
        heartbeat = self._watched[0].heartbeat
        return heartbeat.progress if heartbeat else None

    @property
    def has_heard_all(self) -> bool:
        return all(each.heartbeat for each in self._watched)

    def look(self) -> dict[int, str]:
        """The actors that are lost, by their place, with what became of each."""
        now, lost = time.monotonic(), {}
        passed, self._looked = min(now - self._looked, _LONGEST_LOOK), now
        calls = [each.call for each in self._watched if each.call]
        answered = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ())
        patience = min(SILENT_SECONDS, self._timeout) + _HEARTBEAT_SECONDS
        for at, each in enumerate(self._watched):
            each.silent, each.stuck = each.silent + passed, each.stuck + passed
            if each.call in answered:
                try:
                    heartbeat: Heartbeat = ray.get([each.call])[0]
                except RayError:
                    lost[at] = "it was killed, ran out of memory, or its node went away"
                    continue
                if not (
                    heartbeat.is_busy and each.heartbeat and each.heartbeat.beats == heartbeat.beats
                ):
                    each.stuck = 0.0
                each.call, each.heartbeat, each.silent = None, heartbeat, 0.0
                if each.stuck > self._timeout:
                    lost[at] = f"it took no step for {self._timeout:g} s, which is hang_timeout"
            elif each.silent > patience + _HEARTBEAT_SECONDS:
                lost[at] = f"it did not answer for {each.silent:.0f} s"
            if each.call is None and (at == 0 or each.silent >= _HEARTBEAT_SECONDS):
                each.call = each.actor.heartbeat.options(concurrency_group="watch").remote()
        return lost
