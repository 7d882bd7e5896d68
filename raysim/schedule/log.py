"""The log of one server step. A schedule writes it, and the rules, tables and audit read it."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np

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
class RoundLog:
    """Times are in ticks. From `clients` on, arrays have an entry for each piece of work."""

    number: int
    start: int
    length: int
    deadline: int  # from a client's start, or NEVER
    present: Ints  # rising: the clients whose gates were open
    eligible: Ints  # rising: those of them that were available

    clients: Ints  # rising; under an asynchronous schedule one can appear twice
    outcome: Array
    staleness: Ints  # server steps since each got its model
    steps_assigned: Ints
    steps_done: Ints
    worked: Ints  # until it arrived or was stopped
    needed: Ints  # for all its assigned steps
    lr: Floats | None = None  # if a rule assigned the rates
    model_share: Floats | None = None  # of the parameters, if a rule masks them

    min_clients: int = 1
    dedicated: int | None = None  # the only segment that was invited, if the round was its own
    only_asked: int = 0  # clients that were sent the model for their loss, and not invited
    # When `present` and `eligible` were counted, if the steps around this one share those arrays.
    # They may then lack some of `clients`: see `uncounted`.
    counted_at: int | None = None
    # The eligible clients whose work is carried on past this round, and so is not in this log;
    # and for each, whether that is for being late or surplus.
    carried: tuple[Ints, Array] | None = None

    # The server fills in the rest.
    weight: Floats = field(default_factory=lambda: np.empty(0))
    progress: Floats = field(default_factory=lambda: np.empty(0))
    server_scale: float = 1.0  # the server's rate, as a share of its peak
    start_loss: Floats | None = None  # if a rule reads losses
    train_loss: Floats | None = None
    loss_rms: Floats | None = None  # the root mean square row loss of those that trained
    credit: Floats | None = None  # if a rule aggregates: how far the round's update follows each
    has_credit: bool = True  # false if a rule aggregates, and that could not be found out
    survived: Floats | None = None  # the part of each update that was left in its upload

    @property
    def end(self) -> int:
        return self.start + self.length

    def uncounted(self, counted: Ints) -> Ints:
        """Rising: the clients that worked, but that `present` or `eligible` lacks."""
        if self.counted_at is None:
            return self.clients[:0]
        missing = self.clients
        if len(counted):
            missing = missing[counted.take(counted.searchsorted(missing), mode="clip") != missing]
        return np.unique(missing) if len(missing) > 1 else missing

    @property
    def eligible_parts(self) -> tuple[Ints, Ints]:
        """All the eligible clients, as two rising arrays with none in common."""
        return self.eligible, self.uncounted(self.eligible)

    @property
    def accepted(self) -> Bools:
        accepted: Bools = self.outcome <= Outcome.PARTIAL
        return accepted

    @property
    def uploaded(self) -> Bools:
        uploaded: Bools = self.accepted | (self.outcome == Outcome.ABANDONED)
        return uploaded

    @property
    def credited(self) -> Floats:
        """The `weight` of the tables. For a weighted sum, credit and weight are the same."""
        return self.weight if self.credit is None else self.credit

    @property
    def effective_weight(self) -> Floats:
        return self.credited * self.progress * self.server_scale

    @property
    def surviving(self) -> Floats:
        return np.ones(len(self.clients)) if self.survived is None else surviving(self.survived)

    def of(self, which: Array) -> "RoundLog":
        """With only some of its work, before the server has filled anything in."""
        some: dict[str, Any] = {name: each[which] for name, each in _work_of(self).items()}
        return replace(self, **some)

    def without(self, failed: Bools) -> "RoundLog":
        """The same round once these clients have failed, which can leave too few updates."""
        outcome = np.where(failed, Outcome.FAILED, self.outcome)
        accepted = outcome <= Outcome.PARTIAL
        if accepted.sum() < self.min_clients:
            outcome[accepted] = Outcome.ABANDONED
        return replace(self, outcome=outcome)


def joined(logs: list[RoundLog], work: list[RoundLog]) -> RoundLog:
    """One log for rounds that were held side by side, with the work of some other logs."""
    parts = [_work_of(each) for each in work]
    whole: dict[str, Any] = {
        name: np.concatenate([one[name] for one in parts]) for name in parts[0]
    }
    log = replace(
        logs[0],
        length=max(each.length for each in logs),
        deadline=max(each.deadline for each in logs),
        only_asked=sum(each.only_asked for each in logs),
        **whole,
    )
    return log.of(np.lexsort((-log.staleness, log.clients)))


def _work_of(log: RoundLog) -> dict[str, Array]:
    names = ("clients", "outcome", "staleness", "steps_assigned", "steps_done", "worked", "needed")
    arrays = {name: getattr(log, name) for name in (*names, "lr", "model_share")}
    return {name: each for name, each in arrays.items() if each is not None}


def surviving(survived: Floats) -> Floats:
    """As a share. An update that was not measured is whole, and one that was reversed is lost."""
    return np.nan_to_num(survived, nan=1).clip(min=0)
