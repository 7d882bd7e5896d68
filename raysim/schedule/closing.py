"""How a round ends, given when each update arrives. Both clocks use this one rule."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from raysim.fleet.compute_time import ComputeTime
from raysim.fleet.ticks import NEVER, SECOND
from raysim.util.arrays import Array, Bools, Floats, Ints


class Outcome(IntEnum):
    COMPLETE = 0
    PARTIAL = 1
    INTERRUPTED = 2
    DROPPED = 3
    FAILED = 4
    LATE = 5
    SURPLUS = 6
    ABANDONED = 7


@dataclass(frozen=True)
class Invitation:
    """A round as it starts. From `clients` on, arrays are [cohort] and times ticks from `start`."""

    number: int
    start: int
    present: Ints  # the clients whose gates are open
    eligible: Ints  # those of them that are available
    wanted: int  # updates that close the round
    min_clients: int
    deadline: int  # ticks from the start, or NEVER
    dedicated: int | None  # the only segment that is invited, if the round is its own
    only_asked: int  # clients that were sent the model for their loss, and not invited
    clients: Ints  # rising; only under FedBuff can one appear twice
    staleness: Ints  # server steps since each got its model
    compute_time: ComputeTime = field(metadata={"saved_as": "pace"})
    steps_assigned: Ints
    steps: Ints  # that it sets out to do: fewer than assigned under `partial`
    hopeless: Bools  # under `partial`, not even one step fits
    due: Ints  # when its update would arrive
    cut_off: Ints  # when a gate closes on it before it is due, or NEVER
    dropped: Bools
    luck: Floats  # breaks ties

    @property
    def arrival(self) -> Ints:
        """When each update arrives if the real machines take no time; `NEVER` if it is lost."""
        return np.where(self.dropped | (self.cut_off < self.due), NEVER, self.due)


@dataclass(frozen=True)
class Closing:
    """A round as it ended. Arrays are [cohort]."""

    invitation: Invitation
    length: int  # ticks
    outcome: Array
    worked: Ints  # ticks until it arrived or was stopped
    steps_done: Ints

    @property
    def end(self) -> int:
        return self.invitation.start + self.length

    @property
    def accepted(self) -> Bools:
        accepted: Bools = self.outcome <= Outcome.PARTIAL
        return accepted

    @property
    def uploaded(self) -> Bools:
        uploaded: Bools = self.accepted | (self.outcome == Outcome.ABANDONED)
        return uploaded

    def without(self, failed: Bools) -> "Closing":
        """The same round once these clients have failed, which can leave too few updates."""
        outcome = np.where(failed, Outcome.FAILED, self.outcome)
        accepted = outcome <= Outcome.PARTIAL
        if accepted.sum() < self.invitation.min_clients:
            outcome[accepted] = Outcome.ABANDONED
        return replace(self, outcome=outcome)


def close(invitation: Invitation, arrival: Ints) -> Closing:
    """Close the round. `arrival` is `NEVER` for an update that has not been seen."""
    deadline, due = invitation.deadline, invitation.due
    in_order = np.lexsort((invitation.luck, arrival))[: invitation.wanted]
    arrived = in_order[arrival[in_order] <= min(deadline, NEVER - 1)]
    expected = np.where(arrival == NEVER, due, arrival)
    filled = len(arrived) == invitation.wanted
    if not len(due):
        length = deadline if deadline < NEVER else SECOND  # Only a private round invites nobody.
    elif filled:
        length = int(arrival[arrived[-1]])
    else:
        # A lost client looks like a slow one, so the server waits for it.
        length = deadline if deadline < NEVER else int(expected.max())

    # Later lines overrule earlier ones, so a client is charged to the first cause in the funnel.
    outcome = np.full(len(due), Outcome.SURPLUS if filled else Outcome.LATE)
    outcome[invitation.hopeless | ((expected > deadline) & (length == deadline))] = Outcome.LATE
    outcome[invitation.dropped] = Outcome.DROPPED
    outcome[invitation.cut_off < length] = Outcome.INTERRUPTED
    whole = invitation.steps[arrived] == invitation.steps_assigned[arrived]
    outcome[arrived] = np.where(whole, Outcome.COMPLETE, Outcome.PARTIAL)

    worked = np.minimum(np.minimum(expected, invitation.cut_off), length)
    steps_done = invitation.compute_time.steps_done_by(worked, invitation.steps)
    steps_done[arrived] = invitation.steps[arrived]
    closing = Closing(invitation, length, outcome, worked, steps_done)
    return closing.without(np.zeros(len(due), bool))
