"""`--actors 0`: the same engine in the calling process, with no Ray, where a debugger works."""

import bdb
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from raysim.data.shards import Shards
from raysim.data.sources.function import Recipe, Survey
from raysim.engine.backends.backend import Actors, Listeners
from raysim.engine.backends.memory import check_state_fits, check_updates_fit, update_bytes
from raysim.engine.balance import parts_of
from raysim.engine.client.device import computing, repeatable
from raysim.engine.client.host import Host
from raysim.engine.clock import SleepingClock, VirtualClock
from raysim.engine.messages import Effort, OwnModels, Question, Scores, StateChunk, Weights, Work
from raysim.engine.setup import Setup
from raysim.engine.simulation import Simulation
from raysim.job.schema.cluster import Resources
from raysim.results.locks import sole_driver
from raysim.results.progress import Ending
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Bools, Floats, Ints
from raysim.util.errors import InputError
from raysim.util.machine import MOST_THREADS_BY_DEFAULT, free_memory, usable_cpus

T = TypeVar("T")


class InProcess:
    """The backend, and also the fleet as the round reaches it.

    Clients compute on as many threads as one actor would, and the server on one, as the driver
    does. So the results are those of one actor, to the bit.
    """

    trains = True

    def __init__(
        self,
        resources: Resources,
        threads: int | None = None,
        hosts: int = 1,
        stop: threading.Event | None = None,
    ) -> None:
        """With several `hosts`, clients are assigned to them as they would be to this many actors.

        Setting `stop` ends a run at its next step, with the rounds that it has finished saved.
        """
        self.resources, self._host_count, self._given_stop = resources, hosts, stop
        cpus = resources.cpus_per_actor or min(
            MOST_THREADS_BY_DEFAULT, resources.cpus or usable_cpus()
        )
        self._threads = threads or max(1, int(cpus))
        self._device = "cuda" if resources.gpus_per_actor else "cpu"

    def survey(self, recipe: Recipe) -> list[Survey]:
        return recipe.survey_here()

    def check(self, setup: Setup, shards: Shards) -> None:
        if self._device == "cuda" and not torch.cuda.is_available():
            raise InputError("gpus_per_actor: torch finds no GPU here. Use 0 to train on the CPU.")
        check_state_fits(setup.job, update_bytes(setup), free_memory())
        check_updates_fit(setup)

    def load(self, setup: Setup, shards: Shards) -> Actors:
        job, self._setup, self._stop = setup.job, setup, self._given_stop or threading.Event()
        dealt = [np.arange(at, job.clients, self._host_count) for at in range(self._host_count)]
        own = shards.made if isinstance(shards, Recipe) else shards.only
        self._effort: Effort | None = None
        self._stays = isinstance(shards, Recipe) or self._device == "cuda"
        summary, spec = setup.data_summary, setup.model_spec
        with computing(self._device, job):
            self.hosts = [
                Host(job, summary, own(each), each, self._device, spec, self._stop)
                for each in dealt[: job.clients]
            ]
        about = {"clients": job.clients, "device": self._device, "threads": self._threads}
        return [{"role": "client", "pid": os.getpid(), **about}]

    def run(self, listeners: Listeners) -> Ending:
        job, every = self._setup.job, self.resources.checkpoint_every
        clock = VirtualClock(self)
        if job.clock == "wall":
            clock = SleepingClock(self, job.time_scale, self._stop)
        with contextlib.ExitStack() as stack:
            stack.enter_context(sole_driver(self._setup.folder))
            stack.enter_context(_torch_threads(1))
            stack.enter_context(_stopped_by_signals(self._stop))
            if os.environ.get("PYTHONBREAKPOINT", "").startswith("ray."):
                # An earlier Ray in this program left its own debugger there, which needs an actor.
                stack.callback(os.environ.update, PYTHONBREAKPOINT=os.environ["PYTHONBREAKPOINT"])
                del os.environ["PYTHONBREAKPOINT"]
            stack.enter_context(repeatable(self._device))
            self.simulation = Simulation(
                self._setup, self, clock, self._stop, every, listeners.progress
            )
            try:
                return self.simulation.run(listeners.callback)
            except bdb.BdbQuit:  # Quitting the debugger is as Ctrl-C.
                raise KeyboardInterrupt from None

    def ask(self, question: Question, model: Weights, number: int, clients: Ints) -> Array:
        answers = np.empty(len(clients))
        for host, own in self._owning(clients):
            with self._computing():
                answers[own] = host.answer(question, model, number, clients[own])
        return answers

    def balance_by(self, effort: Effort) -> None:
        """Several hosts then cut a round's work as actors do, so that it rounds the same."""
        self._effort = None if self._stays or len(self.hosts) == 1 else effort

    def train(self, sent: Weights, work: Work, measure: bool) -> list[Reply]:
        parts = parts_of(work, work.clients % self._host_count, len(self.hosts), self._effort)
        with self._computing():
            return [self.hosts[part.owner].train(sent, part.work, measure) for part in parts]

    def start_training(self, sent: Weights, work: Work, measure: bool) -> Iterator[Reply]:
        yield from self.train(sent, work, measure)

    def commit(self, number: int, accepted: Ints, received: dict[int, Array]) -> None:
        for at, host in enumerate(self.hosts):
            host.states.commit(number, accepted[accepted % self._host_count == at], received)

    def evaluate(self, model: Weights) -> list[Scores]:
        return self._on_every_host(lambda host: host.evaluate(model))

    def personalize(self, shared: Weights, clients: Ints) -> list[tuple[OwnModels, Scores]]:
        with self._computing():
            return [host.personalize(shared, clients[own]) for host, own in self._owning(clients)]

    def compare(self, shared: Weights, own: OwnModels) -> list[Floats]:
        return self._on_every_host(lambda host: host.comparer.sums(shared, own))

    def states(self) -> Iterator[StateChunk]:
        for host in self.hosts:
            first = 0
            while chunk := host.states.chunk(first):
                first += len(chunk[0])
                yield chunk

    def restore(self, clients: Ints, states: Array) -> None:
        for host, own in self._owning(clients):
            host.states.restore(clients[own], states[own])

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with _torch_threads(self._threads), computing(self._device, self._setup.job):
            yield

    def _owning(self, clients: Ints) -> list[tuple[Host, Bools]]:
        hosts = clients % self._host_count
        return [(self.hosts[at], hosts == at) for at in np.unique(hosts)]

    def _on_every_host(self, call: Callable[[Host], T]) -> list[T]:
        with self._computing():
            return [call(host) for host in self.hosts]


@contextlib.contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def _stopped_by_signals(stop: threading.Event) -> Iterator[None]:
    """Ctrl-C or SIGTERM takes effect once the run has saved itself. A second one does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []

    def pass_on(number: int) -> None:
        if callable(handler := handlers[number]):
            handler(number, None)
        else:
            sys.exit(128 + number)

    def on_signal(number: int, _: Any) -> None:
        if stop.is_set():
            pass_on(number)
        received.append(number)
        stop.set()

    names = ("SIGINT", "SIGTERM", "SIGHUP")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    handlers = {
        number: signal.signal(number, on_signal)
        for number in numbers
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        pass_on(received[0])
