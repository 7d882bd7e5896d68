"""A driver actor and the client actors, with the resources that are held for them."""

import contextlib
import re
import time
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from raysim.cluster.actors.client import ClientActor
from raysim.cluster.actors.driver import DriverActor
from raysim.cluster.actors.remote import Actor, Ref
from raysim.cluster.placement import Placement
from raysim.cluster.runtime.nodes import live_nodes
from raysim.cluster.runtime.processes import signals_deferred
from raysim.job.checks.resolve import MAX_WALL_COHORT
from raysim.util.errors import MachineError, RunError

START_SECONDS = 120  # for the next actor to come up
_LEAST_AT_ONCE = 5
_GRANT_SECONDS = 5
_RELEASE_SECONDS = 5
_watched: Any = ray.remote(concurrency_groups={"watch": 1, "callbacks": 1})  # type: ignore[call-overload]


class Lost(Exception):
    """An actor or a node has gone. The message says which, and how."""


class ActorPool:
    """All the client actors' shares are reserved at once, so two runs cannot each hold half."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.actors: list[Actor] = [None] * (1 + placement.actors)  # The first is the driver.
        bundle = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
        labels = [pin.labels for pin in placement.pins for _ in range(pin.actors)]
        self._group = placement_group(
            [bundle] * placement.actors, "SPREAD", bundle_label_selector=labels or None
        )
        self.nodes: list[str] = []  # where each client actor is, once that has been granted

    @property
    def driver(self) -> Actor:
        return self.actors[0]

    @property
    def clients(self) -> list[Actor]:
        return self.actors[1:]

    def is_granted(self) -> bool:
        if not self._group.wait(_GRANT_SECONDS):
            return False
        nodes = ray.util.placement_group_table(self._group)["bundles_to_node_id"]
        self.nodes = [nodes[at] for at in range(self.placement.actors)]
        return True

    def has_lost_a_node(self) -> bool:
        return not set(self.nodes) <= live_nodes()

    def fill(self, threads: int) -> None:
        """Start the actors that are missing, and see them come up."""
        missing = [at for at, actor in enumerate(self.actors) if actor is None]
        # A few for each CPU at a time: started together, dozens would all finish late.
        at_once = max(_LEAST_AT_ONCE, int(2 * self.placement.actors * self.placement.cpus))
        calls: dict[Ref, int] = {}
        until = time.monotonic() + START_SECONDS
        while calls or missing:
            while missing and len(calls) < at_once:
                at = missing.pop(0)
                self.actors[at] = self._client(at - 1, threads) if at else _driver()
                calls[self.actors[at].__ray_ready__.remote()] = at
            for call in ray.wait([*calls], timeout=1)[0]:
                until, at = time.monotonic() + START_SECONDS, calls.pop(call)
                try:
                    ray.get(call)
                except RayError as error:
                    if getattr(error, "actor_init_failed", False):
                        raise RunError(f"An actor could not start. {plain(error)}") from None
                    self.end(at)
                    raise Lost("An actor was lost as it started") from None
            if self.has_lost_a_node():
                raise Lost("A node was lost")
            if time.monotonic() > until:
                raise MachineError(f"{len(calls)} actors did not start within {START_SECONDS} s.")

    def end(self, at: int) -> None:
        actor, self.actors[at] = self.actors[at], None
        if actor:
            ray.kill(actor)

    def shut_down(self) -> None:
        """End the actors, and see their CPUs come back, so that the next job finds them free."""
        with signals_deferred(), contextlib.suppress(RayError):
            for at in range(len(self.actors)):
                self.end(at)
            remove_placement_group(self._group)
            until, mark = time.monotonic() + _RELEASE_SECONDS, self._group.id.hex()
            while any(mark in name for name in ray.cluster_resources()):
                if time.monotonic() > until:
                    break
                time.sleep(0.02)

    def _client(self, index: int, threads: int) -> Actor:
        cpus, gpus = self.placement.cpus, self.placement.gpus
        kind = _watched(ClientActor).options(
            num_cpus=cpus,
            enable_task_events=False,
            num_gpus=gpus,
            max_concurrency=2 * MAX_WALL_COHORT,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, index),
        )
        return kind.remote(cpus, gpus, threads)


def _driver() -> Actor:
    # On the caller's node, so that the run's folder is a local one.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    kind = _watched(DriverActor)
    return kind.options(num_cpus=0, scheduling_strategy=here).remote()


def plain(error: BaseException) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", str(error)).expandtabs(4)
