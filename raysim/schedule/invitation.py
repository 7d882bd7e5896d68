"""Some clients as they are invited to work: what each is to do, and when it would be done."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raysim.fleet.compute_time import ComputeTime
from raysim.fleet.ticks import NEVER
from raysim.util.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Invited:
    """What a rule's `assign` is shown of the invited clients. Arrays are [clients]."""

    number: int  # of the round
    clients: Ints
    segment: Ints
    segment_names: list[str]
    rows: Ints
    fair_share: Floats
    seconds_per_step: Floats  # as expected, and for the part of the model that it holds
    seconds_on_network: Floats


@dataclass(frozen=True)
class Workload:
    """What the rules assign to some clients. Arrays are [clients]."""

    steps: Ints
    lr: Floats | None = None  # or else the job's rate
    model_share: Floats | None = None  # or else the whole model


@dataclass(frozen=True)
class Invitation:
    """From `clients` on, arrays are [cohort] and times are ticks from `start`."""

    number: int
    start: int
    present: Ints  # the clients whose gates are open
    eligible: Ints  # those of them that are available
    wanted: int  # updates that close the round
    min_clients: int
    deadline: int  # ticks from the start, or NEVER
    dedicated: int | None  # the only segment that is invited, if the round is its own
    only_asked: int  # clients that were sent the model for their loss, and not invited

    clients: Ints  # rising
    staleness: Ints  # zeros
    compute_time: ComputeTime = field(metadata={"saved_as": "pace"})
    steps_assigned: Ints
    steps: Ints  # that it sets out to do: fewer than assigned under `partial`
    hopeless: Bools  # under `partial`, not even one step fits
    due: Ints  # when its update would arrive
    cut_off: Ints  # when a gate closes on it before it is due, or NEVER
    dropped: Bools
    tie_break: Floats = field(metadata={"saved_as": "luck"})
    lr: Floats | None = None
    model_share: Floats | None = None

    @property
    def arrival(self) -> Ints:
        """When each update arrives if the real machines take no time; `NEVER` if it is lost."""
        return np.where(self.dropped | (self.cut_off < self.due), NEVER, self.due)

    def of(self, which: Bools) -> "Invitation":
        """Some of its clients, with no record of who else was eligible."""
        own = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        own["present"] = own["eligible"] = self.clients
        times = ComputeTime(**{name: each[which] for name, each in vars(self.compute_time).items()})
        some: dict[str, Any] = {name: each[which] for name, each in own.items()}
        return replace(self, compute_time=times, **some)
