"""The machines on which workers can start: those of a backend's Ray, or of one that is joined."""

import contextlib
from collections.abc import Iterator

from raysim.cluster.backend import RayBackend, termination_as_exit
from raysim.cluster.startup import Startup
from raysim.cluster.workers.actor import WorkerActor
from raysim.cluster.workers.pool import WorkerPool
from raysim.cluster.workers.sizing import Size, size_for
from raysim.engine.backends.backend import Backend
from raysim.job.schema.cluster import Resources


class Room(contextlib.ExitStack):
    def __init__(
        self, backend: Backend, resources: Resources, modules: list[str], trains: bool
    ) -> None:
        """If a private Ray has to be started, its workers import `modules` beforehand."""
        super().__init__()
        self._resources, self._trains = resources, trains
        if isinstance(backend, RayBackend):
            self._startup = backend.startup
        else:
            with contextlib.ExitStack() as undo:
                self._startup = undo.enter_context(Startup(resources))
                self._startup.open([WorkerActor.__module__, *modules])
                self.push(undo.pop_all())

    def size(self, most: int, each_bytes: int, may_share_cpus: bool, cpus: float | None) -> Size:
        """`cpus`, if given, is each worker's."""
        self._startup.shut_down()  # The backend's actors give up what they hold.
        nodes = self._startup.nodes(only_free=True)
        resources = self._resources.model_copy(update={"cpus_per_actor": cpus} if cpus else {})
        return size_for(nodes, resources, most, each_bytes, may_share_cpus)

    @contextlib.contextmanager
    def workers(self, size: Size) -> Iterator[WorkerPool]:
        self._startup.start_ray()
        with termination_as_exit(), WorkerPool(size, self._trains, self._resources) as pool:
            yield pool
