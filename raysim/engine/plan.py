"""`raysim plan`: a run's tables from its timeline alone."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from raysim.data.shards import Shards
from raysim.data.sources.function import Recipe, Survey
from raysim.engine.recording.recorder import Recorder
from raysim.engine.server.weigher import Weigher
from raysim.engine.setup import Setup
from raysim.engine.timeline import schedule_for, timeline
from raysim.fleet.fleet import Fleet
from raysim.job.schema.cluster import Resources
from raysim.models.builtin import build
from raysim.models.cost import cost_of
from raysim.models.flat import shared_parameters
from raysim.results.progress import Ending, Progress
from raysim.rules.choose import rules_for
from raysim.rules.rule import Rule, overrides
from raysim.rules.uploads.compression import encoded_bytes
from raysim.schedule.rounds import selector_for
from raysim.schedule.selection.selector import Selector
from raysim.schedule.waiting import End
from raysim.util.errors import InputError


def fleet_for(setup: Setup, module: nn.Module | None = None) -> Fleet:
    job, data_summary, rules = setup.job, setup.data_summary, rules_for(setup.job)
    module = build(job, data_summary, setup.model_spec.weights) if module is None else module
    cost = replace(
        cost_of(job, module, data_summary.shape, setup.model_spec),
        vectors_down=1 + sum(len(rule.broadcast) for rule in rules),
        vectors_up=1 + sum(rule.extra_uploads for rule in rules),
    )
    if job.compression:
        values = shared_parameters(module, job.algorithm.layers)
        cost = replace(cost, update=encoded_bytes(job.compression, values, cost.size // values))
    return Fleet(job, data_summary.train_rows, cost, setup.recorded)


class Planner:
    """Takes the place of a crew of actors, in the caller's own process."""

    trains = False
    resources = Resources()

    def survey(self, recipe: Recipe) -> list[Survey]:
        return recipe.survey_here()

    def check(self, setup: Setup, shards: Shards) -> None:
        job = setup.job
        methods: list[Rule | Selector] = [*rules_for(job), selector_for(job)]
        for method in methods:
            if method.reads_losses or (isinstance(method, Rule) and overrides(method, "rows")):
                name = job.round.selection if method is methods[-1] else type(method).__name__
                name = name.lower() if name.lower() in job.algorithm.name else name
                raise InputError(
                    f"{name} needs real losses, so its timeline cannot be planned. Use raysim run."
                )

    def load(self, setup: Setup, shards: Shards) -> list[dict[str, Any]]:
        self._setup = setup
        return []

    def run(self, watch: Callable[[Progress], None], recovered: object) -> Ending:
        fleet, stop = fleet_for(self._setup), threading.Event()
        job = self._setup.job
        rules = rules_for(job)
        recorder = Recorder(self._setup, fleet, rules)
        schedule, weigher = (
            schedule_for(job, fleet, recorder.ledger),
            Weigher(job, fleet, rules),
        )
        recorder.start(schedule.budget)
        shown, end = time.monotonic(), None
        try:
            for step in timeline(schedule, weigher):
                if isinstance(step, End):
                    end = step
                else:
                    recorder.add(step, None)
                if time.monotonic() > shown + 0.2 or isinstance(step, End):
                    shown = time.monotonic()
                    watch(recorder.progress)
        finally:
            # Ctrl-C can land halfway through a round's totals, and then there is no audit to trust.
            recorder.close()
        recorder.finish(stop)
        return recorder.ending(end, weigher.notes(recorder.progress.rounds))
