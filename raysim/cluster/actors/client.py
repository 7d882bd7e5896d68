"""The client actor: one client, or many, with their shards and their delays.

The engine is imported inside the actor, so that the caller never pays for importing torch.
"""

import contextlib
import functools
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from raysim.cluster.actors.heartbeat import Heartbeat, StopSignal
from raysim.cluster.actors.packing import packed, unpacked
from raysim.cluster.actors.process import location, set_up_process
from raysim.cluster.wall_clock.delays import Delays
from raysim.cluster.wall_clock.held import Held
from raysim.data.shards import Shards, StoredShards
from raysim.data.sources.function import Recipe, Survey
from raysim.engine.messages import OwnModels, Question, Scores, StateChunk, Weights, Work
from raysim.engine.setup import Setup
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.errors import RunError


class ClientActor:
    """`heartbeat` and `halt` have a thread of their own, so they answer during training."""

    def __init__(self, cpus: float, gpus: float, threads: int) -> None:
        set_up_process(threads)
        import torch

        from raysim.engine.client.device import repeatable

        self._stop = StopSignal()
        self._made: dict[str, StoredShards] = {}
        self._resources = {"cpus": cpus, "gpus": gpus}
        self._device = "cuda" if gpus and torch.cuda.is_available() else "cpu"
        self._for_life = contextlib.ExitStack()
        self._for_life.enter_context(repeatable(self._device))

    async def heartbeat(self) -> Heartbeat:
        return self._stop.heartbeat()

    async def halt(self) -> None:
        """End what it is doing at the next step. It takes on nothing more until it is loaded."""
        self._stop.set()

    async def survey(self, recipe: Recipe, clients: Ints) -> Survey:
        """Have the user's function make these clients' shards, and keep them."""
        return Survey.of(self._made_by(recipe, clients))

    async def load(
        self, setup: Setup, shards: Shards, clients: Ints, threads: int
    ) -> dict[str, Any]:
        """Take on a job's clients, in place of any earlier ones. `shards` may have others too."""
        import torch

        from raysim.engine.client.device import computing
        from raysim.engine.client.host import Host

        torch.set_num_threads(threads)
        self._stop.clear()
        job, data_summary = setup.job, setup.data_summary
        vars(self).pop("_host", None)  # The old rows go before the new ones come.
        if isinstance(shards, Recipe):
            shards = self._made_by(shards, clients)
            if not np.array_equal(shards.train.counts, data_summary.train_rows[clients]):
                raise RunError("data.source returned other rows when it was called again.")
        self._computing = functools.partial(computing, self._device, job)
        with self._computing():
            self._host = Host(
                job, data_summary, shards, clients, self._device, setup.model_spec, self._stop
            )
        if job.clock == "wall":
            self._delays, self._held = Delays(), Held()
            await self._delays.play(0, self._warm_up, 0)
        about = {"clients": len(clients), "device": self._device, "threads": threads}
        return {"role": "client", **location(), **about, **self._resources}

    async def train(
        self, sent: Weights | bytes, parts: list[Work] | bytes, measure: bool
    ) -> list[Reply] | bytes:
        model = unpacked(sent)
        with self._stop.busy(), self._computing():
            return packed([self._host.train(model, work, measure) for work in unpacked(parts)])

    async def ask(self, question: Question, model: Weights, number: int, clients: Ints) -> Array:
        with self._stop.busy(), self._computing():
            return self._host.answer(question, model, number, clients)

    async def evaluate(self, model: Weights) -> Scores:
        with self._stop.busy(), self._computing():
            return self._host.evaluate(model)

    async def personalize(self, shared: Weights, clients: Ints) -> tuple[OwnModels, Scores]:
        with self._stop.busy(), self._computing():
            return self._host.personalize(shared, clients)

    async def compare(self, shared: Weights, own: OwnModels) -> Floats:
        with self._stop.busy(), self._computing():
            return self._host.comparer.sums(shared, own)

    async def commit(self, number: int, accepted: Ints, received: dict[int, Array]) -> None:
        self._host.states.commit(number, accepted, received)

    async def chunk(self, first: int) -> StateChunk | None:
        return self._host.states.chunk(first)

    async def restore(self, clients: Ints, states: Array) -> None:
        self._host.states.restore(clients, states)

    async def play(
        self, task_id: int, update_id: int, sent: Weights, work: Work, delay: float
    ) -> float | None:
        """One client's work on the wall clock: how long it really trained, unless cancelled.

        `task_id` cancels this call. `update_id` fetches its result.
        """
        host, held = self._host, self._held

        def train(stop: threading.Event) -> Reply:
            with self._stop.busy(), self._computing():
                reply = host.train(sent, work, True, stop)
            return replace(reply, states=host.states.withdraw(work.number, int(work.clients[0])))

        played = await self._delays.play(task_id, train, delay)
        if played is None:
            return None
        held.keep(update_id, played[0])
        return played[1]

    async def collect(self, update_ids: Ints, work: Work, measure: bool) -> Reply:
        return self._held.summed(update_ids, work, measure)

    async def forget(self, up_to: int, but: Ints) -> None:
        self._held.forget(up_to, but)

    async def cancel(self, number: int) -> None:
        self._delays.cancel(number)

    def _warm_up(self, _: threading.Event) -> Reply:
        with self._computing():
            return self._host.warm_up()

    def _made_by(self, recipe: Recipe, clients: Ints) -> StoredShards:
        kept = self._made.get(recipe.token)
        if kept is None or not np.array_equal(kept.clients, clients):
            self._made.clear()
            with self._stop.busy():
                self._made[recipe.token] = recipe.made(clients, self._stop.is_set)
        return self._made[recipe.token]
