"""Plots over rounds, simulated time and the day."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from raysim.audit.attackers import among_honest
from raysim.audit.groups import part_of_due
from raysim.audit.run import Run
from raysim.report.plots import style
from raysim.report.plots.progress import Along, By
from raysim.report.plots.style import GREY, INK, colour, label

MOST_SEGMENT_PANELS = 5
_TWIN_LINES = {"ideal": "--", "pooled": ":"}


def accuracy(*runs: Run, by: By = "round") -> Figure:
    """Test accuracy, or else loss, of all clients and of the worst-served segments."""
    along = Along.of(by, runs)
    curves, first = list(_with_twins(runs)), runs[0]
    has_accuracy = any(run.rounds["test_accuracy"].notna().any() for run in runs)
    column = "test_accuracy" if has_accuracy else "test_loss"
    audit = among_honest(first, first.audit).set_index("segment")
    served = part_of_due(audit).sort_values(kind="stable")
    shown = list(served.index[:MOST_SEGMENT_PANELS]) if len(audit) > 1 else []
    columns = min(3, len(shown) + 1)
    rows = math.ceil((len(shown) + 1) / columns)
    figure, grid = style.panels(0.9 + 2.3 * rows, rows, columns)

    def curve(run: Run, segment: str | None, name: str = column) -> tuple[pd.Series, pd.Series]:
        scores = along.curve(run, segment, name)
        return scores.index.to_series(), scores

    if len(runs) == 1 and len(audit) > len(shown) > 0:
        for index, segment in enumerate(audit.index[:200]):
            name = "_" if index else "each segment"
            grid[0].plot(*curve(first, segment), color=GREY, linewidth=0.4, label=name)
    for axes, segment in zip(grid, [None, *shown], strict=False):
        for run, line in curves:
            x, y = curve(run, segment)
            if by != "round" and run.job["data"].get("pooled") and run not in runs and len(y):
                axes.axhline(y.iloc[-1], **line)  # Its one client has no real speed.
            else:
                axes.plot(x, y, marker="o" if len(x) < 3 else "", **line)
        axes.set_title("all clients" if segment is None else label(segment), fontsize=10, y=1)
    if len(runs) == 1 and has_accuracy and (first.rounds["eligible"] < len(first.clients)).any():
        seen = curve(first, None, "eligible_accuracy")
        grid[0].plot(*seen, ".", color=colour(1), markersize=4, label="eligible clients only")
    for axes in grid[len(shown) + 1 :]:
        axes.set_visible(False)
    along.mark(grid[0])
    figure.supxlabel(along.title, fontsize=10)
    figure.supylabel(column.replace("_", " "), fontsize=10, x=0.007)
    style.legend(figure, grid[0])
    return figure


def movement(*runs: Run) -> Figure:
    """How far the server moved the model in each round. It shrinks as training converges."""
    figure, (axes,) = style.panels(3.0)
    for run, line in _with_twins(runs):
        moves = run.rounds["update_norm"]
        marker = "o" if len(moves) < 3 else ""
        axes.plot(run.rounds["round"], moves.where(moves > 0), marker=marker, linewidth=1, **line)
    if any((run.rounds["update_norm"] > 0).any() for run in runs):
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="round", ylabel="norm of the model's change")
    style.legend(figure, axes)
    return figure


def eligibility(run: Run) -> Figure:
    """The share of each segment that is eligible at each hour of the run's day."""
    shares = run.eligibility.pivot(index="segment", columns="hour", values="eligible_share")
    shares = shares.loc[run.audit["segment"]]
    if len(shares) <= 8:
        figure, (axes,) = style.panels(3.0)
        for index, (segment, row) in enumerate(shares.iterrows()):
            axes.plot(range(25), [*row, row.iloc[0]], color=colour(index), label=label(segment))
        axes.yaxis.set_major_formatter(style.percent())
        axes.set(ylabel="eligible", ylim=(0, max(0.01, 1.08 * shares.to_numpy().max())))
        style.legend(figure, axes)
    else:
        figure, (axes,) = style.panels(1.2 + 0.17 * min(len(shares), 60))
        extent = (0, 24, len(shares) - 0.5, -0.5)
        image = axes.imshow(shares, aspect="auto", extent=extent, vmin=0, interpolation="nearest")
        figure.colorbar(image, label="eligible", format=style.percent(), shrink=0.6)
        named = range(0, len(shares), math.ceil(len(shares) / 60))
        axes.set_yticks(named, [label(shares.index[row]) for row in named], fontsize=8)
        axes.grid(visible=False)
    axes.set(xlabel="hour of the day", xlim=(0, 24), xticks=range(0, 25, 3))
    return figure


def _with_twins(runs: Sequence[Run]) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Each run and the first one's twins, with how to draw them."""
    for index, (name, run) in enumerate(zip(style.run_names(runs), runs, strict=True)):
        yield run, {"color": colour(index), "label": label(name), "zorder": 3}
    twins, whose = runs[0].twins, " of the first run" if len(runs) > 1 else ""
    for name, line in _TWIN_LINES.items():
        if name in twins:
            yield twins[name], {"color": INK, "linestyle": line, "label": f"{name} twin{whose}"}
