"""The client actor: one client, or many, with their shards and their delays.

The engine is imported inside the actor, so that the caller never pays for importing torch.
"""

import functools
from typing import Any

from raysim.arrays import Array, Ints
from raysim.cluster.delays import Delays
from raysim.cluster.process import settle, whereabouts
from raysim.data.shards import Census, Shards
from raysim.engine.messages import Question, Reply, Scores, Work
from raysim.job.schema import Job


class ClientActor:
    def __init__(self, cpus: float, gpus: float) -> None:
        import torch

        settle(threads=max(1, int(cpus)))
        self._resources = {"cpus": cpus, "gpus": gpus}
        self._device = "cuda" if gpus and torch.cuda.is_available() else "cpu"
        if self._device == "cuda":
            torch.backends.cudnn.deterministic = True
            torch.backends.cudnn.allow_tf32 = False

    async def load(self, job: Job, census: Census, shards: Shards, clients: Ints) -> dict[str, Any]:
        """Take on a job's clients, in place of any earlier ones."""
        from raysim.engine.host import Host

        self._host = Host(job, census, shards, clients, self._device)
        if job.clock == "wall":
            self._delays = Delays()
            await self._delays.play(0, lambda _: self._host.warm_up(), 0)
        about = {"clients": len(clients), "device": self._device, **self._resources}
        return {"role": "client", **whereabouts(), **about}

    async def train(self, sent: Array, work: Work, measure: bool) -> Reply:
        return self._host.train(sent, work, measure)

    async def ask(self, question: Question, model: Array, number: int, clients: Ints) -> Array:
        return (self._host.losses if question == "losses" else self._host.steps)(
            model, number, clients
        )

    async def commit(self, number: int, accepted: Ints) -> None:
        self._host.states.commit(number, accepted)

    async def evaluate(self, model: Array) -> Scores:
        return self._host.evaluate(model)

    async def play(
        self, race: int, sent: Array, work: Work, delay: float
    ) -> tuple[Reply, float] | None:
        """One client's work on the wall clock. `race` is the number by which it is called off."""
        train = functools.partial(self._host.train, sent, work, True)
        return await self._delays.play(race, train, delay)

    async def call_off(self, number: int) -> None:
        self._delays.call_off(number)
