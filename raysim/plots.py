"""The reports' plots. Each takes results and returns a matplotlib figure."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from matplotlib.figure import Figure

from raysim.audit.log_audit import LogAudit
from raysim.audit.run import Run
from raysim.audit.sweep import Sweep, settings_of
from raysim.report.plots import bands, bars, curves, effects, estimates, fit
from raysim.report.plots import timeline as one_round
from raysim.report.plots.progress import By
from raysim.util.errors import InputError

__all__ = [
    "accuracy",
    "causes",
    "costs",
    "eligibility",
    "epsilon",
    "funnel",
    "movement",
    "personal",
    "shares",
    "time_to_target",
    "timeline",
    "worst_group",
]

_Arguments = ParamSpec("_Arguments")


def accuracy(*results: Run | Sweep, by: By = "round") -> Figure:
    """Test accuracy, or else loss, against rounds, simulated time or bytes.

    Runs get a panel for each of the worst-served segments too. A sweep gets a line for each
    setting, in the 95% band of its mean over the seeds.
    """
    settings, runs = settings_of(results), [each for each in results if isinstance(each, Run)]
    if len(runs) == len(results):
        return curves.accuracy(*runs, by=by)
    return bands.of_everyone(settings, by)


def worst_group(*results: Run | Sweep, by: By = "round", segment: str | None = None) -> Figure:
    """`accuracy` for one segment: by default the one that the first setting served worst.

    With one segment, it is for the tenth of the clients with the lowest accuracy at each point.
    """
    return bands.of_worst_group(settings_of(results), by, segment)


def time_to_target(*results: Run | Sweep, target: float | None = None, by: By = "time") -> Figure:
    """How long each setting took to reach an accuracy: by default `evaluate.target_accuracy`."""
    return estimates.time_to_target(settings_of(results), target, by)


def costs(*results: Run | Sweep) -> Figure:
    """What each cause cost the segments that lost the most, with intervals over the seeds."""
    return estimates.costs(settings_of(results))


def eligibility(run: Run | LogAudit) -> Figure:
    """Each segment's eligible share at each hour. A log is shown beside its fitted job."""
    return fit.over_the_day(run) if isinstance(run, LogAudit) else _of_runs(curves.eligibility)(run)


def _of_runs(
    plot: Callable[_Arguments, Figure], takes_logs: bool = False
) -> Callable[_Arguments, Figure]:
    @functools.wraps(plot)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Figure:
        for each in (*arguments, *keywords.values()):
            if isinstance(each, Sweep):
                raise InputError(f"plots.{plot.__name__} takes runs, such as sweep.runs[0].")
            if isinstance(each, LogAudit) and not takes_logs:
                raise InputError(f"plots.{plot.__name__} takes runs, and not the audit of a log.")
        return plot(*arguments, **keywords)

    return checked


causes, funnel = _of_runs(bars.causes, takes_logs=True), _of_runs(bars.funnel, takes_logs=True)
shares, movement = _of_runs(bars.shares, takes_logs=True), _of_runs(curves.movement)
epsilon, personal = _of_runs(effects.epsilon), _of_runs(effects.personal)
timeline = _of_runs(one_round.timeline)
