"""One figure for each setting or cause: its mean over the seeds, its interval and each seed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raysim.audit.intervals import interval
from raysim.audit.setting import Setting
from raysim.audit.words.costs import score_in
from raysim.job.causes import CAUSES
from raysim.report.plots import style
from raysim.report.plots.progress import Along, By
from raysim.util.errors import InputError

_MOST_SEGMENTS = 8


def time_to_target(settings: Sequence[Setting], target: float | None, by: By) -> Figure:
    runs = [run for each in settings for run in each.runs]
    if target is None and (target := runs[0].job["evaluate"].get("target_accuracy")) is None:
        raise InputError("Give a target, such as 0.9: the job has no evaluate.target_accuracy.")
    if not 0 <= target <= 1:
        raise InputError(f"target is an accuracy from 0 to 1, not {target}.")
    if not any(run.rounds["test_accuracy"].notna().any() for run in runs):
        raise InputError("These runs have no accuracy, so they cannot reach a target.")
    along, names = Along.of(by, runs), []
    figure, (axes,) = style.panels(1.0 + 0.3 * len(settings))
    for at, (each, colour) in enumerate(zip(settings, style.colours(len(settings)), strict=True)):
        curves = [along.curve(run, None, "test_accuracy") for run in each.runs]
        reached = [curve.index[curve >= target][0] for curve in curves if (curve >= target).any()]
        # The mean of only the seeds that got there would be too low.
        is_whole = len(reached) == len(curves)
        _estimate(axes, at, reached, colour, 0.6 if is_whole else 0)
        aside = "" if is_whole else f" ({len(reached)} of {len(curves)} reached it)"
        names.append(style.label(each.name) + aside)
    _name_rows(axes, names)
    along.mark(axes)
    axes.set_xlim(left=0)
    axes.set_xlabel(f"{along.title}, until the accuracy first reached {target:g}")
    return figure


def costs(settings: Sequence[Setting]) -> Figure:
    tables = {
        each.name: pd.concat(own)
        for each in settings
        if (own := [run.costs for run in each.runs if len(run.costs)])
    }
    if not tables:
        raise InputError('These runs have no costs. Train them with audit.twins = ["causes"].')
    score, everything = score_in(pd.concat(tables.values())), pd.concat(tables.values())
    causes = [each for each in CAUSES if everything[score][everything["cause"] == each].any()]
    rows = [
        (" · ".join(map(style.label, [name, segment][len(tables) == 1 :])), table, segment)
        for name, table in tables.items()
        for segment in _most_harmed(table, score, _MOST_SEGMENTS if len(tables) == 1 else 2)
    ]
    figure, (axes,) = style.panels(1.3 + 0.22 * len(rows) * (len(causes) + 1))
    scale, thickness = 100 if score == "accuracy" else 1, 0.8 / max(1, len(causes))
    for index, cause in enumerate(causes):
        colour = style.colour(CAUSES.index(cause))
        for at, (_, table, segment) in enumerate(rows):
            parts = table[score][(table["segment"] == segment) & (table["cause"] == cause)]
            place = at + (index - (len(causes) - 1) / 2) * thickness
            _estimate(
                axes, place, (scale * parts).tolist(), colour, thickness, "_" if at else cause
            )
    _name_rows(axes, [name for name, *_ in rows])
    axes.axvline(0, color=style.INK, linewidth=0.8)
    harm = "points of accuracy lost" if score == "accuracy" else "loss added"
    axes.set_xlabel(f"{harm}, against the ideal twin")
    style.legend(figure, axes)
    return figure


def _most_harmed(table: pd.DataFrame, score: str, most: int) -> list[str]:
    return table.groupby("segment", sort=False)[score].sum().nlargest(most).index.tolist()


def _estimate(
    axes: Axes, place: float, values: list[float], colour: str, thickness: float, name: str = "_"
) -> None:
    """A bar of no thickness is left out, with its interval."""
    if thickness:
        found = interval(values)
        axes.barh(place, found.mean, thickness, color=colour, alpha=0.75, label=name)
        axes.hlines(place, found.low, found.high, color=style.INK, linewidth=1.2)
    if len(values) > 1 or not thickness:
        axes.plot(values, np.full(len(values), place), ".", color=style.INK, alpha=0.45)


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)
