"""Start or join a Ray cluster, and wait for room on it for the actors."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

import ray

from raysim.cluster.actors.pool import ActorPool
from raysim.cluster.forking.handle import FOR_TRAINING
from raysim.cluster.placement import Node, Placement
from raysim.cluster.runtime.attached import attached_ray, submitted_address
from raysim.cluster.runtime.local import PrivateRay
from raysim.cluster.runtime.nodes import rays_nodes, this_machine
from raysim.job.schema.cluster import Resources
from raysim.util.errors import InputError, MachineError

Placer = Callable[[list[Node]], Placement]
# A process has one Ray, so threads that each need their own take turns.
_OWN_RAY = threading.RLock()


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
        place(self.nodes(only_free=False))

    def pool_for(self, place: Placer) -> ActorPool:
        """The present pool, if it will do, or else a new one whose actors have not started."""
        if self.pool and not self.pool.has_lost_a_node():
            with contextlib.suppress(InputError):
                if place(self._seen) == self.pool.placement:
                    return self.pool
        self.shut_down()
        self.start_ray()
        until = time.monotonic() + self._resources.wait
        while True:
            try:
                self._seen = self.nodes(only_free=True)
                self.pool = ActorPool(placement := place(self._seen))
                if self.pool.is_granted():
                    return self.pool
                self.shut_down()
                missing = (
                    f"Ray did not grant {placement.actors} × {placement.cpus:g} CPUs and "
                    f"{placement.gpus:g} GPUs."
                )
            except InputError as error:
                missing = str(error)
            if time.monotonic() >= until:
                raise MachineError(
                    f"There was no room within {self._resources.wait:g} s, which is the cluster "
                    f"file's wait. {missing}"
                )
            time.sleep(0.5)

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
