"""Start or join a Ray cluster, and wait for room on it for the actors."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Sequence

import ray

from raysim.cluster.actors.pool import ActorPool
from raysim.cluster.forking.handle import FOR_TRAINING
from raysim.cluster.placement import Node, Placement, nodes_to_ask_for
from raysim.cluster.runtime.attached import attached_ray, submitted_address
from raysim.cluster.runtime.local import PrivateRay
from raysim.cluster.runtime.nodes import rays_nodes, this_machine
from raysim.job.schema.cluster import Resources
from raysim.util.errors import InputError, MachineError

Placer = Callable[[list[Node]], Placement]
# A process has one Ray, so threads that each need their own take turns.
_OWN_RAY = threading.RLock()
_MOST_NODES_ASKED = 4096
_SETTLING_SECONDS = 5  # for Ray to report the resources of a new node as free


class Startup(contextlib.ExitStack):
    """A Ray that is already initialised is used and left running.

    Otherwise a cluster is joined at once, or a private Ray begins to start. Either is left when
    this is closed.
    """

    def __init__(self, resources: Resources) -> None:
        super().__init__()
        self._resources = resources
        self._seen: list[Node] = []  # as they were before this pool took its part
        self.pool: ActorPool | None = None

    def open(self, modules: Sequence[str] = FOR_TRAINING) -> None:
        """A private Ray's workers import `modules` from now on, while the caller reads data."""
        if ray.util.client.ray.is_connected():
            raise InputError(
                'This program has called ray.init("ray://..."), and raysim cannot use Ray Client. '
                'Remove that call, and give raysim address="HOST:6379" or use ray job submit.'
            )
        self.enter_context(_OWN_RAY)
        address = self._resources.address or submitted_address()
        self._is_private = not ray.is_initialized() and address in (None, "local")
        if ray.is_initialized():
            self.close()
            if self._resources.address not in (None, "local"):
                raise InputError("address: this program has called ray.init already. Remove one.")
        elif address and not self._is_private:
            self.enter_context(attached_ray(address))
        if self._is_private:
            machine = this_machine(self._resources)
            private = PrivateRay(int(machine.cpus), int(machine.gpus), self._resources.cpus)
            self._private = self.enter_context(private)
            private.begin(modules)
        else:  # A private Ray takes its actors with it.
            self.callback(self.shut_down)

    def check(self, place: Placer) -> None:
        """Refuse what could not be met even if nobody else used the machines."""
        if self._may_grow():
            self._demand(place)
            return
        try:
            place(self.nodes(only_free=False))
        except InputError as error:
            if not self._is_private:
                error.add_note(
                    "If nodes are still to come, put autoscaling = true in a cluster file."
                )
            raise

    def pool_for(self, place: Placer) -> ActorPool:
        """The present pool, if it will do, or else a new one whose actors have not started."""
        if self.pool and not self.pool.has_lost_a_node():
            with contextlib.suppress(InputError):
                if place(self._seen) == self.pool.placement:
                    return self.pool
        self.shut_down()
        self.start_ray()
        until = time.monotonic() + self._resources.wait
        may_ask = self._may_grow()
        while True:
            try:
                self._seen = self.nodes(only_free=True)
                self.pool = ActorPool(placement := place(self._seen))
                if self.pool.is_granted():
                    return self.pool
                self.shut_down()
                missing = _not_granted(placement)
            except InputError as error:
                missing = str(error)
                if may_ask:
                    self._ask_for_nodes(place, until)
                    may_ask = False  # The actors are now fitted to the nodes that came.
                    until = max(until, time.monotonic() + _SETTLING_SECONDS)
            self._check_time(until, missing)
            time.sleep(0.5)

    def _ask_for_nodes(self, place: Placer, until: float) -> None:
        """Wait until the actors fit. An autoscaler adds nodes for a pending reservation."""
        asked = ActorPool(placement := self._demand(place))
        try:
            while not asked.is_granted():
                with contextlib.suppress(InputError):  # They may fit on smaller shares.
                    place(self.nodes(only_free=True))
                    return
                self._check_time(until, f"{_not_granted(placement)} Are the workers up?")
        finally:
            asked.shut_down()

    def _check_time(self, until: float, missing: str) -> None:
        if time.monotonic() >= until:
            raise MachineError(
                f"There was no room within {self._resources.wait:g} s, which is the cluster "
                f"file's wait. {missing}"
            )

    def _may_grow(self) -> bool:
        """Whether nodes may still come: the cluster file says so, or no worker is up yet."""
        return not self._is_private and (self._resources.autoscaling or not rays_nodes(False))

    def _demand(self, place: Placer) -> Placement:
        """The least that would do, if nodes of any kind could be had."""
        actors = self._resources.actors
        count = min(actors, _MOST_NODES_ASKED) if isinstance(actors, int) else 1
        while count < _MOST_NODES_ASKED:
            with contextlib.suppress(InputError):
                return place(nodes_to_ask_for(self._resources, count))
            count *= 2
        return place(nodes_to_ask_for(self._resources, count))

    def start_ray(self) -> None:
        """Wait for the private Ray, unless there is one to use."""
        if not ray.is_initialized():
            self._private.connect()

    def shut_down(self) -> None:
        pool, self.pool = self.pool, None
        if pool:
            pool.shut_down()

    def nodes(self, only_free: bool) -> list[Node]:
        if not self._is_private:
            return rays_nodes(only_free)
        self._seen = self._seen or [this_machine(self._resources)]
        return self._seen


def _not_granted(placement: Placement) -> str:
    labels = [json.dumps(pin.labels) for pin in placement.pins if pin.labels]
    where = f", on nodes with the labels {' and '.join(labels)}" if labels else ""
    shares = f"{placement.cpus:g} CPUs and {placement.gpus:g} GPUs"
    return f"Ray did not grant {placement.actors} × {shares}{where}."
