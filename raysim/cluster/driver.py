"""The driver actor: it holds the model, runs the rounds and writes the tables.

The engine is imported inside the actor, so that the caller never pays for importing torch.
"""

import threading
from typing import Any

from raysim.cluster.process import settle, whereabouts
from raysim.cluster.remote import Actor, RemoteClients
from raysim.cluster.streaming import StreamingClock
from raysim.cluster.wall import WallClock
from raysim.engine.clock import Clock, VirtualClock
from raysim.engine.setup import Setup
from raysim.results.progress import Ending, Progress


class DriverActor:
    """Threaded: `progress` and `stop` answer while `run` is at work."""

    def __init__(self) -> None:
        settle(threads=1)

    def load(self, setup: Setup, actors: list[Actor]) -> dict[str, Any]:
        from raysim.engine.simulation import Simulation

        self._stop = threading.Event()
        clients = RemoteClients(actors, self._stop)
        job = setup.job
        wall = StreamingClock if "fedbuff" in job.algorithm.name else WallClock
        clock: Clock = (
            wall(clients, job.time_scale) if job.clock == "wall" else VirtualClock(clients)
        )
        self._simulation = Simulation(setup, clients, clock, self._stop)
        return {"role": "driver", **whereabouts()}

    def run(self) -> Ending:
        return self._simulation.run()

    def progress(self) -> Progress:
        return self._simulation.progress

    def stop(self) -> None:
        self._stop.set()
