"""The caller's side: it hands jobs to the actors, watches over them, and replaces the lost."""

import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import ray
from ray.exceptions import RayError

from raysim.cluster.actors.heartbeat import Monitor
from raysim.cluster.actors.mailbox import Relay
from raysim.cluster.actors.pool import ActorPool, Lost, plain
from raysim.cluster.actors.remote import LOSSES, Ref, cause_of
from raysim.cluster.actors.shipping import Parcel
from raysim.cluster.pins import hosts_of, pinned
from raysim.cluster.placement import RESERVED_BYTES, Node, Placement, place
from raysim.cluster.runtime.attached import check_out_is_kept
from raysim.cluster.startup import Placer, Startup
from raysim.cluster.teams import teams_of
from raysim.data.shards import Shards
from raysim.data.sources.function import Recipe, Survey
from raysim.engine.backends.backend import Actors, Listeners
from raysim.engine.backends.memory import (
    check_state_fits,
    check_updates_fit,
    model_bytes,
    update_bytes,
)
from raysim.engine.setup import Setup
from raysim.fleet.traces.assign import Recorded
from raysim.job.schema.cluster import Resources
from raysim.job.schema.job import Job
from raysim.results.progress import Ending
from raysim.util.errors import CallbackError, InputError, MachineError, RunError

STOP_SECONDS = 60  # for the driver to save what it has
MOST_LOSSES = 5  # in a row, with the run getting no further
_POLL_SECONDS = 0.25


class RayBackend:
    """A Ray and a set of actors that run one job after another."""

    trains = True

    def __init__(self, resources: Resources, threads: int | None = None) -> None:
        """`threads` for each actor follow from its CPUs, unless a resumed run had others."""
        self.resources, self._threads = resources, threads
        self.startup = Startup(resources)
        self._actors: Actors = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.callback(self.startup.close)
            self.startup.open()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.startup.close()

    def survey(self, recipe: Recipe) -> list[Survey]:
        """Have each actor make its own clients' shards. Only their sizes come back."""
        placer = self._placer(recipe.job, self.resources)
        self.startup.check(placer)
        with self._failures():
            pool = self.startup.pool_for(placer)
            pool.fill(self._threads_of(pool))
            hosts, shared = hosts_of(recipe.job, pool.placement), _put(recipe)
            return self._await(
                [
                    actor.survey.remote(shared, np.flatnonzero(hosts == at))
                    for at, actor in enumerate(pool.clients)
                ]
            )

    def check(self, setup: Setup, shards: Shards) -> None:
        check_out_is_kept(setup.folder)
        self.startup.check(self._placer_for(setup, shards, self.resources))
        check_updates_fit(setup)

    def load(self, setup: Setup, shards: Shards) -> Actors:
        """Hand a job to the actors, starting them if need be."""
        self._setup, self._shards, self._actors = setup, shards, []
        with self._failures():
            pool = self.startup.pool_for(self._placer_for(setup, shards, self.resources))
            # Sums depend on how the clients are hosted, and rounding on the threads.
            self._size, self._run_threads = pool.placement.actors, self._threads_of(pool)
            self._losses, self._furthest = 0, 0
            try:
                self._load_actors(pool)
            except Lost as lost:
                self._recover(lost)
        return self._actors

    def run(self, listeners: Listeners) -> Ending:
        """Run the loaded job. On Ctrl-C the driver saves the rounds that it has finished."""
        with self._failures(), termination_as_exit():
            while True:
                running = self._pool.driver.run.remote(listeners.callback is not None)
                try:
                    return self._supervise(running, listeners)
                except (KeyboardInterrupt, SystemExit, CallbackError):
                    self._halt(running)
                    raise
                except Lost as lost:
                    self._halt(running)
                    self._recover(lost)
                    listeners.recovered(str(lost), self._actors)

    @property
    def _pool(self) -> ActorPool:
        assert self.startup.pool
        return self.startup.pool

    def _threads_of(self, pool: ActorPool) -> int:
        had = self._threads if pool.placement.actors == self.resources.actors else None
        return had or max(1, int(pool.placement.cpus))

    def _placer_for(self, setup: Setup, shards: Shards, resources: Resources) -> Placer:
        sizes = (
            shards.nbytes + setup.model_spec.frozen_bytes,
            model_bytes(setup),
            update_bytes(setup),
        )
        return self._placer(setup.job, resources, *sizes)

    def _placer(
        self, job: Job, resources: Resources, data: int = 0, model: int = 0, update: int = 0
    ) -> Placer:
        """The sizes are in bytes."""
        copies = 2 if job.clock == "wall" else 1  # There the driver has the clients' state too.

        def placer(nodes: list[Node]) -> Placement:
            free = sum(node.memory for node in nodes) - RESERVED_BYTES
            held = data + check_state_fits(job, update, free, copies)
            return pinned(job, resources, nodes, place(job, resources, nodes, held, model))

        return placer

    def _load_actors(self, pool: ActorPool, only: list[int] | None = None) -> None:
        """Load the job on every actor, or on these. The driver takes up the last checkpoint."""
        setup, job = self._setup, self._setup.job
        pool.fill(self._run_threads)
        hosts, calls = hosts_of(job, pool.placement), {}
        teams = teams_of(job, self._shards, pool.placement, pool.nodes)
        holders = np.arange(pool.placement.actors) if teams is None else teams

        @functools.cache
        def shards_of(team: int) -> Ref:
            return _put(self._shards.only(np.flatnonzero(holders[hosts] == team)))

        # One object for all, so that a node holds the model's frozen weights once.
        shared = _put(replace(setup, recorded=Recorded()))
        for at in range(len(pool.actors)) if only is None else only:
            if at == 0:
                every = self.resources.checkpoint_every
                recorded = _put(setup.recorded)
                load = pool.driver.load.remote
                calls[at] = load(shared, recorded, pool.clients, hosts, teams, every)
            else:
                own, shards = np.flatnonzero(hosts == at - 1), shards_of(holders[at - 1])
                calls[at] = pool.actors[at].load.remote(shared, shards, own, self._run_threads)
        loaded = dict(enumerate(self._actors)) | dict(
            zip(calls, self._await([*calls.values()]), strict=True)
        )
        self._actors = [loaded[at] for at in range(len(pool.actors))]
        for actor in self._actors:
            if actor["raysim"] != (ours := self._actors[0]["raysim"]):
                raise MachineError(
                    f"The node at {actor['address']} has raysim {actor['raysim']}, and this one "
                    f"{ours}. Install the same on both."
                )

    def _await(self, calls: list[Ref]) -> list[Any]:
        monitor = self._monitor()
        while len(ray.wait(calls, num_returns=len(calls), timeout=_POLL_SECONDS)[0]) < len(calls):
            self._look(monitor)
        return self._answers(calls)

    def _answers(self, calls: list[Ref]) -> list[Any]:
        try:
            answers: list[Any] = ray.get(calls)
        except RayError as error:
            if not isinstance(cause_of(error), LOSSES):
                raise
            self._check_all_answer()
            raise Lost(f"An actor could not be reached: {type(cause_of(error)).__name__}") from None
        return answers

    def _monitor(self) -> Monitor:
        return Monitor(self._pool.actors, self.resources.hang_timeout)

    def _look(self, monitor: Monitor) -> None:
        """Raises `Lost`, once the lost actors are surely gone."""
        lost = monitor.look()
        for at in lost:
            self._pool.end(at)
        for at, how in lost.items():
            pid = f" (process {self._actors[at]['pid']})" if at < len(self._actors) else ""
            raise Lost(f"{'A client' if at else 'The driver'} actor was lost{pid}: {how}")

    def _check_all_answer(self) -> None:
        monitor = self._monitor()
        while not monitor.has_heard_all:
            self._look(monitor)
            time.sleep(0.02)

    def _supervise(self, running: Ref, listeners: Listeners) -> Ending:
        monitor, relay = self._monitor(), Relay(self._pool.driver, listeners.callback)
        while not relay.wait(running, _POLL_SECONDS):
            try:
                self._look(monitor)
            except Lost as lost:
                if self._setup.job.clock != "wall" or not self._pool.driver:
                    raise
                # Time has really passed, so the run goes on, and the driver is told who is new.
                self._recover(lost, driver_goes_on=True)
                listeners.recovered(str(lost), self._actors)
                monitor = self._monitor()
            if progress := monitor.progress:
                listeners.progress(progress)
                if progress.accepted > self._furthest:
                    self._losses, self._furthest = 0, progress.accepted
        ending: Ending = self._answers([running])[0]
        listeners.progress(ending.progress)
        return ending

    def _halt(self, running: Ref) -> None:
        """Cancel all work, and give the driver time to save."""
        actors = self.startup.pool.actors if self.startup.pool else []
        for actor in filter(None, actors):
            ray.wait([actor.halt.options(concurrency_group="watch").remote()], timeout=0.2)
        if actors and not ray.wait([running], timeout=STOP_SECONDS)[0]:
            self._pool.end(0)

    def _recover(self, lost: Lost, driver_goes_on: bool = False) -> None:
        """Replace whoever is missing. Unless the driver goes on, all go back to the checkpoint."""
        same = self.resources.model_copy(update={"actors": self._size})
        while (losses := self._losses + 1) < MOST_LOSSES:
            self._losses, pool = losses, self._pool
            if pool.has_lost_a_node():
                driver, pool.actors[0] = pool.driver, None  # It is on this node, and stays.
                self.startup.shut_down()
                pool = self.startup.pool_for(self._placer_for(self._setup, self._shards, same))
                pool.actors[0] = driver
            try:
                if not driver_goes_on:
                    return self._load_actors(pool)
                self._load_actors(pool, [at for at, actor in enumerate(pool.actors) if not actor])
                pool.driver.replace_actors.options(concurrency_group="watch").remote(pool.clients)
                return None
            except Lost as again:
                lost = again
                if driver_goes_on:
                    if not pool.driver:
                        raise
                    for at in range(1, len(pool.actors)):  # Some may be half loaded.
                        pool.end(at)
        raise MachineError(
            f"{lost}. That makes {MOST_LOSSES} lost processes with the run getting no further."
        )

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Lost as lost:
            raise MachineError(f"{lost}.") from None
        except RayError as error:
            cause = cause_of(error)
            if isinstance(cause, MachineError):
                self.startup.shut_down()  # An actor whose GPU has failed is of no more use.
            if isinstance(cause, InputError | RunError):
                raise type(cause)(str(cause)) from None
            if isinstance(cause, OSError):
                raise cause from None
            self.startup.shut_down()  # The next job gets new actors.
            raise RunError(plain(error)) from error


@contextlib.contextmanager
def termination_as_exit() -> Iterator[None]:
    """So that a program of the user's that is told to terminate saves its run first."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _put(value: Any) -> Ref:
    return ray.put(Parcel(value))
