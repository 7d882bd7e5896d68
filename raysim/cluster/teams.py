"""Which actors hold the same shards, and so can train each other's clients."""

import numpy as np

from raysim.cluster.placement import Placement
from raysim.data.shards import Shards, StoredShards
from raysim.data.sources.function import Recipe
from raysim.engine.balance import can_balance
from raysim.job.schema.job import Job
from raysim.util.arrays import Ints


def teams_of(job: Job, shards: Shards, placement: Placement, nodes: list[str]) -> Ints | None:
    """[actors] One number for those on a node, whose object store holds their shards once.

    `None` where every client stays with its own actor, however the actors are placed.
    """
    is_packed = 1 < placement.actors < job.clients
    if not (is_packed and can_balance(job)) or placement.gpus or isinstance(shards, Recipe):
        return None
    if isinstance(shards, StoredShards) and shards.has_lists:
        return np.arange(placement.actors)
    return np.unique(nodes, return_inverse=True)[1]
