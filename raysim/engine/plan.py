"""`raysim plan`: a run's tables from its timeline alone."""

import threading
import time
from collections.abc import Callable
from typing import Any

from raysim.data.shards import Census, Shards
from raysim.engine.record import Recorder
from raysim.engine.setup import Setup
from raysim.engine.timeline import timeline
from raysim.errors import InputError
from raysim.fleet.fleet import Fleet
from raysim.job.schema import Job
from raysim.models.builtin import build
from raysim.models.cost import cost_of
from raysim.results.progress import Ending, Progress
from raysim.rules.choose import rules_for
from raysim.schedule.waiting import End


def fleet_for(setup: Setup) -> Fleet:
    job, census = setup.job, setup.census
    cost = cost_of(job, build(job, census), census.shape)
    return Fleet(job, census.train_rows, cost, setup.recorded)


class Planner:
    """Takes the place of a crew of actors, in the caller's own process."""

    trains = False

    def check(self, job: Job, census: Census, shards: Shards) -> None:
        for rule in rules_for(job):
            if rule.reads_losses:
                raise InputError(
                    f"{type(rule).__name__} needs real losses, so its timeline cannot be planned. "
                    "Use raysim run."
                )

    def load(self, setup: Setup, shards: Shards) -> list[dict[str, Any]]:
        self._setup = setup
        return []

    def run(self, watch: Callable[[Progress], None]) -> Ending:
        fleet, stop = fleet_for(self._setup), threading.Event()
        recorder = Recorder(self._setup, fleet)
        recorder.start()
        shown, reason = time.monotonic(), None
        try:
            for step in timeline(self._setup.job, fleet):
                if isinstance(step, End):
                    reason = step.reason
                else:
                    recorder.add(step, None)
                if time.monotonic() > shown + 0.2 or isinstance(step, End):
                    shown = time.monotonic()
                    watch(recorder.progress)
        except BaseException:
            # Ctrl-C can land halfway through a round's totals, so there is no audit to trust.
            recorder.abandon()
            raise
        recorder.finish(stop)
        return Ending("finished", recorder.progress.rounds, reason, recorder.notes())
