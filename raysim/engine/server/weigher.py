"""The weight of each accepted update, which the rules decide without seeing it."""

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.results.state import State
from raysim.rules.rule import Cohort, Memory, Rule
from raysim.schedule.closing import Closing
from raysim.schedule.ledger import Weighed, curvature, progress
from raysim.util.arrays import Floats
from raysim.util.errors import RunError


class Weigher:
    def __init__(self, job: Job, fleet: Fleet, rules: list[Rule]) -> None:
        self._local, self._fleet = job.local, fleet
        self._curvature = curvature(job, fleet)
        self._rules: list[tuple[Rule, Memory]] = [(rule, {}) for rule in rules]

    def state(self) -> State:
        return {"memories": [memory for _, memory in self._rules]}

    def restore(self, state: State) -> None:
        for (_, memory), saved in zip(self._rules, state["memories"], strict=True):
            memory.update(saved)

    def weigh(self, closing: Closing) -> Weighed:
        invitation, covered = closing.invitation, np.zeros(len(closing.outcome))
        for age in np.unique(invitation.staleness).tolist():
            these, lr = invitation.staleness == age, self._local.lr_in(invitation.number - age)
            steps = closing.steps_done[these]
            covered[these] = progress(steps, lr, self._curvature, self._local.momentum)
        weighed = Weighed(closing, np.zeros(len(covered)), covered)
        if closing.accepted.any():
            cohort = self._cohort(weighed)
            weights: Floats = np.ones(len(cohort.clients))
            for rule, memory in self._rules:
                weights = rule.weigh(weights, cohort, memory)
                if np.shape(weights) != cohort.clients.shape or not np.isfinite(weights).all():
                    raise RunError(
                        f"{type(rule).__name__}.weigh must return a finite weight for each client."
                    )
            weighed.weight[closing.accepted] = weights
        return weighed

    def record(self, weighed: Weighed) -> None:
        """Once the round stands."""
        if weighed.closing.accepted.any():
            cohort = self._cohort(weighed)
            for rule, memory in self._rules:
                rule.record(weighed.weight[weighed.closing.accepted], cohort, memory)

    def notes(self, rounds: int) -> list[str]:
        return [note for rule, memory in self._rules for note in rule.notes(memory, rounds)]

    def _cohort(self, weighed: Weighed) -> Cohort:
        fleet, closing, accepted = self._fleet, weighed.closing, weighed.closing.accepted
        number, clients = closing.invitation.number, closing.invitation.clients[accepted]
        return Cohort(
            number=number,
            lr=self._local.lr_in(number),
            clients=clients,
            segment=fleet.segment[clients],
            fair_share=fleet.fair_share[clients],
            steps=closing.steps_done[accepted],
            progress=weighed.progress[accepted],
            staleness=closing.invitation.staleness[accepted],
            fleet_size=fleet.size,
            segment_shares=fleet.segment_shares,
        )
