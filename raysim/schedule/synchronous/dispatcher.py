"""Synchronous rounds: when each starts, whose it is, and what it spends of a privacy budget."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.job.checks.privacy import timetable_matters
from raysim.job.schema.job import Job
from raysim.schedule.dispatcher import Timing, attributes_of
from raysim.schedule.invitation import Invitation
from raysim.schedule.inviter import Inviter, Probes
from raysim.schedule.log import RoundLog
from raysim.schedule.privacy.budget import Budget
from raysim.schedule.schedule import Schedule
from raysim.schedule.stragglers import deadline_for
from raysim.schedule.synchronous.operations import Operations
from raysim.schedule.synchronous.step import SyncStep
from raysim.schedule.waiting import End, Opening, Wait
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import RunError


class SyncDispatcher:
    def __init__(
        self, job: Job, schedule: Schedule, inviter: Inviter, pause: Callable[[], None]
    ) -> None:
        self._keys, self._rounds = job.round, job.rounds or math.inf
        self._schedule, self._inviter, self._fleet = schedule, inviter, inviter.fleet
        self._operations = Operations(job, self._fleet)
        self._places = job.round.places
        self._interval = ticks(job.round.interval)
        self._wait = Wait(
            self._fleet,
            # Waiting for somebody would show that nobody was there.
            need=0 if job.privacy else job.round.min_clients,
            redraw=self._interval or SECOND,
            limit=max(1, ticks(job.duration)) if job.duration else NEVER,
            pause=pause,
        )
        self._keeps_timetable = bool(job.privacy) and timetable_matters(job)
        # A pooled job's one client has no real speed.
        self._ignores_deadline = job.round.ignore_schedule_deadline or job.data.pooled
        self.budget = Budget(job) if job.privacy else None

    def following(self, number: int, start: int, end: int) -> Opening | End:
        if number >= self._rounds:
            return End()
        if self.budget and (spent := self.budget.exhausted()):
            return spent
        earliest = start + max(self._interval, self._longest(number)) if number else 0
        return self._wait.for_enough(number + 1, max(end, earliest))

    def play(self, opening: Opening, timing: Timing, probes: Probes | None) -> RoundLog:
        logs: list[RoundLog] = []

        def hold(candidates: Ints, clients: int | None, deadline: int | None) -> RoundLog:
            deadline = None if self._ignores_deadline else deadline
            if self.budget:
                self._check_is_private(opening.number, clients, deadline)
            logs.append(timing.play(self._invite(opening, candidates, clients, deadline, probes)))
            return logs[0]

        self._schedule.play(SyncStep(opening, self._inviter, hold))
        if not logs:
            raise RunError(f"{self._schedule}.play must call step.run_round.")
        return logs[0]

    def after(self, log: RoundLog) -> Opening | End:
        if self.budget:
            self.budget.spend(log)
        self._operations.observe(log.clients, log.effective_weight)
        return self.following(log.number, log.start, log.end)

    def revise(self, clients: Ints, change: Floats) -> None:
        self._operations.observe(clients, change)

    def versions_in_use(self) -> set[int]:
        return set()

    def state(self) -> dict[str, Any]:
        return {
            "operations": self._operations.state(),
            "selector": attributes_of(self._inviter.selector),
            "own": attributes_of(self._schedule),
            **({"budget": self.budget.state()} if self.budget else {}),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._operations.restore(state["operations"])
        vars(self._inviter.selector).update(state["selector"])
        vars(self._schedule).update(state.get("own", {}))
        if self.budget:
            self.budget.restore(state["budget"])

    def _check_is_private(self, number: int, clients: int | None, deadline: int | None) -> None:
        """ε is counted from the job's keys, so a schedule may not go beyond them."""
        if clients is not None:
            raise RunError(
                "step.run_round: clients cannot go with privacy, as ε would not count that one "
                "client can take another's place. Set round.clients in the job."
            )
        if deadline is not None and self._keeps_timetable:
            limit = deadline_for(self._keys.deadline, number, lambda: np.arange(0))
            if deadline != limit and not deadline < limit < NEVER:
                raise RunError(
                    "step.run_round: this deadline cannot go with privacy, as one client could "
                    "delay the next round. Set a round.deadline that is at least as long."
                )

    def _invite(
        self,
        opening: Opening,
        candidates: Ints,
        wanted: int | None,
        deadline: int | None,
        probes: Probes | None,
    ) -> Invitation:
        number, fleet = opening.number, self._fleet
        keys = self._keys.model_copy(update={"clients": wanted}) if wanted else self._keys
        places = keys.places if wanted else self._places
        segment = self._operations.dedicate(number, candidates)
        if segment is not None:
            candidates = candidates[fleet.segment[candidates] == segment]
            limit = self._operations.dedicated[segment].deadline
            places, deadline = keys.clients or fleet.size, ticks(limit) if limit else NEVER
        clients, only_asked = self._inviter.select(number, candidates, places, probes)
        return replace(
            self._inviter.invite(opening, clients, number, deadline, probes),
            wanted=min(keys.clients or len(clients), len(clients)),
            dedicated=segment,
            only_asked=only_asked,
        )

    def _longest(self, number: int) -> int:
        """What a private round could take whoever came, so that no client moves the next one."""
        if not self._keeps_timetable:
            return 0
        if (deadline := deadline_for(self._keys.deadline, number, lambda: np.arange(0))) < NEVER:
            return deadline
        times = self._fleet.compute_time(np.arange(self._fleet.size), number)
        return max(SECOND, int(times.ticks_for(self._fleet.steps).max()))
