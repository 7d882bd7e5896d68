"""The driver actor: it holds the model, runs the rounds and writes the tables.

The engine is imported inside the actor, so that the caller never pays for importing torch.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from raysim.cluster.actors.heartbeat import Heartbeat, StopSignal
from raysim.cluster.actors.mailbox import Mailbox
from raysim.cluster.actors.process import location, set_up_process
from raysim.cluster.actors.remote import Actor, RemoteClients
from raysim.cluster.wall_clock.asynchronous import AsyncWallClock
from raysim.cluster.wall_clock.recovery import RecoveringClients
from raysim.cluster.wall_clock.synchronous import SyncWallClock
from raysim.engine.clock import VirtualClock
from raysim.engine.messages import Row
from raysim.engine.setup import Setup
from raysim.fleet.traces.assign import Recorded
from raysim.job.user_code.methods import methods_of
from raysim.results.locks import sole_driver
from raysim.results.progress import Ending
from raysim.util.arrays import Ints

if TYPE_CHECKING:
    from raysim.engine.simulation import Simulation


class DriverActor:
    """All but `load` and `run` are called on other threads, while `run` is at work."""

    def __init__(self) -> None:
        set_up_process(threads=1)
        self._stop = StopSignal()
        self._simulation: Simulation | None = None

    def load(
        self,
        setup: Setup,
        recorded: Recorded,
        actors: list[Actor],
        hosts: Ints,
        teams: Ints | None,
        checkpoint_every: float | None,
    ) -> dict[str, Any]:
        from raysim.engine.simulation import Simulation

        setup = replace(setup, recorded=recorded)
        job, self._folder, self._simulation = setup.job, setup.folder, None
        self._stop.clear()
        clients: RemoteClients
        clock: VirtualClock
        if job.clock == "wall":
            clients = self._recovering = RecoveringClients(actors, hosts, self._stop)
            if methods_of(job).schedule.method.asynchronous:
                clock = AsyncWallClock(clients, job.time_scale)
            else:
                clock = SyncWallClock(clients, job.time_scale, job.round.carries)
        else:
            clients = RemoteClients(actors, hosts, self._stop, teams)
            clock = VirtualClock(clients)
        self._mailbox = Mailbox(self._stop)
        self._simulation = Simulation(setup, clients, clock, self._stop, checkpoint_every)
        return {"role": "driver", **location()}

    def run(self, has_callbacks: bool) -> Ending:
        assert self._simulation
        with sole_driver(self._folder), self._stop.busy():
            return self._simulation.run(self._mailbox.ask if has_callbacks else None)

    def exchange(self, answer: bool | None) -> Row | None:
        return self._mailbox.exchange(answer)

    def heartbeat(self) -> Heartbeat:
        simulation = self._simulation
        return self._stop.heartbeat(simulation.progress if simulation else None)

    def halt(self) -> None:
        self._stop.set()

    def replace_actors(self, actors: list[Actor]) -> None:
        self._recovering.replace_actors(actors)
