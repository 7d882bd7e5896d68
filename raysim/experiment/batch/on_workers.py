"""What a worker does for each stage of a run. Each function imports only what it needs."""

from dataclasses import replace
from typing import Any

from raysim.cluster.workers.call import Context
from raysim.data.shards import Shards
from raysim.data.sources.function import Recipe, Survey
from raysim.engine.backends.backend import Backend, Listeners
from raysim.engine.setup import Setup
from raysim.job.schema.cluster import Resources
from raysim.report.drawing import draw_report
from raysim.results.progress import Ending

Summary = dict[Any, Any]  # `Run.summary`


def modules(report: bool) -> list[str]:
    """What a worker imports for a plan."""
    reading = "raysim.report.preloaded" if report else "raysim.audit.run"
    planning = ["raysim.engine.backends.planner", "raysim.engine.recording.recorder"]
    return [__name__, *planning, reading]


def survey(context: Context, recipe: Recipe) -> list[Survey]:
    return recipe.survey_here()


def train(
    context: Context, setup: Setup, shards: Shards, resources: Resources, threads: int
) -> Ending:
    from raysim.engine.backends.in_process import InProcess

    return _play(context, InProcess(resources, threads, stop=context.stop), setup, shards)


def plan(context: Context, setup: Setup, shards: Shards) -> Ending:
    from raysim.engine.backends.planner import Planner

    return _play(context, Planner(), setup, shards)


def draw(context: Context) -> Summary:
    return draw_report(context.folder).summary.to_dict()


def summarise(context: Context) -> Summary:
    from raysim.audit.run import Run

    return Run(context.folder).summary.to_dict()


def _play(context: Context, backend: Backend, setup: Setup, shards: Shards) -> Ending:
    backend.load(replace(setup, folder=context.folder), shards)
    listeners = Listeners(context.progress, lambda *_: None, context.callback)
    if not backend.trains:  # A plan gives no sign of life while it works out its audit.
        return backend.run(listeners)
    with context.stop.busy():
        return backend.run(listeners)
