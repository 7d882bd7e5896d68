"""From the eligible clients to an invitation: who is selected, and what will become of each."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER
from raysim.job.schema.job import Job
from raysim.job.schema.values import is_users_code
from raysim.schedule.invitation import Invitation, Workload
from raysim.schedule.ledger import Ledger
from raysim.schedule.selection.selector import Choice, Selector
from raysim.schedule.stragglers import deadline_for, slowed
from raysim.schedule.waiting import Opening
from raysim.util.arrays import Floats, Ints
from raysim.util.draws import Draws
from raysim.util.errors import RunError, some_of

Assign = Callable[[int, Ints], Workload]  # from a round's number and its clients


class Probes(Protocol):
    """Questions about the current model that only the clients can answer."""

    def losses(self, clients: Ints) -> Floats: ...

    def steps(self, clients: Ints) -> Ints | None:
        """`None` unless rules choose the clients' rows in this round."""


class Inviter:
    def __init__(
        self, job: Job, fleet: Fleet, ledger: Ledger, selector: Selector, assign: Assign
    ) -> None:
        self.fleet, self.ledger, self.selector = fleet, ledger, selector
        self._job, self._assign = job, assign
        self._selection = Draws(job.seed, "selection")
        self._ties = Draws(job.seed, "ties")
        self._sampling = Draws(job.seed, "sampling")

    def select(
        self, number: int, eligible: Ints, places: int, probes: Probes | None
    ) -> tuple[Ints, int]:
        """The cohort, and how many other clients were asked for their loss.

        With no probes, a selector that reads losses gives way to uniform selection.
        """
        privacy = self._job.privacy
        if privacy and privacy.sampling_rate:
            eligible = eligible[self._sampling.uniform(number, eligible) < privacy.sampling_rate]
        may_invite_fewer = self.selector.may_invite_fewer or is_users_code(
            self._job.round.selection
        )
        if len(eligible) <= places and not (may_invite_fewer and len(eligible)):
            return eligible, 0
        selector = self.selector if probes or not self.selector.reads_losses else Selector()
        places, asked = min(places, len(eligible)), list[Ints]()

        def losses(clients: Ints) -> Floats:
            if not (probes and selector.reads_losses):
                raise RunError(f"{selector} asks for losses. Set reads_losses = True.")
            asked.append(np.asarray(clients))
            return probes.losses(asked[-1])

        choice = Choice(number, eligible, places, self._selection, self.fleet, self.ledger, losses)
        picked = np.asarray(selector.select(choice))
        if (cohort := among(picked, eligible)) is None or not 0 < len(cohort) <= places:
            strangers = np.setdiff1d(picked, eligible) if picked.dtype.kind in "iu" else ()
            named = f" Not eligible: {some_of([*map(str, strangers)])}." if len(strangers) else ""
            raise RunError(
                f"{selector}.select must return from 1 to {places} different "
                f"eligible clients, not {picked.ravel()[:10].tolist()} (round {number}).{named}"
            )
        return cohort, len(np.setdiff1d(np.concatenate(asked), cohort)) if asked else 0

    def invite(
        self,
        opening: Opening,
        clients: Ints,
        version: int,
        deadline: int | None = None,
        probes: Probes | None = None,
        open_until: Ints | None = None,
    ) -> Invitation:
        """These clients are to train the model of step `version`, by default to the job's deadline.

        The draws are keyed by `opening.number`, which in a synchronous round is the same.
        `open_until` is [clients]: a time before which no gate closes on each, if that is known.
        """
        fleet, keys, number = self.fleet, self._job.round, opening.number
        work = self._assign(version, clients)
        if deadline is None:
            deadline = deadline_for(
                keys.deadline,
                number,
                lambda: fleet.compute_time(clients, None, work.model_share).ticks_for(work.steps),
            )
        chosen = probes.steps(clients) if probes and len(clients) else None
        steps = assigned = work.steps if chosen is None else chosen
        times = fleet.compute_time(clients, number, work.model_share)
        times = slowed(self._job, times, number, clients, assigned, deadline)
        if keys.stragglers == "partial" and deadline < NEVER:
            steps = times.steps_arriving_by(deadline, assigned)
        hopeless = steps == 0
        steps = np.maximum(steps, 1)
        due = times.ticks_for(steps)
        horizon = opening.start + (due if keys.carries else np.minimum(due, deadline))
        closes = np.full(len(clients), NEVER)
        unsure = slice(None) if open_until is None else open_until < horizon
        if len(some := clients[unsure]):
            closes[unsure] = fleet.gates.first_closing(some, opening.start, horizon[unsure])
        return Invitation(
            number=number,
            start=opening.start,
            present=opening.present,
            eligible=opening.eligible,
            wanted=len(clients),
            min_clients=keys.min_clients,
            deadline=deadline,
            dedicated=None,
            only_asked=0,
            clients=clients,
            staleness=np.zeros(len(clients), np.int64),
            compute_time=times,
            steps_assigned=assigned,
            steps=steps,
            hopeless=hopeless,
            due=due,
            cut_off=np.where(closes == NEVER, NEVER, closes - opening.start),
            dropped=fleet.drops_out(clients, number),
            tie_break=self._ties.uniform(number, clients),
            lr=work.lr,
            model_share=work.model_share,
        )


def among(picked: object, allowed: Ints) -> Ints | None:
    """The picked clients, rising; or `None` unless they all differ and are among the allowed."""
    given = np.asarray(picked)
    if not given.size:
        return np.empty(0, np.int64)
    if given.dtype.kind not in "iu" or not len(allowed):
        return None
    rising = np.sort(given.astype(np.int64), axis=None)
    are_allowed = (allowed.take(allowed.searchsorted(rising), mode="clip") == rising).all()
    return rising if are_allowed and (rising[1:] > rising[:-1]).all() else None
