"""Steps with no rounds between them. What ends between two steps is recorded as a round."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from raysim.fleet.ticks import NEVER, ticks
from raysim.job.schema.job import Job
from raysim.schedule.asynchronous.in_flight import InFlight
from raysim.schedule.asynchronous.step import AsyncStep
from raysim.schedule.dispatcher import Timing, attributes_of
from raysim.schedule.inviter import Inviter, Probes
from raysim.schedule.log import RoundLog
from raysim.schedule.privacy.budget import Budget
from raysim.schedule.schedule import Schedule
from raysim.schedule.stragglers import deadline_for
from raysim.schedule.waiting import End, Opening
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import RunError


class AsyncDispatcher:
    budget: Budget | None = None  # It cannot be private.

    def __init__(
        self, job: Job, schedule: Schedule, inviter: Inviter, pause: Callable[[], None]
    ) -> None:
        self._schedule, self._rounds = schedule, job.rounds or math.inf
        self._deadline = deadline_for(job.round.deadline, 1, lambda: np.arange(0))
        limit = max(1, ticks(job.duration)) if job.duration else NEVER
        self._in_flight = InFlight(inviter, job.round.clients or inviter.fleet.size, limit, pause)

    def following(self, number: int, start: int, end: int) -> Opening | End:
        in_flight = self._in_flight
        if number >= self._rounds or end >= in_flight.limit:
            return End()
        if in_flight.stalled:
            return in_flight.stalled
        finder, wave = in_flight.finder, in_flight.waves + 1
        if not in_flight.attempts and (ending := finder.end(wave, end, in_flight.limit)):
            return ending
        return finder.opening(number + 1, end)

    def play(self, opening: Opening, timing: Timing, probes: Probes | None) -> RoundLog:
        timing.open(opening.start, self._in_flight.attempts)
        step = AsyncStep(opening, self._in_flight, timing)
        self._schedule.play(step)
        log = step._log(self._deadline)
        if not (log.length or len(log.clients)):
            raise RunError(
                f"{self._schedule}.play let no time pass and no work end in step {log.number}. "
                "Have it call step.fill() and step.wait()."
            )
        return log

    def after(self, log: RoundLog) -> Opening | End:
        return self.following(log.number, log.start, log.end)

    def revise(self, clients: Ints, change: Floats) -> None:
        """Nothing here depends on the weights."""

    def versions_in_use(self) -> set[int]:
        return set(self._in_flight.versions)

    def state(self) -> dict[str, Any]:
        return self._in_flight.state() | {"own": attributes_of(self._schedule)}

    def restore(self, state: dict[str, Any]) -> None:
        self._in_flight.restore(state)
        vars(self._schedule).update(state.get("own", {}))
