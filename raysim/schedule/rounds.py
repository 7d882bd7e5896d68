"""The schedule of synchronous rounds: when each starts, and who is invited to do what."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from raysim.arrays import Ints
from raysim.draws import Draws
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.job.schema import Job
from raysim.schedule.closing import Closing, Invitation
from raysim.schedule.stragglers import deadline_for, slowed
from raysim.schedule.waiting import End, Opening, Wait


class Schedule:
    def __init__(self, job: Job, fleet: Fleet, pause: Callable[[], None] = lambda: None) -> None:
        self._job, self._fleet = job, fleet
        self._interval = ticks(job.round.interval)
        self._wait = Wait(
            fleet,
            need=job.round.min_clients,
            redraw=self._interval or SECOND,
            limit=max(1, ticks(job.duration)) if job.duration else NEVER,
            pause=pause,
        )
        # From the decimal as written: in floats 1.1 × 50 is just above 55.
        over_select = Fraction(str(job.round.over_select))
        self._places = math.ceil(over_select * (job.round.clients or fleet.size))
        self._selection = Draws(job.seed, "selection")
        self._ties = Draws(job.seed, "ties")

    def first(self) -> Opening | End:
        return self._wait.for_enough(1, 0)

    def after(self, closing: Closing) -> Opening | End:
        number, start = closing.invitation.number, closing.invitation.start
        if number == self._job.rounds:
            return End()
        return self._wait.for_enough(number + 1, max(closing.end, start + self._interval))

    def invite(self, opening: Opening) -> Invitation:
        fleet, rules, number = self._fleet, self._job.round, opening.number
        clients = self._select(opening)
        deadline = deadline_for(self._job, fleet, number, clients)
        steps = assigned = fleet.steps[clients]
        pace = slowed(self._job, fleet.pace(clients, number), number, clients, assigned, deadline)
        if rules.stragglers == "partial" and deadline < NEVER:
            steps = pace.steps_arriving_by(deadline, assigned)
        hopeless = steps == 0
        steps = np.maximum(steps, 1)
        due = pace.ticks_for(steps)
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
            clients=clients,
            pace=pace,
            steps_assigned=assigned,
            steps=steps,
            hopeless=hopeless,
            due=due,
            cut_off=np.where(closes == NEVER, NEVER, closes - opening.start),
            dropped=fleet.drops_out(clients, number),
            luck=self._ties.uniform(number, clients),
        )

    def _select(self, opening: Opening) -> Ints:
        """Uniformly and without replacement: the eligible clients with the lowest tickets."""
        if len(opening.eligible) <= self._places:
            return opening.eligible
        tickets = self._selection.bits(opening.number, opening.eligible)
        return np.sort(opening.eligible[np.argpartition(tickets, self._places)[: self._places]])
