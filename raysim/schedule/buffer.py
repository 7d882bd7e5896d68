"""The schedule with no rounds: some clients are always at work, and a full buffer makes a step.

What ends between two steps is recorded as a round, in which a quick client can appear twice.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Protocol

import numpy as np

from raysim.fleet.compute_time import ComputeTime
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.job.schema.job import Job
from raysim.schedule.closing import Closing, Invitation, Outcome
from raysim.schedule.rounds import Schedule
from raysim.schedule.waiting import End, Opening, Wait
from raysim.util.arrays import Array, Floats

# A buffer is abandoned once so many attempts in a row have brought nothing, if none will.
_PATIENCE = 2000


@dataclass(order=True)
class Task:
    """One client's work on one version of the model."""

    end: int  # when it arrives, or its place is given up
    luck: float
    serial: int
    outcome: Outcome = field(compare=False)
    number: int = field(compare=False)  # the round in which it began
    wave: Invitation = field(compare=False)  # of the clients that began with it
    place: int = field(compare=False)  # in that wave

    @property
    def arrives(self) -> bool:
        return self.outcome <= Outcome.PARTIAL

    @property
    def client(self) -> int:
        return int(self.wave.clients[self.place])


class Launcher(Protocol):
    """The wall clock's part. The virtual clock has none."""

    def launch(self, task: Task) -> None: ...

    def ends(self, task: Task) -> int:
        """Wait for its end. A later time than `task.end` if the real work is taking longer."""

    def holds(self, tasks: list[Task]) -> None:
        """These are the round that has just closed, in its order."""


class BufferSchedule:
    budget = None  # It cannot be private.

    def __init__(self, job: Job, fleet: Fleet, pause: Callable[[], None] = lambda: None) -> None:
        assert job.algorithm.buffer
        self._job, self._fleet, self._pause = job, fleet, pause
        self._buffer, self._places = job.algorithm.buffer, job.round.clients or fleet.size
        self._limit = max(1, ticks(job.duration)) if job.duration else NEVER
        # A client that is unavailable stays so for about as long as its work would take.
        unsure = np.flatnonzero(fleet.availability < 1)
        self._redraw = (
            max(1, int(np.median(fleet.expected_ticks(unsure)))) if len(unsure) else SECOND
        )
        self._inviter = Schedule(job, fleet)
        self._working: list[Task] = []
        self._waves = self._serial = 0
        self._stalled: End | None = None

    @property
    def working(self) -> list[Task]:
        return list(self._working)

    def versions_in_use(self) -> set[int]:
        """The rounds whose model some client is still working on."""
        return {task.number for task in self._working}

    def state(self) -> dict[str, Any]:
        return {"working": self.working, "waves": self._waves, "serial": self._serial}

    def restore(self, state: dict[str, Any]) -> None:
        self._working, self._waves, self._serial = state["working"], state["waves"], state["serial"]

    def first(self) -> Opening | End:
        return self.following(0, 0, 0)

    def following(self, number: int, start: int, end: int) -> Opening | End:
        if number >= (self._job.rounds or math.inf) or end >= self._limit:
            return End()
        return self._stalled or self._opening(number + 1, end)

    def after(self, closing: Closing, effective_weight: Floats | None = None) -> Opening | End:
        return self.following(closing.invitation.number, closing.invitation.start, closing.end)

    def play(self, opening: Opening, launcher: Launcher | None = None) -> Closing:
        ended: list[Task] = []
        now, arrivals, in_vain = opening.start, 0, 0
        while arrivals < self._buffer and not self._is_hopeless(in_vain):
            self._pause()
            self._refill(opening.number, now, launcher)
            if not self._working:
                break
            task = heapq.heappop(self._working)
            now = task.end
            if launcher and (later := launcher.ends(task)) > now:
                heapq.heappush(self._working, _delayed(task, later))
                continue
            ended.append(task)
            arrivals += task.arrives
            in_vain = 0 if task.arrives else in_vain + 1
        ended.sort(key=lambda task: task.client)
        if launcher:
            launcher.holds(ended)
        return self._closing(opening, ended, now, is_full=arrivals == self._buffer)

    def _is_hopeless(self, in_vain: int) -> bool:
        return in_vain > _PATIENCE + self._places and not any(
            task.arrives for task in self._working
        )

    def _opening(self, number: int, now: int) -> Opening | End:
        if not self._working and isinstance(end := self._next_free(now, self._limit), End):
            return end
        present = self._fleet.present_at(now)
        eligible = self._fleet.eligible_of(present, 0, now // self._redraw)
        return Opening(number, now, present, eligible)

    def _next_free(self, now: int, limit: int) -> Opening | End:
        """When a client that is not at work is next eligible, before `limit`."""
        busy = np.array([task.client for task in self._working], np.int64)
        wait = Wait(self._fleet, 1, self._redraw, limit, self._pause, busy)
        return wait.for_enough(self._waves + 1, now)

    def _refill(self, number: int, now: int, launcher: Launcher | None) -> None:
        """Fill empty places with the clients that are eligible before the next task ends."""
        while empty := self._places - len(self._working):
            next_end = self._working[0].end if self._working else NEVER
            free = self._next_free(now, min(next_end, self._limit))
            if isinstance(free, End):
                self._stalled = None if self._working else free
                return
            self._waves += 1
            wave = self._inviter.invite(free, places=empty)
            # Its tasks keep it alive, and these two are as large as the fleet.
            wave = replace(wave, present=wave.clients, eligible=wave.clients)
            for place in range(len(wave.clients)):
                self._serial += 1
                end, outcome = _fate(wave, place)
                task = Task(
                    wave.start + end, wave.luck[place], self._serial, outcome, number, wave, place
                )
                heapq.heappush(self._working, task)
                if launcher:
                    launcher.launch(task)
            now = free.start + 1

    def _closing(self, opening: Opening, tasks: list[Task], end: int, is_full: bool) -> Closing:
        def each(read: Callable[[Invitation], Array]) -> Array:
            return np.array([read(task.wave)[task.place] for task in tasks])

        clients = each(lambda wave: wave.clients)
        compute_time = ComputeTime(
            each(lambda wave: wave.compute_time.download),
            each(lambda wave: wave.compute_time.step),
            each(lambda wave: wave.compute_time.upload),
        )
        names = ("steps_assigned", "steps", "hopeless", "due", "cut_off", "dropped", "luck")
        own: dict[str, Any] = {name: each(attrgetter(name)) for name in names}
        invitation = replace(
            tasks[0].wave,
            number=opening.number,
            start=opening.start,
            present=np.union1d(opening.present, clients),
            eligible=np.union1d(opening.eligible, clients),
            wanted=self._buffer,
            clients=clients,
            staleness=np.array([opening.number - task.number for task in tasks]),
            compute_time=compute_time,
            **own,
        )
        outcome = np.array([task.outcome for task in tasks])
        worked = np.array([task.end - task.wave.start for task in tasks])
        arrived = outcome <= Outcome.PARTIAL
        done = np.where(
            arrived, invitation.steps, compute_time.steps_done_by(worked, invitation.steps)
        )
        if not is_full:
            outcome[arrived] = Outcome.ABANDONED
        return Closing(invitation, end - opening.start, outcome, worked, done)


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


def _delayed(task: Task, end: int) -> Task:
    last = task.wave.start + task.wave.deadline
    return replace(task, end=end) if end <= last else replace(task, end=last, outcome=Outcome.LATE)
