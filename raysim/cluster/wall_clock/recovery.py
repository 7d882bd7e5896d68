"""The fleet on the wall clock, where a run goes on while a lost actor is replaced.

Time that has really passed cannot be played again. So the driver keeps a copy of each client's
state, and hands it to the actor that takes over.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import ray

from raysim.cluster.actors.remote import LOSSES, Actor, Ref, RemoteClients
from raysim.engine.messages import CHUNK_BYTES, StateChunk, Stopped, Work
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Ints


class RecoveringClients(RemoteClients):
    def __init__(self, actors: list[Actor], hosts: Ints, stop: threading.Event) -> None:
        super().__init__(actors, hosts, stop)
        self._offered: dict[int, Array] = {}  # the new state of this round's clients
        self._kept: dict[int, Array] = {}
        self._newest = actors
        self._lost: set[Actor] = set()

    def replace_actors(self, actors: list[Actor]) -> None:
        """From another thread: the actors as they are now."""
        self._newest = actors

    def await_all(self) -> None:
        """Until no actor is known to be lost, and the new ones have their clients' state."""
        while self._actors != (newest := self._newest) or self._lost.intersection(newest):
            new = [at for at, actor in enumerate(newest) if actor != self._actors[at]]
            self._actors = newest
            for chunk in self._chunks([each for each in self._kept if self._hosts[each] in new]):
                self.restore(*chunk)
            if not new and self.stop.wait(0.05):
                raise Stopped

    def took(self, call: Ref) -> float:
        """How long a client really trained. If its actor is lost, `collect` will say so."""
        try:
            seconds: float | None = ray.get([call])[0]
        except LOSSES:
            self.find_lost()
            return 0.0
        if seconds is None:
            raise Stopped
        return seconds

    def collect(self, update_ids: Ints, work: Work, measure: bool) -> list[Reply]:
        replies: list[Reply] = self._gather(
            lambda: [
                actor.collect.remote(update_ids[own], work.of(own), measure)
                for actor, own in self._owning(work.clients)
            ]
        )
        for reply in replies:
            self._offered |= reply.states
        return replies

    def forget(self, up_to: int, but: list[int]) -> None:
        """Let the actors drop the updates with these ids."""
        for actor in self._actors:
            actor.forget.remote(up_to, np.array(but, np.int64))

    def commit(self, number: int, accepted: Ints, received: dict[int, Array]) -> None:
        offered, self._offered = self._offered, {}
        for client in accepted.tolist():
            self._kept[client] = state = offered[client].copy() if received else offered[client]
            for place, vector in received.items():
                state[place] = vector
        for chunk in self._chunks(accepted.tolist()):
            self.restore(*chunk)

    def states(self) -> Iterator[StateChunk]:
        return self._chunks([*self._kept])

    def restore(self, clients: Ints, states: Array) -> None:
        self._kept.update(zip(clients.tolist(), states, strict=True))
        try:
            super().restore(clients, states)
        except LOSSES:
            self.find_lost()  # Its successor is given everything.

    def _chunks(self, clients: list[int]) -> Iterator[StateChunk]:
        size = max(1, CHUNK_BYTES // self._kept[clients[0]].nbytes) if clients else 1
        for some in (clients[first : first + size] for first in range(0, len(clients), size)):
            yield np.array(some), np.stack([self._kept[client] for client in some])

    def _gather(self, calls: Callable[[], list[Ref]]) -> list[Any]:
        while True:
            self.await_all()
            try:
                return super()._gather(calls)
            except LOSSES:
                self.find_lost()

    def is_lost(self, client: int) -> bool:
        return self.actor_of(client) in self._lost

    def find_lost(self) -> None:
        """A frozen actor holds this up until it answers, or the caller has ended it."""
        for actor in set(self._actors) - self._lost:
            try:
                ray.get(actor.heartbeat.options(concurrency_group="watch").remote())
            except LOSSES:
                self._lost.add(actor)
                ray.kill(actor)  # If it was only out of reach, the caller must see it as lost too.
