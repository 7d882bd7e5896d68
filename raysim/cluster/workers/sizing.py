"""How many workers there are, and what each is given."""

import math
from dataclasses import dataclass

from raysim.cluster.placement import RESERVED_BYTES, Node, shares
from raysim.job.schema.cluster import Resources


@dataclass(frozen=True)
class Size:
    workers: int  # 0 if not even one fits
    cpus: float  # for each
    memory: int  # bytes that Ray sets aside for each, so that no node is given too many
    part: float  # of the CPUs that could be used

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


def size_for(
    nodes: list[Node], resources: Resources, most: int, each_bytes: int, may_share_cpus: bool
) -> Size:
    """At most this many workers, each with a whole CPU or more unless they may share them."""
    cpus = min(sum(node.cpus for node in nodes), resources.cpus or math.inf)

    def fitting(share: float) -> int:
        by_node = (
            min(node.room(share, gpus=0), int((node.memory - RESERVED_BYTES) // each_bytes))
            for node in nodes
        )
        return min(sum(max(0, each) for each in by_node), int(cpus / share + 1e-9))

    asked = resources.cpus_per_actor
    choices = [asked] if asked else [each for each in shares() if may_share_cpus or each >= 1]
    workers = min(most, fitting(choices[-1]))
    share = next(each for each in choices if fitting(each) >= workers)
    part = workers * share / cpus if workers else 0
    return Size(workers, share, each_bytes if len(nodes) > 1 else 0, part)
