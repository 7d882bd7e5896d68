"""Scores as training goes on: each setting's mean over its seeds, within a band."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from raysim.audit.attackers import among_honest
from raysim.audit.groups import part_of_due
from raysim.audit.intervals import intervals
from raysim.audit.run import Run
from raysim.audit.setting import Setting
from raysim.report.plots import style
from raysim.report.plots.progress import Along, By
from raysim.util.errors import InputError, suggest

_MOST_POINTS = 200
_WELL_PAST = 1.1  # times the shortest seed


def of_everyone(settings: Sequence[Setting], by: By) -> Figure:
    column = _score(settings)
    return _bands(settings, by, column, None, f"{column.replace('_', ' ')}, all clients")


def of_worst_group(settings: Sequence[Setting], by: By, segment: str | None) -> Figure:
    column, audits = _score(settings), pd.concat(run.audit for run in settings[0].runs)
    names = audits["segment"].unique().tolist()
    if segment is not None and segment not in names:
        raise InputError(f"There is no segment {segment!r}. {suggest(segment, names)}")
    if segment is None and len(names) == 1 and column == "test_accuracy":
        return _bands(settings, by, "worst_tenth_accuracy", None, "accuracy of the worst tenth")
    if segment is None:
        audits = pd.concat(among_honest(run, run.audit) for run in settings[0].runs)
        segment = str(part_of_due(audits).groupby(audits["segment"], sort=False).mean().idxmin())
    title = f"{column.replace('_', ' ')}, {style.label(segment)}"
    return _bands(settings, by, column, segment, title)


def band(curves: Sequence[pd.Series]) -> pd.DataFrame:
    """`x`, `mean`, `low` and `high` for curves that are indexed by x, where they all have values.

    Seeds are evaluated at other times and bytes, so each curve is interpolated linearly.
    """
    first, last = max(each.index[0] for each in curves), min(each.index[-1] for each in curves)
    grid = np.unique(np.concatenate([each.index for each in curves]))
    grid = grid[(grid >= first) & (grid <= last)]
    if len(grid) > _MOST_POINTS:
        grid = np.linspace(first, last, _MOST_POINTS)
    if len(grid):
        points = [(grid, np.interp(grid, each.index, each)) for each in curves]
    else:  # They share no stretch, as when each was scored only at its end.
        end = np.mean([each.index[-1] for each in curves], keepdims=True)
        points = [(end, each.to_numpy()[-1:]) for each in curves]
    return intervals(pd.concat(pd.DataFrame({"x": x, "_value": y}) for x, y in points), ["x"])


def _bands(
    settings: Sequence[Setting], by: By, column: str, segment: str | None, title: str
) -> Figure:
    figure, (axes,) = style.panels(4.2)
    along = Along.of(by, [run for each in settings for run in each.runs])
    for each, colour in zip(settings, style.colours(len(settings)), strict=True):
        _draw(axes, each.runs, along, column, segment, colour, style.label(each.name))
    twins = [run.twins["ideal"] for run in settings[0].runs if "ideal" in run.twins]
    if twins:
        whose = " of the first setting" if len(settings) > 1 else ""
        _draw(axes, twins, along, column, segment, style.INK, f"ideal twin{whose}", "--")
    along.mark(axes)
    axes.set(xlabel=along.title, ylabel=title)
    style.legend(figure, axes)
    return figure


def _draw(
    axes: Axes,
    runs: Sequence[Run],
    along: Along,
    column: str,
    segment: str | None,
    colour: str,
    name: str,
    line: str = "-",
) -> None:
    curves = [curve for run in runs if len(curve := along.curve(run, segment, column))]
    if not curves:
        return
    found = band(curves)
    low, high = (found[end].clip(0, 1 if "accuracy" in column else None) for end in ("low", "high"))
    marker = "o" if len(found) < 3 else ""
    axes.plot(found["x"], found["mean"], color=colour, label=name, linestyle=line, marker=marker)
    if len(found) == 1:
        axes.vlines(found["x"], low, high, color=colour)
    elif len(curves) > 1:
        axes.fill_between(found["x"], low, high, color=colour, alpha=0.14, linewidth=0)
    end = min(curve.index[-1] for curve in curves)
    longer = (curve for curve in curves if curve.index[-1] > _WELL_PAST * end)
    if tails := [curve[curve.index >= end].reset_index().to_numpy() for curve in longer]:
        axes.add_collection(LineCollection(tails, colors=colour, linewidths=0.6, linestyles=line))
        axes.autoscale_view()


def _score(settings: Sequence[Setting]) -> str:
    for column in ("test_accuracy", "test_loss"):
        if any(run.rounds[column].notna().any() for each in settings for run in each.runs):
            return column
    raise InputError("These runs have no scores to plot: they are plans, or have no test rows.")
