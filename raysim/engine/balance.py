"""Evening out the actors' loads in a round.

A round's work is cut into parts, and each part gives one sum. The cuts follow from the job, the
round and the number of actors. Which actor trains a part depends on the nodes too, but changes no
result, as the parts' sums are added in a fixed order.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raysim.engine.messages import Effort, Work
from raysim.job.schema.job import Job
from raysim.rules.compose import rules_for
from raysim.util.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from torch import nn

# In units of one weight applied to one row. A further part costs about a millisecond, and then its
# sum must be sent and added, which takes as long as training on a few dozen rows.
_PART_COST, _PART_COST_PER_WEIGHT = 1e7, 32
# Convolutions, recurrent layers and attention apply each weight at many positions of a row.
_POSITIONS = 32


def can_balance(job: Job) -> bool:
    """Not if clients keep state on their actors, nor on the wall clock, where each is one call."""
    return job.clock != "wall" and not any(rule.client_state for rule in rules_for(job))


def effort_of(job: Job, rows: Ints, module: "nn.Module") -> Effort:
    """`rows` is [clients]: how many each has to train on."""
    from torch import nn

    is_dense = all(
        isinstance(layer, nn.Linear)
        for layer in module.modules()
        if any(each.ndim > 1 for each in layer.parameters(recurse=False))
    )
    row = (1 if is_dense else _POSITIONS) * sum(each.numel() for each in module.parameters())
    sent = sum(each.numel() for each in module.parameters() if each.requires_grad)
    size = job.local.batch_size
    batch_rows = rows if size == "all" else np.minimum(rows, size)
    return Effort(batch_rows, (_PART_COST + _PART_COST_PER_WEIGHT * sent) / row)


@dataclass(frozen=True)
class Part:
    owner: int  # the place of the actor that hosts these clients
    work: Work
    is_spare: bool = False  # whether it was cut off for another actor to train


def parts_of(work: Work, owners: Ints, actors: int, effort: Effort | None) -> list[Part]:
    """A part for each owner, and then any that were cut from the busiest. `owners` is [clients]."""
    is_kept, spare = np.ones(len(owners), bool), []
    if effort:
        costs = effort.costs(work)
        loads = np.bincount(owners, costs, actors).astype(float)
        fair = max(loads.mean(), costs.max(initial=0))
        for _ in range(actors - 1):
            busy, idle = int(loads.argmax()), int(loads.argmin())
            wanted = min(loads[busy] - fair, fair - loads[idle])
            cut = _nearest(costs, is_kept & (owners == busy), wanted)
            load = float(costs[cut].sum())
            if min(load, loads[busy] - loads[idle] - load) < effort.least_gain:
                break
            spare.append(Part(busy, work.of(cut), is_spare=True))
            loads[[busy, idle]] += -load, load
            is_kept &= ~cut
    keeping = np.unique(owners[is_kept]).tolist()
    return [Part(at, work.of(is_kept & (owners == at))) for at in keeping] + spare


def trainers_of(parts: list[Part], teams: Ints | None, effort: Effort | None) -> list[int]:
    """The actor that is to train each part: for a spare one, the least busy of its owner's team.

    `teams` is [actors]. Those with the same number can read each other's shards.
    """
    if teams is None or effort is None:
        return [part.owner for part in parts]
    loads, trainers = np.zeros(len(teams)), []
    for part in parts:
        at = part.owner
        if part.is_spare:
            at = int(np.where(teams == teams[at], loads, np.inf).argmin())
        loads[at] += effort.costs(part.work).sum()
        trainers.append(at)
    return trainers


def _nearest(costs: Floats, among: Bools, wanted: float) -> Bools:
    """[clients] Some whose costs add up to about `wanted`, and at least the cheapest one."""
    chosen, places = np.zeros(len(costs), bool), np.flatnonzero(among)
    places = places[np.argsort(-costs[places], kind="stable")]
    for place, cost in zip(places.tolist(), costs[places].tolist(), strict=True):
        if cost <= wanted:
            chosen[place], wanted = True, wanted - cost
    cheapest = places[~chosen[places]][-1:]
    if not chosen.any() or costs[cheapest].sum() < 2 * wanted:
        chosen[cheapest] = True
    return chosen
