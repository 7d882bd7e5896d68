"""The schedule of synchronous rounds: when each starts, and who is invited to do what."""

import contextlib
import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.job.checks.privacy import timetable_matters
from raysim.job.schema.job import Job
from raysim.job.schema.values import is_reference
from raysim.job.user_code.plugins import instantiate
from raysim.schedule.closing import Closing, Invitation, close
from raysim.schedule.ledger import Ledger
from raysim.schedule.operations import Operations
from raysim.schedule.privacy.budget import Budget
from raysim.schedule.selection.oort import Oort
from raysim.schedule.selection.selector import (
    Choice,
    LeastRepresented,
    PowerOfChoice,
    Selector,
    Stratified,
)
from raysim.schedule.stragglers import deadline_for, slowed
from raysim.schedule.waiting import End, Opening, Wait
from raysim.util.arrays import Floats, Ints
from raysim.util.draws import Draws
from raysim.util.errors import RunError


class Probes(Protocol):
    """Questions about the current model that only the clients can answer."""

    def losses(self, clients: Ints) -> Floats: ...

    def steps(self, clients: Ints) -> Ints | None:
        """`None` unless rules choose the clients' rows in this round."""


def selector_for(job: Job) -> Selector:
    name = job.round.selection
    built_in: dict[str, Callable[[], Selector]] = {
        "uniform": Selector,
        "stratified": Stratified,
        "least-represented": LeastRepresented,
        "power-of-choice": lambda: PowerOfChoice(job.round.candidates or 0),
        "oort": Oort,
    }
    if name in built_in:
        return built_in[name]()
    return instantiate(job, "round.selection", [name], {}, Selector)[0]


class Schedule:
    """With no ledger it starts an empty one. The caller adds each round to the ledger."""

    def __init__(
        self,
        job: Job,
        fleet: Fleet,
        ledger: Ledger | None = None,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self._job, self._fleet, self._ledger = job, fleet, ledger or Ledger(fleet.rows)
        self._selector = selector_for(job)
        self._operations = Operations(job, fleet)
        self._interval = ticks(job.round.interval)
        self._wait = Wait(
            fleet,
            # Waiting for somebody would show that nobody was there.
            need=0 if job.privacy else job.round.min_clients,
            redraw=self._interval or SECOND,
            limit=max(1, ticks(job.duration)) if job.duration else NEVER,
            pause=pause,
        )
        self._selection = Draws(job.seed, "selection")
        self._ties = Draws(job.seed, "ties")
        self._sampling = Draws(job.seed, "sampling")
        self._keeps_timetable = bool(job.privacy) and timetable_matters(job)
        self.budget = Budget(job) if job.privacy else None

    def first(self) -> Opening | End:
        return self.following(0, 0, 0)

    def following(self, number: int, start: int, end: int) -> Opening | End:
        """What comes after the round with this number and these times; 0 is before the first."""
        if number >= (self._job.rounds or math.inf):
            return End()
        if self.budget and (spent := self.budget.exhausted()):
            return spent
        earliest = start + max(self._interval, self._longest(number)) if number else 0
        return self._wait.for_enough(number + 1, max(end, earliest))

    def after(self, closing: Closing, effective_weight: Floats | None = None) -> Opening | End:
        if self.budget:
            self.budget.spend(closing)
        if effective_weight is not None:
            self._operations.observe(closing.invitation.clients, effective_weight)
        return self.following(closing.invitation.number, closing.invitation.start, closing.end)

    def versions_in_use(self) -> set[int]:
        """The rounds whose model some client is still working on."""
        return set()

    def state(self) -> dict[str, Any]:
        """A copy, which later rounds leave as it is."""
        own = vars(self._selector)
        with contextlib.suppress(TypeError):  # What cannot be copied cannot be saved either.
            own = copy.deepcopy(own)
        budget = {"budget": self.budget.state()} if self.budget else {}
        return {"operations": self._operations.state(), "selector": own, **budget}

    def restore(self, state: dict[str, Any]) -> None:
        self._operations.restore(state["operations"])
        vars(self._selector).update(state["selector"])
        if self.budget:
            self.budget.restore(state["budget"])

    def revise(self, cohort: Ints, change: Floats) -> None:
        """Failures changed the effective weights that `after` was given."""
        self._operations.observe(cohort, change)

    def play(self, opening: Opening) -> Closing:
        """The round on the virtual clock, with no probes."""
        invitation = self.invite(opening)
        return close(invitation, invitation.arrival)

    def invite(
        self, opening: Opening, probes: Probes | None = None, places: int | None = None
    ) -> Invitation:
        """With no probes, what reads losses gives way: to uniform selection, and to every row."""
        fleet, rules, number = self._fleet, self._job.round, opening.number
        asked: list[Ints] = []
        segment = self._operations.dedicate(number, opening.eligible)
        if segment is None:
            clients = self._select(opening, places or rules.places, probes, asked)
            deadline = deadline_for(self._job, fleet, number, clients)
        else:
            own = replace(
                opening, eligible=opening.eligible[fleet.segment[opening.eligible] == segment]
            )
            clients = self._select(own, rules.clients or fleet.size, probes, asked)
            limit = self._operations.dedicated[segment].deadline
            deadline = ticks(limit) if limit else NEVER
        chosen = probes.steps(clients) if probes and len(clients) else None
        steps = assigned = fleet.steps[clients] if chosen is None else chosen
        compute_time = slowed(
            self._job, fleet.compute_time(clients, number), number, clients, assigned, deadline
        )
        if rules.stragglers == "partial" and deadline < NEVER:
            steps = compute_time.steps_arriving_by(deadline, assigned)
        hopeless = steps == 0
        steps = np.maximum(steps, 1)
        due = compute_time.ticks_for(steps)
        horizon = opening.start + np.minimum(due, deadline)
        closes = fleet.gates.first_closing(clients, opening.start, horizon)
        return Invitation(
            number=number,
            start=opening.start,
            present=opening.present,
            eligible=opening.eligible,
            wanted=min(rules.clients or len(clients), len(clients)),
            min_clients=rules.min_clients,
            deadline=deadline,
            dedicated=segment,
            only_asked=len(np.setdiff1d(np.concatenate(asked), clients)) if asked else 0,
            clients=clients,
            staleness=np.zeros(len(clients), np.int64),
            compute_time=compute_time,
            steps_assigned=assigned,
            steps=steps,
            hopeless=hopeless,
            due=due,
            cut_off=np.where(closes == NEVER, NEVER, closes - opening.start),
            dropped=fleet.drops_out(clients, number),
            luck=self._ties.uniform(number, clients),
        )

    def _longest(self, number: int) -> int:
        """What a private round could take whoever came, so that no client moves the next one."""
        if not self._keeps_timetable:
            return 0
        if (deadline := deadline_for(self._job, self._fleet, number, np.arange(0))) < NEVER:
            return deadline
        compute_time = self._fleet.compute_time(np.arange(self._fleet.size), number)
        return max(SECOND, int(compute_time.ticks_for(self._fleet.steps).max()))

    def _select(
        self, opening: Opening, places: int, probes: Probes | None, asked: list[Ints]
    ) -> Ints:
        eligible, privacy = opening.eligible, self._job.privacy
        if privacy and privacy.sampling_rate:
            coins = self._sampling.uniform(opening.number, eligible)
            eligible = eligible[coins < privacy.sampling_rate]
        selector = self._selector if probes or not self._selector.reads_losses else Selector()
        if len(eligible) <= places and not is_reference(self._job.round.selection):
            return eligible
        places = min(places, len(eligible))

        def losses(clients: Ints) -> Floats:
            if not (probes and selector.reads_losses):
                raise RunError(
                    f"{type(selector).__name__} asks for losses. Set reads_losses = True."
                )
            asked.append(np.asarray(clients))
            return probes.losses(asked[-1])

        choice = Choice(
            opening.number, eligible, places, self._selection, self._fleet, self._ledger, losses
        )
        picked = np.asarray(selector.select(choice))
        cohort = np.unique(picked)
        is_sound = picked.dtype.kind in "iu" and 0 < len(cohort) == picked.size <= places
        if not (
            is_sound
            and np.array_equal(eligible.take(eligible.searchsorted(cohort), mode="clip"), cohort)
        ):
            raise RunError(
                f"{type(selector).__name__}.select must return from 1 to {places} different "
                f"eligible clients, not {picked[:10].tolist()} (round {opening.number})."
            )
        return cohort.astype(np.int64)
