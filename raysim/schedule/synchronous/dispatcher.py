"""Synchronous rounds: when each starts, whose it is, and what it spends of a privacy budget."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.job.checks.privacy import timetable_matters
from raysim.job.schema.job import Job
from raysim.job.schema.method import overrides
from raysim.schedule.dispatcher import Timing, attributes_of
from raysim.schedule.invitation import Invitation
from raysim.schedule.inviter import Inviter, Probes
from raysim.schedule.log import RoundLog, joined
from raysim.schedule.privacy.budget import Budget
from raysim.schedule.schedule import Schedule
from raysim.schedule.stragglers import deadline_for
from raysim.schedule.synchronous.carried import Carried
from raysim.schedule.synchronous.operations import Operations
from raysim.schedule.synchronous.step import Group, SyncStep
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
        self._places, self._observes = job.round.places, overrides(inviter.selector, "observe")
        self._carried = Carried(job.round.max_staleness or 0) if job.round.carries else None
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
        opening = self._wait.for_enough(number + 1, max(end, earliest))
        while self._carried and isinstance(opening, Opening):
            if len(self._carried.idle(opening)) >= self._wait.need:
                break
            opening = self._wait.for_enough(number + 1, self._carried.next_end(opening.start))
        return opening

    def play(self, opening: Opening, timing: Timing, probes: Probes | None) -> RoundLog:
        logs: list[RoundLog] = []

        def hold(groups: list[Group]) -> RoundLog:
            logs.append(self._play(opening, self._invitations(opening, groups, probes), timing))
            return logs[0]

        idle = self._carried.idle(opening) if self._carried else opening.eligible
        self._schedule.play(SyncStep(replace(opening, eligible=idle), self._inviter, hold))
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
        return {each.number for each in self._carried_work}

    def state(self) -> dict[str, Any]:
        return {
            "operations": self._operations.state(),
            "selector": attributes_of(self._inviter.selector),
            "own": attributes_of(self._schedule),
            **({"budget": self.budget.state()} if self.budget else {}),
            **({"carried": [*self._carried.work]} if self._carried else {}),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._operations.restore(state["operations"])
        vars(self._inviter.selector).update(state["selector"])
        vars(self._schedule).update(state.get("own", {}))
        if self.budget:
            self.budget.restore(state["budget"])
        if self._carried:
            self._carried.work = state["carried"]

    def _check_is_private(self, number: int, groups: list[Group]) -> None:
        """ε is counted from the job's keys, so a schedule may not go beyond them."""
        if groups[1:]:
            raise RunError(
                "step.run_groups cannot go with privacy, as ε is counted for one cohort a round."
            )
        clients, deadline = groups[0].clients, groups[0].deadline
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

    def _play(self, opening: Opening, invited: list[Invitation], timing: Timing) -> RoundLog:
        timing.begin(opening.start, invited, self._carried_work)
        if self._carried:
            # Carried updates count toward `min_clients`, so that is held against the whole.
            invited = [replace(each, min_clients=0) for each in invited]
            log = self._carried.settle(invited, [*map(timing.play, invited)], timing)
            log = replace(log, min_clients=self._keys.min_clients)
            log = log.without(np.zeros(len(log.clients), bool))
        else:
            logs = [*map(timing.play, invited)]
            log = joined(logs, logs) if logs[1:] else logs[0]
        timing.end(log, self._carried_work)
        return log

    @property
    def _carried_work(self) -> list[Invitation]:
        return self._carried.work if self._carried else []

    def _invitations(
        self, opening: Opening, groups: list[Group], probes: Probes | None
    ) -> list[Invitation]:
        """One for each group that has candidates."""
        number, fleet = opening.number, self._fleet
        if self._ignores_deadline:
            groups = [replace(each, deadline=None) for each in groups]
        if self.budget:
            self._check_is_private(number, groups)
        if groups[1:] and self._operations.dedicated:
            raise RunError("step.run_groups cannot go with a segment's dedicated rounds.")
        groups = [each for each in groups if len(each.candidates)] or groups[:1]
        first = groups[0]
        segment = self._operations.dedicate(number, first.candidates)
        if segment is not None:
            own = first.candidates[fleet.segment[first.candidates] == segment]
            limit = self._operations.dedicated[segment].deadline
            groups = [Group(own, first.clients, ticks(limit) if limit else NEVER)]
        invited = [self._invite(opening, each, segment, probes) for each in groups]
        if self._observes:
            candidates = np.concatenate([each.candidates for each in groups])
            clients = np.concatenate([each.clients for each in invited])
            self._inviter.selector.observe(number, np.sort(candidates), np.sort(clients))
        return invited

    def _invite(
        self, opening: Opening, group: Group, dedicated: int | None, probes: Probes | None
    ) -> Invitation:
        number, wanted = opening.number, group.clients
        keys = self._keys.model_copy(update={"clients": wanted}) if wanted else self._keys
        places = keys.places if wanted else self._places
        if dedicated is not None:
            places = keys.clients or self._fleet.size
        clients, only_asked = self._inviter.select(number, group.candidates, places, probes)
        return replace(
            self._inviter.invite(opening, clients, number, group.deadline, probes),
            wanted=min(keys.clients or len(clients), len(clients)),
            dedicated=dedicated,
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
