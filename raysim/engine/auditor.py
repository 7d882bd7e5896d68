"""The running totals of the audit, and the same totals for an ideal fleet."""

import threading
from dataclasses import dataclass

import numpy as np

from raysim.audit.funnel import Funnel
from raysim.engine.server.weigher import Weigher
from raysim.engine.timeline import schedule_for, timeline
from raysim.engine.tracer import Tracer
from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.job.variants import ideal_twin
from raysim.results.state import State
from raysim.results.tables import FUNNEL
from raysim.rules.rule import Rule
from raysim.schedule.ledger import Ledger, Weighed
from raysim.util.arrays import Floats


@dataclass(frozen=True)
class Shares:
    funnel: dict[str, Floats]  # [clients] for each stage
    influence: Floats  # [segments]


class Auditor:
    def __init__(self, job: Job, fleet: Fleet, rules: list[Rule]) -> None:
        self.ledger = Ledger(fleet.rows)
        self.tracer = Tracer(job, fleet, rules)
        self._job, self._fleet, self._rules = job, fleet, rules
        self._funnel = Funnel(fleet.fair_share)

    def state(self) -> State:
        parts = {"ledger": self.ledger.state(), "tracer": self.tracer.state()}
        return parts | {"funnel": self._funnel.totals}

    def restore(self, state: State) -> None:
        self.ledger.restore(state["ledger"])
        self.tracer.restore(state["tracer"])
        self._funnel.totals = state["funnel"]

    def add(self, weighed: Weighed) -> None:
        self.ledger.add(weighed)
        self._funnel.add(weighed)
        self.tracer.add(weighed)

    def shares(self) -> Shares:
        return Shares(self._funnel.shares(), self.tracer.influence())

    def ideal_shares(self, stop: threading.Event) -> Shares:
        """From as many rounds on the ideal fleet, with no training. Unknown if told to stop."""
        if self.ledger.rounds and not stop.is_set():
            job = ideal_twin(self._job, self.ledger.rounds)
            fleet = self._fleet.under(job)
            ideal = Auditor(job, fleet, self._rules)
            for step in timeline(
                schedule_for(job, fleet, ideal.ledger), Weigher(job, fleet, self._rules)
            ):
                if stop.is_set() or not isinstance(step, Weighed):
                    break
                ideal.add(step)
            if not stop.is_set():
                return ideal.shares()
        unknown = dict.fromkeys(FUNNEL, np.full(self._fleet.size, np.nan))
        return Shares(unknown, np.full(len(self._fleet.segment_names), np.nan))
