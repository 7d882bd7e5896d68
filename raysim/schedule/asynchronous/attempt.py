"""One client's work on one version of the model, and the log of those that ended in a step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from raysim.fleet.compute_time import ComputeTime
from raysim.fleet.ticks import NEVER
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import Outcome, RoundLog
from raysim.schedule.waiting import Opening
from raysim.util.arrays import Array


@dataclass(order=True)
class Attempt:
    end: int  # when it arrives, or its place is given up
    tie_break: float = field(metadata={"saved_as": "luck"})
    serial: int
    outcome: Outcome = field(compare=False)
    number: int = field(compare=False)  # of the step in which it began
    wave: Invitation = field(compare=False)  # of the clients that began with it
    place: int = field(compare=False)  # in that wave

    @staticmethod
    def of(wave: Invitation, place: int, serial: int, number: int) -> "Attempt":
        length, outcome = _fate(wave, place)
        tie_break = wave.tie_break[place]
        return Attempt(wave.start + length, tie_break, serial, outcome, number, wave, place)

    @property
    def arrives(self) -> bool:
        return self.outcome <= Outcome.PARTIAL

    @property
    def client(self) -> int:
        return int(self.wave.clients[self.place])

    def delayed(self, end: int) -> "Attempt":
        last = self.wave.start + self.wave.deadline
        if end <= last:
            return replace(self, end=end)
        return replace(self, end=last, outcome=Outcome.LATE)


def _fate(wave: Invitation, place: int) -> tuple[int, Outcome]:
    """When a client's place is free again, from its start, and why. The deadline is its own."""
    due, cut_off, deadline = int(wave.due[place]), int(wave.cut_off[place]), wave.deadline
    if cut_off < min(due, deadline):
        return cut_off, Outcome.INTERRUPTED
    if wave.dropped[place]:
        return deadline if deadline < NEVER else due, Outcome.DROPPED
    if due > deadline:
        return deadline, Outcome.LATE
    is_whole = wave.steps[place] == wave.steps_assigned[place]
    return due, Outcome.COMPLETE if is_whole else Outcome.PARTIAL


def log_of(
    opening: Opening, end: int, deadline: int, ended: list[Attempt], counted_at: int | None
) -> RoundLog:
    """`ended` is in the order of the clients, among whom a quick one can appear twice."""

    def each(read: Callable[[Invitation], Array | None], kind: type = float) -> Array:
        return np.array([np.asarray(read(one.wave))[one.place] for one in ended], kind)

    def if_assigned(read: Callable[[Invitation], Array | None]) -> Array | None:
        return each(read) if ended and read(ended[0].wave) is not None else None

    clients, steps = each(lambda w: w.clients, np.int64), each(lambda w: w.steps, np.int64)
    assigned = each(lambda w: w.steps_assigned, np.int64)
    times = ComputeTime(
        each(lambda w: w.compute_time.download),
        each(lambda w: w.compute_time.step),
        each(lambda w: w.compute_time.upload),
    )
    outcome = np.array([one.outcome for one in ended], np.int64)
    worked = np.array([one.end - one.wave.start for one in ended], np.int64)
    present, eligible = opening.present, opening.eligible
    if counted_at is None:
        present, eligible = np.union1d(present, clients), np.union1d(eligible, clients)
    return RoundLog(
        number=opening.number,
        start=opening.start,
        length=end - opening.start,
        deadline=deadline,
        present=present,
        eligible=eligible,
        counted_at=counted_at,
        clients=clients,
        outcome=outcome,
        staleness=np.array([opening.number - one.number for one in ended], np.int64),
        steps_assigned=assigned,
        steps_done=np.where(outcome <= Outcome.PARTIAL, steps, times.steps_done_by(worked, steps)),
        worked=worked,
        needed=times.ticks_for(assigned),
        lr=if_assigned(lambda w: w.lr),
        model_share=if_assigned(lambda w: w.model_share),
    )
