"""How many client actors there are, and what each is given. What cannot fit is refused here.

Ray would leave such a request pending for ever.
"""

import math
from dataclasses import dataclass, field

from raysim.job.schema.cluster import Resources
from raysim.job.schema.job import Job
from raysim.util.errors import InputError
from raysim.util.machine import GIB, MOST_THREADS_BY_DEFAULT

ACTOR_BYTES = GIB // 4  # a Python process with Ray and torch loaded
FORKED_ACTOR_BYTES = GIB // 8  # one that shares them with the others
RESERVED_BYTES = GIB  # the driver actor and Ray's own processes
MODEL_COPIES = 6  # that an actor may hold at once
SMALL_FLEET = 8
_ANY_MEMORY = 2**50


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    memory: float
    labels: dict[str, str] = field(default_factory=dict)
    actor_bytes: int = ACTOR_BYTES

    def has(self, labels: dict[str, str]) -> bool:
        return labels.items() <= self.labels.items()

    def gpu_shares(self, share: float) -> int:
        """No actor straddles two GPUs."""
        return int(self.gpus) * int(1 / share + 1e-9) + int(self.gpus % 1 / share + 1e-9)

    def room(self, cpus: float, gpus: float) -> int:
        """How many actors with these shares it holds."""
        by_cpus = int(self.cpus / cpus + 1e-9)
        return min(by_cpus, self.gpu_shares(gpus)) if gpus else by_cpus


@dataclass(frozen=True)
class PinnedActors:
    """Actors that host these segments, on nodes with these labels."""

    labels: dict[str, str]
    segments: tuple[str, ...]
    actors: int


@dataclass(frozen=True)
class Placement:
    actors: int
    cpus: float  # for each
    gpus: float  # for each
    pins: tuple[PinnedActors, ...] = ()  # if any segment is pinned


def place(
    job: Job, resources: Resources, nodes: list[Node], data_bytes: int, model_bytes: int = 0
) -> Placement:
    gpus = resources.gpus_per_actor
    hosts = [node for node in nodes if gpus and node.cpus and node.gpu_shares(gpus)]
    on_gpus, free_gpus = sum(node.gpu_shares(gpus) for node in hosts), sum(n.gpus for n in nodes)
    nodes = hosts or nodes  # An actor needs its CPUs and its GPU on one node.
    cpus = min(sum(node.cpus for node in nodes), resources.cpus or math.inf)
    if cpus < 0.001:
        raise InputError("Ray has no free CPU for the client actors. Free some, or give it more.")
    free = sum(node.memory for node in nodes)
    copies = MODEL_COPIES * model_bytes
    fixed = RESERVED_BYTES + data_bytes + copies
    each = max(node.actor_bytes for node in nodes) + copies
    if 2 * copies > free:
        raise InputError(
            f"model: at {model_bytes / GIB:,.1f} GiB it needs about {2 * copies / GIB:,.1f} GiB to "
            f"train, and {free / GIB:,.1f} GiB is free. Make it smaller."
        )
    in_memory = max(1, int((free - fixed) // each))
    limits = [in_memory]
    if resources.cpus_per_actor:
        limits.append(_fitting(nodes, cpus, resources.cpus_per_actor, gpus))
    if gpus:
        limits.append(on_gpus)

    if resources.actors == "per-client":
        actors = job.clients
    elif resources.actors != "auto":
        actors = min(resources.actors, job.clients)
    elif job.clients <= min(SMALL_FLEET, *limits):
        actors = job.clients
    else:
        workers = max(1, int(cpus / (resources.cpus_per_actor or 1)))
        actors = max(1, min(workers, job.round.clients or job.clients, *limits))

    if actors > in_memory:
        raise InputError(
            f"--actors {resources.actors}: {actors:,} actors need about "
            f"{(fixed + actors * each) / GIB:,.1f} GiB of memory ({each / GIB:.2f} GiB "
            f"each, and {fixed / GIB:.1f} GiB for Ray and the data), and {free / GIB:,.1f} GiB is "
            f"free. At most {in_memory:,} fit; --actors auto packs many clients into each."
        )
    if gpus and actors > on_gpus:
        raise InputError(
            f"gpus_per_actor: {actors:,} × {gpus:g} GPUs do not fit on the "
            f"{free_gpus:g} that are free. Use fewer actors or a smaller "
            "share, or 0 to train on the CPU."
        )
    share = resources.cpus_per_actor or _default_share(nodes, cpus, gpus, actors)
    if actors > _fitting(nodes, cpus, share, gpus):
        raise InputError(
            f"cpus_per_actor: {actors:,} × {share:g} CPUs do not fit on the {cpus:g} that are "
            f"free{' beside the GPUs' if gpus else ''}. Use fewer actors or a smaller share."
        )
    return Placement(actors, share, gpus)


def _fitting(nodes: list[Node], cpus: float, share: float, gpus: float) -> int:
    return min(sum(node.room(share, gpus) for node in nodes), int(cpus / share + 1e-9))


def nodes_to_ask_for(resources: Resources, count: int) -> list[Node]:
    """This many nodes that each hold one actor, for each set of pinned labels and for the rest."""
    cpus, gpus = resources.cpus_per_actor or 1, math.ceil(resources.gpus_per_actor)
    kinds = {tuple(sorted(labels.items())) for labels in ({}, *resources.pin.values())}
    return [Node(cpus, gpus, _ANY_MEMORY, dict(labels)) for labels in sorted(kinds)] * count


def shares() -> list[float]:
    """What an actor may get by default, the largest first: whole CPUs, or thousandths of one."""
    whole = range(MOST_THREADS_BY_DEFAULT, 0, -1)
    return [*map(float, whole), *(thousandths / 1000 for thousandths in range(999, 0, -1))]


def _default_share(nodes: list[Node], cpus: float, gpus: float, actors: int) -> float:
    return next((each for each in shares() if _fitting(nodes, cpus, each, gpus) >= actors), 0.001)
