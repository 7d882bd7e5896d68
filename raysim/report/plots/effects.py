"""Plots of what privacy spent, and of what personal models gained and lost."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raysim.audit.run import Run
from raysim.report.plots import style
from raysim.report.plots.bars import MOST_BARS, funnel_by, name_rows
from raysim.report.plots.style import GREY, INK, colour, label
from raysim.report.text.grid import has_personal_scores, metric_of
from raysim.util.errors import InputError


def epsilon(*runs: Run) -> Figure:
    """ε after each round, and the budget. Runs with no finite ε are left out."""
    names = style.run_names(runs)
    if not any(map(has_epsilon, runs)):
        raise InputError("There is no ε to plot: that needs a round with [privacy] and some noise.")
    figure, (axes,) = style.panels(3.0)
    budgets = set()
    for index, (name, run) in enumerate(zip(names, runs, strict=True)):
        if has_epsilon(run):
            spent = [0, *run.rounds["epsilon"]]
            axes.plot(range(len(spent)), spent, color=colour(index), label=label(name))
            budgets.add(run.job["privacy"].get("epsilon"))
    for index, budget in enumerate(sorted(budgets - {None})):
        axes.axhline(budget, color=INK, linestyle=":", label="_" if index else "budget")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="round", ylabel="ε so far", xlim=(0, None), ylim=(0, None))
    style.legend(figure, axes)
    return figure


def personal(run: Run) -> Figure:
    """The shared and the personal models' scores, on a client's own rows and on other clients'."""
    if not has_personal_scores(run):
        raise InputError(f"{run.path}: has no personal scores. Those need a personalized run.")
    score, _ = metric_of(run)
    by, groups = _groups(run)
    figure, panels = style.panels(1.5 + (0.4 if len(groups) <= 12 else 0.2) * len(groups), 1, 2)
    columns = {
        "on a client's own rows": [f"test_{score}", f"personal_{score}"],
        "on everyone else's": [f"shared_{score}_on_others", f"personal_{score}_on_others"],
    }
    places = np.arange(len(groups))
    for axes, (title, names) in zip(panels, columns.items(), strict=True):
        shared, own = (groups[name].where(np.isfinite) for name in names)
        axes.hlines(places, shared, own, color=GREY)
        axes.plot(shared, places, "o", color=GREY, markersize=9, label="shared model")
        axes.plot(own, places, "o", color=colour(0), markersize=6, label="personal models")
        axes.set_title(title, fontsize=10, y=1)
        axes.set_xlabel(score)
        axes.grid(axis="y", visible=False)
    name_rows(figure, groups, by)
    style.legend(figure, panels[0])
    return figure


def has_epsilon(run: Run) -> bool:
    return "epsilon" in run.rounds and len(run.rounds) > 0 and run.rounds["epsilon"].max() < np.inf


def _groups(run: Run) -> tuple[str, pd.DataFrame]:
    """The segments; or, where there is only one, fifths of its clients by their rows."""
    audit = funnel_by(run, "segment")
    if len(audit) == 1:
        return "rows", funnel_by(run, "rows")
    served = audit["after_work"] / audit["fair_share"]
    return "segment", audit[served.fillna(np.inf).rank(method="first") <= MOST_BARS]
