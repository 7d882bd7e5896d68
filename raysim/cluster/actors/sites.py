"""An actor for each site of a completion or of a joint run."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysim.cluster.actors.pool import plain
from raysim.cluster.actors.remote import cause_of
from raysim.cluster.actors.site import Refusal, SiteActor
from raysim.cluster.runtime.attached import check_out_is_kept
from raysim.cluster.runtime.processes import signals_deferred
from raysim.cluster.startup import Startup
from raysim.job.schema.cluster import Resources
from raysim.job.schema.completion import CompletionJob
from raysim.util.errors import InputError, MachineError, RunError
from raysim.util.machine import GIB, free_memory


@dataclass(frozen=True)
class SiteKind:
    actor: type
    size: int  # bytes of an actor's process before it holds a table
    remedy: str  # if they do not all fit
    modules: tuple[str, ...] = ()  # that a private Ray's workers import beforehand


_COMPLETING = SiteKind(SiteActor, GIB // 8, "Complete fewer sites at a time.")


class SiteActors:
    """A message goes from site to site through the object store, unopened by the caller."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._actors: dict[str, Any] = {}

    def send(self, site: str, method: str, *arguments: Any) -> Any:
        return self.actor(site).call.remote(method, *arguments)

    def actor(self, site: str) -> Any:
        if site not in self._actors:
            # On the caller's node, where the files are. With no CPU held, any number can start.
            node = ray.get_runtime_context().get_node_id()
            here = NodeAffinitySchedulingStrategy(node, soft=False)
            kind: Any = ray.remote(self._kind)
            self._actors[site] = kind.options(num_cpus=0, scheduling_strategy=here).remote()
        return self._actors[site]

    def open(self, sealed: Sequence[Any]) -> list[Any]:
        try:
            results: list[Any] = ray.get(list(sealed))
        except RayError as error:
            if isinstance(cause_of(error), RayActorError):
                raise MachineError("A site's actor was lost. Did memory run out?") from None
            raise RunError(f"A site failed. {plain(error)}") from None
        for result in results:
            if isinstance(result, Refusal):
                raise result.error
        return results

    def close(self) -> None:
        with signals_deferred(), contextlib.suppress(RayError):
            for actor in self._actors.values():
                ray.kill(actor)


@contextlib.contextmanager
def site_actors(
    job: CompletionJob, out: Path, kind: SiteKind = _COMPLETING
) -> Iterator[SiteActors]:
    check_out_is_kept(out)
    if (needed := len(job.sites) * kind.size) > (free := free_memory()):
        raise InputError(
            f"sites: {len(job.sites):,} sites need about {needed / GIB:.1f} GiB, and "
            f"{free / GIB:.1f} GiB is free. {kind.remedy}"
        )
    with Startup(Resources()) as startup:
        startup.open(kind.modules)
        startup.start_ray()
        with contextlib.closing(SiteActors(kind.actor)) as sites:
            yield sites
