"""What the machines have: all of it, and what is free."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np
import psutil
import ray

from raysim.cluster.forking.handle import can_fork
from raysim.cluster.placement import ACTOR_BYTES, FORKED_ACTOR_BYTES, Node
from raysim.cluster.runtime.private_names import state
from raysim.job.schema.cluster import Resources
from raysim.util.machine import free_memory, usable_cpus


def this_machine(resources: Resources) -> Node:
    gpus = 0
    if resources.gpus_per_actor:
        import torch

        gpus = torch.cuda.device_count()
    each = FORKED_ACTOR_BYTES if can_fork() else ACTOR_BYTES
    return Node(resources.cpus or usable_cpus(), gpus, free_memory(), actor_bytes=each)


def live_nodes() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


def rays_nodes(only_free: bool) -> list[Node]:
    """The nodes that can host a client actor. This machine's memory is what it has free."""
    here = ray.get_runtime_context().get_node_id()
    free = state.available_resources_per_node()
    nodes = []
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            has = free.get(node["NodeID"], {}) if only_free else node["Resources"]
            memory = free_memory() if node["NodeID"] == here else has.get("memory", 0)
            nodes.append(Node(has.get("CPU", 0), has.get("GPU", 0), memory, node["Labels"]))
    return nodes


@contextlib.contextmanager
def kept_to(cpus: int | None) -> Iterator[None]:
    """Processes that start in this block stay on this many of our CPUs: the least busy."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if not cpus or cpus >= len(allowed):
        yield
        return
    # Chance breaks near ties, so that two runs that start together tend to choose apart.
    busy = np.take(psutil.cpu_percent(0.1, percpu=True), allowed, mode="clip")
    order = np.argsort(busy + 10 * np.random.default_rng().random(len(allowed)))
    os.sched_setaffinity(0, [allowed[at] for at in order[:cpus]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
