"""One worker as the caller sees it: starting, idle, or at work on a call."""

import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from raysim.cluster.actors.heartbeat import Monitor
from raysim.cluster.actors.pool import Lost, plain
from raysim.cluster.actors.remote import LOSSES, Ref, cause_of
from raysim.cluster.actors.shipping import Parcel
from raysim.cluster.workers.actor import WorkerActor
from raysim.cluster.workers.call import Answer, Call
from raysim.cluster.workers.mirror import Changes, Mirror
from raysim.cluster.workers.sizing import Size
from raysim.util.errors import InputError, MachineError, RunError

_WATCH_SECONDS, _MIRROR_SECONDS = 0.2, 1.0
_KILLED = "it was killed, ran out of memory, or its node went away"
_actor: Any = ray.remote(concurrency_groups={"watch": 1, "callbacks": 2, "files": 1})(WorkerActor)  # type: ignore[call-overload]


@dataclass
class Attempt:
    """A call, and how it has fared on this worker and on earlier ones."""

    call: Call
    losses: int = 0  # in a row, with the call getting no further
    furthest: int = 0  # updates
    error: BaseException | None = None  # for which the caller is stopping it


class Worker:
    def __init__(self, size: Size, trains: bool, hang_timeout: float) -> None:
        options = {"num_cpus": size.cpus, "memory": size.memory or None}
        threads = size.threads if trains else None
        self._actor = _actor.options(**options, enable_task_events=False).remote(threads)
        self._hang_timeout, self._cpus = hang_timeout, size.cpus
        self.where: dict[str, Any] = {}  # once it has started
        self.attempt: Attempt | None = None
        self._answer: Ref = self._actor.where.remote()
        self._number = 0  # of its latest call
        self._row: Ref = None
        self._changes: Ref = None

    @property
    def awaited(self) -> list[Ref]:
        return [ref for ref in (self._answer, self._row, self._changes) if ref]

    def begin(self, attempt: Attempt) -> None:
        call = attempt.call
        is_here = self.where["node"] == ray.get_runtime_context().get_node_id()
        folder: Path | Changes = call.folder.resolve() if call.folder else Path()
        self._is_mirrored = bool(call.folder) and not is_here
        if call.folder and self._is_mirrored:
            folder = Mirror(call.folder, None if call.reads_weights else ".safetensors").changes()
        work = ray.put(Parcel((call.function, call.arguments)))
        call.started({**self.where, "cpus": self._cpus})
        self._number += 1
        self._answer = self._actor.call.remote(
            self._number, work, folder, call.callback is not None
        )
        self._monitor = Monitor([self._actor], self._hang_timeout)
        self._watched = self._mirrored = time.monotonic()
        self.attempt = attempt
        if call.callback:
            self._ask_for_row(None)

    def look(self, ready: set[Ref]) -> Answer | None:
        """Deal with what it has sent. Returns its call's answer, if any. Raises `Lost`."""
        if not self.attempt:
            if self._answer in ready:
                self._come_up()
            return None
        attempt = self.attempt
        try:
            if self._answer in ready:
                return self._end(attempt)
            if self._changes in ready:
                self._take_changes(attempt.call)
            if self._row in ready:
                self._answer_row(attempt)
            if time.monotonic() > self._watched + _WATCH_SECONDS:
                self._watch(attempt)
        except RayError as error:
            if isinstance(cause := cause_of(error), LOSSES):
                raise Lost(self._loss(_KILLED)) from None
            self.attempt = self._answer = self._row = self._changes = None
            return Answer(error=cause if isinstance(cause, InputError) else RunError(plain(error)))
        except Lost:
            raise
        except Exception as error:  # A callback raised, or the caller's disk is full.
            attempt.error = attempt.error or error
        return None

    def kill(self) -> None:
        ray.kill(self._actor)

    def _come_up(self) -> None:
        try:
            where, self._answer = ray.get([self._answer])[0], None
        except RayError as error:
            if getattr(error, "actor_init_failed", False):
                raise MachineError(f"A worker could not start. {plain(error)}") from None
            raise Lost("A worker was lost as it started") from None
        if where["raysim"] != (ours := metadata.version("raysim-fl")):
            raise MachineError(
                f"The node at {where['address']} has raysim {where['raysim']}, and this one "
                f"{ours}. Install the same on both."
            )
        self.where = where

    def _watch(self, attempt: Attempt) -> None:
        self._watched = now = time.monotonic()
        for how in self._monitor.look().values():
            raise Lost(self._loss(how))
        if self._is_mirrored and not self._changes and now > self._mirrored + _MIRROR_SECONDS:
            self._changes = self._actor.changes.options(concurrency_group="files").remote()
        if attempt.error:
            # Again each time, as the call may not have begun when the first one arrived.
            self._actor.halt.options(concurrency_group="watch").remote(self._number)
        elif progress := self._monitor.progress:
            attempt.call.progress(progress)
            if progress.accepted > attempt.furthest:
                attempt.losses, attempt.furthest = 0, progress.accepted

    def _answer_row(self, attempt: Attempt) -> None:
        asked, self._row = self._row, None
        row, callback = ray.get([asked])[0], attempt.call.callback
        if callback and not attempt.error:
            self._ask_for_row(callback(row) if row else None)

    def _ask_for_row(self, answer: bool | None) -> None:
        exchange = self._actor.exchange.options(concurrency_group="callbacks")
        self._row = exchange.remote(self._number, answer)

    def _take_changes(self, call: Call) -> None:
        asked, self._changes, self._mirrored = self._changes, None, time.monotonic()
        if asked and call.folder:
            ray.get([asked])[0].apply(call.folder)

    def _end(self, attempt: Attempt) -> Answer:
        answer: Answer
        answer, last = ray.get([self._answer])[0]
        try:
            self._take_changes(attempt.call)
            if attempt.call.folder:
                last.apply(attempt.call.folder)
        except OSError as error:
            answer = Answer(error=error)
        self.attempt = self._answer = self._row = None
        return Answer(error=attempt.error) if attempt.error else answer

    def _loss(self, how: str) -> str:
        return f"A worker was lost (process {self.where['pid']}): {how}"
