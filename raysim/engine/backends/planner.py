"""`raysim plan`: a run's tables from its timeline alone, with no clients and no training."""

import threading
import time

from raysim.data.shards import Shards
from raysim.data.sources.function import Recipe, Survey
from raysim.engine.backends.backend import Actors, Listeners
from raysim.engine.setup import Setup
from raysim.job.schema.cluster import Resources
from raysim.job.schema.method import overrides
from raysim.job.user_code.methods import methods_of
from raysim.results.progress import Ending
from raysim.schedule.waiting import BY_CALLBACK
from raysim.util.errors import InputError

_PROGRESS_SECONDS = 0.2


class Planner:
    trains = False
    resources = Resources()

    def survey(self, recipe: Recipe) -> list[Survey]:
        return recipe.survey_here()

    def check(self, setup: Setup, shards: Shards) -> None:
        for each in methods_of(setup.job).all:
            if each.method.reads_losses or overrides(each.method, "rows"):
                raise InputError(
                    f"{each.name} needs the clients' training losses, which a plan does not "
                    "compute, so its timeline cannot be planned. Use raysim run."
                )

    def load(self, setup: Setup, shards: Shards) -> Actors:
        self._setup = setup
        return []

    def run(self, listeners: Listeners) -> Ending:
        # These load torch, which a caller that hands its plans to workers does not need.
        from raysim.engine.recording.recorder import Recorder
        from raysim.engine.timeline import timeline_for

        timeline = timeline_for(self._setup)
        recorder, shown = Recorder(self._setup, timeline), time.monotonic()
        recorder.start()
        try:
            for log in timeline.logs():
                stops = listeners.callback and listeners.callback(recorder.row(log, None))
                recorder.add(log, None)
                if stops and not timeline.end:
                    timeline.end = BY_CALLBACK
                    break
                if time.monotonic() > shown + _PROGRESS_SECONDS:
                    shown = time.monotonic()
                    listeners.progress(recorder.progress)
        finally:
            # Ctrl-C can land halfway through a round's totals, and then there is no audit to trust.
            recorder.close()
        listeners.progress(recorder.progress)
        recorder.finish(threading.Event())
        return recorder.ending(timeline.end, [])
