"""All of a run that needs no model: who is invited, who makes it, their weights, and the audit."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from torch import nn

from raysim.audit.audit import Audit, ClientTable
from raysim.engine.server.assigner import Assigner
from raysim.engine.server.progress import curvature_of
from raysim.engine.server.rules import ServerRules
from raysim.engine.setup import Setup
from raysim.engine.tracing.coverage import Coverage
from raysim.engine.tracing.probe import Probe
from raysim.engine.tracing.tracer import Tracer
from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.job.user_code.methods import methods_of
from raysim.job.variants import ideal_twin
from raysim.models.builtin import build
from raysim.models.cost import cost_of
from raysim.models.flat import Layout
from raysim.models.parameters import Parameters
from raysim.rules.compose import parameters_under, rules_for
from raysim.rules.rule import Rule, having
from raysim.schedule.asynchronous.dispatcher import AsyncDispatcher
from raysim.schedule.chances import acceptance_chances
from raysim.schedule.dispatcher import Dispatcher, Timing
from raysim.schedule.inviter import Inviter
from raysim.schedule.log import RoundLog
from raysim.schedule.synchronous.dispatcher import SyncDispatcher
from raysim.schedule.waiting import End, Opening
from raysim.training.local import Settings

_LATE_ROUND = 1000


class Timeline:
    def __init__(
        self,
        job: Job,
        fleet: Fleet,
        rules: list[Rule],
        parameters: Parameters,
        pause: Callable[[], None] = lambda: None,
        is_plan: bool = True,
        coverage: Coverage | None = None,
    ) -> None:
        """`pause` is called often during long waits. It may raise, to stop the run.

        `coverage` saves trying the rules again, if another timeline has.
        """
        self.fleet, self.rules, self.parameters, self._job = fleet, rules, parameters, job
        self._pause, curvature = pause, curvature_of(job, fleet)
        methods = methods_of(job)
        self.is_asynchronous: bool = methods.schedule.method.asynchronous
        self.has_schedule = methods.schedule.key != "round"
        chances = acceptance_chances(job, fleet, self.has_schedule)
        self.server_rules = ServerRules(rules, fleet, parameters, job, curvature, chances)
        settings = Settings.of(job, fleet.rows)
        probe = Probe(settings, curvature, parameters, job.rounds or _LATE_ROUND)
        self._coverage = coverage or Coverage(lambda: rules_for(job), probe)
        self.tracer = Tracer(self._coverage, settings, curvature, is_plan)
        self.audit = Audit(ClientTable(fleet.rows, fleet.segment), self.tracer)
        assign = Assigner(self.server_rules.with_memory, fleet, parameters, job.local, job.seed)
        inviter = Inviter(job, fleet, self.audit.ledger, methods.selector.method, assign)
        kind = AsyncDispatcher if self.is_asynchronous else SyncDispatcher
        self.dispatcher: Dispatcher = kind(job, methods.schedule.method, inviter, pause)
        self.end: End | None = None

    def logs(self) -> Iterator[RoundLog]:
        """Every round with no training, where all losses are 1. The caller adds each to `audit`."""
        upcoming, timing = self.dispatcher.following(0, 0, 0), Timing()
        self.end = upcoming if isinstance(upcoming, End) else None
        while isinstance(upcoming, Opening):
            self._pause()
            log = self.dispatcher.play(upcoming, timing, None)
            if self.server_rules.reads_losses:
                ones = np.ones(len(log.clients))
                log = replace(log, start_loss=ones, train_loss=ones)
            log = self.server_rules.weigh(log)
            upcoming = self.dispatcher.after(log)
            self.end = upcoming if isinstance(upcoming, End) else None
            self.server_rules.record(log)
            yield log

    def ideal_audit(self, pause: Callable[[], None]) -> Audit:
        """Of as many rounds on the ideal fleet."""
        job = ideal_twin(self._job, self.audit.ledger.rounds)
        fleet, rules = self.fleet.under(job), rules_for(self._job)
        ideal = Timeline(job, fleet, rules, self.parameters, pause, coverage=self._coverage)
        return ideal.audit.over(ideal.logs())


def _downloads(rule: Rule) -> int:
    return len(rule.broadcast) if rule.extra_downloads is None else rule.extra_downloads


def timeline_for(
    setup: Setup, module: nn.Module | None = None, pause: Callable[[], None] = lambda: None
) -> Timeline:
    """For a run that trains this `module`, or else for a plan.

    Clients' times depend on the model's size, and on what the rules send.
    """
    is_plan = module is None
    job, data_summary, rules = setup.job, setup.data_summary, rules_for(setup.job)
    module = build(job, data_summary, setup.model_spec) if module is None else module
    parameters = parameters_under(rules, Layout(module).shapes)
    values = parameters.shared_size
    cost = replace(
        cost_of(job, module, data_summary.shape, setup.model_spec, values),
        vectors_down=1 + sum(map(_downloads, rules)),
        vectors_up=1 + sum(rule.extra_uploads for rule in rules),
    )
    for rule in having(rules, "upload_bytes"):
        cost = replace(cost, update=int(rule.upload_bytes(values, cost.size // values)))
    fleet = Fleet(job, data_summary.train_rows, cost, setup.recorded, data_summary.labels)
    return Timeline(job, fleet, rules, parameters, pause, is_plan)
