"""The fleet as the driver reaches it: one call per actor, and waits that can be stopped."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import ray
from ray.exceptions import (
    GetTimeoutError,
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RaySystemError,
    RayTaskError,
)

from raysim.cluster.actors.packing import inline_bytes, packed, unpacked
from raysim.engine.balance import parts_of, trainers_of
from raysim.engine.messages import (
    Effort,
    OwnModels,
    Question,
    Scores,
    StateChunk,
    Stopped,
    Weights,
    Work,
)
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Bools, Floats, Ints
from raysim.util.errors import InputError

Ref = Any  # ray.ObjectRef
Actor = Any  # ray.actor.ActorHandle

# Faults of the machines, as against those of the code that ran on them.
LOSSES = (RayActorError, ObjectLostError, OutOfMemoryError, NodeDiedError)

_POLL_SECONDS = 0.2
_INLINE_BYTES = 64 * 1024


class RemoteClients:
    def __init__(
        self, actors: list[Actor], hosts: Ints, stop: threading.Event, teams: Ints | None = None
    ) -> None:
        """`hosts` is [clients]: the place of each one's actor.

        `teams` is [actors], and those with the same number can read each other's shards. With none,
        a round's work is not even cut.
        """
        self._actors, self._hosts, self.stop, self._teams = actors, hosts, stop, teams
        self._effort: Effort | None = None

    def actor_of(self, client: int) -> Actor:
        return self._actors[self._hosts[client]]

    def ask(self, question: Question, model: Weights, number: int, clients: Ints) -> Array:
        shared = share(model)
        parts = self._gather(
            lambda: [
                actor.ask.remote(question, shared, number, clients[own])
                for actor, own in self._owning(clients)
            ]
        )
        answers = np.empty(len(clients))
        answers[np.argsort(self._hosts[clients], kind="stable")] = np.concatenate(parts)
        return answers

    def balance_by(self, effort: Effort) -> None:
        self._effort = None if self._teams is None else effort

    def train(self, sent: Weights, work: Work, measure: bool) -> list[Reply]:
        return [*self.start_training(sent, work, measure)]

    def start_training(self, sent: Weights, work: Work, measure: bool) -> Iterator[Reply]:
        parts = parts_of(work, self._hosts[work.clients], len(self._actors), self._effort)
        trainers = trainers_of(parts, self._teams, self._effort)
        given: dict[int, list[Work]] = {}
        for part, at in zip(parts, trainers, strict=True):
            given.setdefault(at, []).append(part.work)
        # Each call has a copy of a model that is sent within it, so that suits only a few calls.
        is_inline = sent.nbytes <= max(_INLINE_BYTES, inline_bytes() * min(1, 4 / len(given)))
        shared = packed(sent) if is_inline else ray.put(sent)
        calls = [self._actors[at].train.remote(shared, packed(given[at]), measure) for at in given]

        def in_order() -> Iterator[Reply]:
            answers = self._gather(lambda: calls)
            replies = {at: iter(unpacked(each)) for at, each in zip(given, answers, strict=True)}
            for at in trainers:
                yield next(replies[at])

        return in_order()

    def evaluate(self, model: Weights) -> list[Scores]:
        shared = share(model)
        return self._gather(lambda: [actor.evaluate.remote(shared) for actor in self._actors])

    def personalize(self, shared: Weights, clients: Ints) -> list[tuple[OwnModels, Scores]]:
        model = share(shared)
        return self._gather(
            lambda: [
                actor.personalize.remote(model, clients[own])
                for actor, own in self._owning(clients)
            ]
        )

    def compare(self, shared: Weights, own: OwnModels) -> list[Floats]:
        model, models = share(shared), ray.put(own)
        return self._gather(lambda: [actor.compare.remote(model, models) for actor in self._actors])

    # The next three go on when the run is told to stop, since its checkpoint depends on them.

    def commit(self, number: int, accepted: Ints, received: dict[int, Array]) -> None:
        hosts = self._hosts[accepted]
        actors = enumerate(self._actors)
        ray.get(
            [actor.commit.remote(number, accepted[hosts == at], received) for at, actor in actors]
        )

    def states(self) -> Iterator[StateChunk]:
        for actor in self._actors:
            first = 0
            while chunk := ray.get(actor.chunk.remote(first)):
                first += len(chunk[0])
                self.stop.is_set()  # a sign of life
                yield chunk

    def restore(self, clients: Ints, states: Array) -> None:
        owning = self._owning(clients)
        ray.get([actor.restore.remote(clients[own], states[own]) for actor, own in owning])

    def cancel(self, task_id: int) -> None:
        calls = [actor.cancel.remote(task_id) for actor in self._actors]
        ray.wait(calls, num_returns=len(calls), timeout=_POLL_SECONDS * 10)

    def wait(self, calls: list[Ref], count: int, until: float) -> list[Ref]:
        """The calls that have answered, once `count` have or `time.monotonic()` is `until`."""
        while calls:
            left = until - time.monotonic()
            timeout = min(max(left, 0), _POLL_SECONDS)
            ready: list[Ref] = ray.wait(calls, num_returns=count, timeout=timeout)[0]
            if len(ready) == count or left <= _POLL_SECONDS:
                return ready
            if self.stop.is_set():
                raise Stopped
        return []

    def _owning(self, clients: Ints) -> Iterator[tuple[Actor, Bools]]:
        hosts = self._hosts[clients]
        return ((self._actors[host], hosts == host) for host in np.unique(hosts))

    def _gather(self, calls: Callable[[], list[Ref]]) -> list[Any]:
        made = calls()
        while True:
            with contextlib.suppress(GetTimeoutError):
                answers: list[Any] = ray.get(made, timeout=_POLL_SECONDS)
                return answers
            if self.stop.is_set():
                raise Stopped


def share(model: Weights) -> Ref:
    """A large model goes into the object store once; a small one is cheaper sent along."""
    return ray.put(model) if model.nbytes > _INLINE_BYTES else model


def cause_of(error: BaseException) -> BaseException:
    while isinstance(error, RayTaskError):
        error = error.cause
    # So Ray wraps what was raised as an argument was unpickled.
    inner = error.client_exc if isinstance(error, RaySystemError) else None
    return inner if isinstance(inner, InputError) else error
