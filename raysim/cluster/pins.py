"""Which actor hosts which client, when some segments are pinned to nodes by their labels."""

import json
from dataclasses import replace

import numpy as np

from raysim.cluster.placement import Node, PinnedActors, Placement, shares
from raysim.job.schema.cluster import Resources
from raysim.job.schema.job import Job
from raysim.util.arrays import Ints
from raysim.util.errors import InputError, suggest


def hosts_of(job: Job, placement: Placement) -> Ints:
    """[clients] Dealt like cards, so that every actor of a pool has its part of every segment."""
    if not placement.pins:
        return np.arange(job.clients) % placement.actors
    hosts, first = np.empty(job.clients, np.int64), 0
    sizes = [segment.clients for segment in job.segments.values()]
    for pin in placement.pins:
        own = np.repeat([name in pin.segments for name in job.segments], sizes)
        hosts[own] = first + np.arange(own.sum()) % pin.actors
        first += pin.actors
    return hosts


def pinned(job: Job, resources: Resources, nodes: list[Node], placement: Placement) -> Placement:
    """With a pool of actors for each set of labels, and one for the other segments."""
    if not resources.pin or job.data.pooled:
        return placement
    for name in resources.pin.keys() - job.segments.keys():
        raise InputError(f"pin.{name}: the job has no such segment. {suggest(name, job.segments)}")
    groups: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name in sorted(job.segments, key=lambda name: name not in resources.pin):
        groups.setdefault(tuple(sorted(resources.pin.get(name, {}).items())), []).append(name)
    pins = [PinnedActors(dict(labels), tuple(names), 1) for labels, names in groups.items()]
    sizes = np.array([sum(job.segments[name].clients for name in pin.segments) for pin in pins])
    cpus = np.array([sum(node.cpus for node in nodes if node.has(pin.labels)) for pin in pins])
    for pin in (pin for pin, own in zip(pins, cpus, strict=True) if own < 0.001):
        raise InputError(
            f"pin.{pin.segments[0]}: no node with the labels {json.dumps(pin.labels)} has a free "
            "CPU. Give a node its labels with ray start --labels."
        )
    actors = placement.actors
    if resources.actors == "auto" and actors < job.clients:
        actors = min(actors, int((cpus * sizes.sum() / sizes).min()))
    elif actors < len(pins):
        raise InputError(f"actors: the pins need at least {len(pins)}, not {actors}.")
    counts = np.ones(len(pins), np.int64)
    for _ in range(actors - len(pins)):
        counts[np.argmax(sizes / counts)] += 1
    pins = [replace(pin, actors=int(count)) for pin, count in zip(pins, counts, strict=True)]
    for share in [resources.cpus_per_actor] if resources.cpus_per_actor else shares():
        if share <= placement.cpus and _fit(pins, nodes, share, placement.gpus):
            return Placement(int(counts.sum()), share, placement.gpus, tuple(pins))
    raise InputError(
        f"pin: {counts.sum()} actors of {placement.cpus:g} CPUs and {placement.gpus:g} GPUs do not "
        "fit on the nodes that have those labels. Use fewer actors or a smaller share."
    )


def _fit(pins: list[PinnedActors], nodes: list[Node], cpus: float, gpus: float) -> bool:
    room = [node.room(cpus, gpus) for node in nodes]
    for pin in pins:
        wanted = pin.actors
        for at in (at for at, node in enumerate(nodes) if node.has(pin.labels)):
            taken = min(wanted, room[at])
            wanted, room[at] = wanted - taken, room[at] - taken
        if wanted:
            return False
    return True
