"""Plots of shares: who got what, and where the rest went."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import patheffects
from matplotlib.figure import Figure

from raysim.audit.groups import by_cause, part_of_due
from raysim.audit.log_audit import LogAudit
from raysim.audit.run import Run, finding_of, funnel_like
from raysim.audit.verdict.finding import Grouping
from raysim.report.plots import style
from raysim.report.plots.style import GREY, INK, colour, label
from raysim.util.errors import InputError, suggest

MOST_BARS = 60
_STAGES = {
    "fair_share": "fair\nshare",
    "after_gates": "after\ngates",
    "after_selection": "after\nselection",
    "after_interruption": "after\ninterruption",
    "after_failure": "after\nfailures",
    "after_dropout": "after\ndropout",
    "after_surplus": "after over-\nselection",
    "after_deadline": "after\ndeadline",
    "after_weighting": "after\nweighting",
    "after_work": "after\nwork",
    "after_upload": "after\nupload",
    "influence": "influence",
}
# These are drawn only where they change something, as most jobs have neither.
_RARE = {"after_failure": "after_interruption", "after_upload": "after_work"}
_RARE_CAUSES = ("failures", "upload")


def shares(*runs: Run | LogAudit) -> Figure:
    """Paired bars of fair share and effective share, for the groups of the first run's finding."""
    names, (finding, funnels) = style.run_names(runs), _funnels(runs)
    first = _worst_first(finding.funnel)
    places, thickness = np.arange(len(first)), 0.8 / (len(runs) + 1)
    figure, (axes,) = style.panels(_height(len(first), len(runs) + 1))
    series = [("fair share", first["fair_share"], GREY)]
    for index, (name, table) in enumerate(zip(names, funnels, strict=True)):
        own = table.reindex(first.index)
        got = own["after_upload"]
        if not np.allclose(own["fair_share"], first["fair_share"], atol=0.002):
            at = places + (index + 1 - len(runs) / 2) * thickness
            mark = "_" if axes.lines else "that run's own fair share"
            axes.plot(own["fair_share"], at, "|", color=INK, markersize=10, label=mark)
        series.append(("effective share" if len(runs) == 1 else label(name), got, colour(index)))
    for index, (name, values, shade) in enumerate(series):
        bars = axes.barh(
            places + (index - len(runs) / 2) * thickness, values, thickness, color=shade, label=name
        )
        if len(first) <= 12:
            axes.bar_label(bars, fmt="{:.1%}", padding=3, fontsize=9)
    name_rows(figure, first, finding.by)
    axes.xaxis.set_major_formatter(style.percent())
    axes.set_xlabel("share of the rows, and of the work that counted")
    axes.margins(x=0.08)
    style.legend(figure, axes)
    return figure


def funnel(*runs: Run | LogAudit, group: str | None = None) -> Figure:
    """One group's share at every stage; by default the worst-served group of the first run."""
    names, (finding, funnels) = style.run_names(runs), _funnels(runs)
    group = finding.worst if group is None else group
    if group not in finding.funnel.index:
        raise InputError(f"There is no group {group!r}. {suggest(group, finding.funnel.index)}")
    rows = [table.reindex([group]).iloc[0] for table in funnels]
    idle = [s for s in _RARE if not any(abs(row[s] - row[_RARE[s]]) > 1e-9 for row in rows)]
    idle += ["after_gates"] if finding.funnel["after_gates"].isna().all() else []
    stages = [stage for stage in _STAGES if stage in finding.funnel and stage not in idle]
    places = np.arange(len(stages))
    figure, (axes,) = style.panels(3.6)
    if len(runs) == 1:
        values = rows[0][stages].astype(float)
        fair = axes.bar(places[:1], values[:1], 0.6, color=GREY)
        got = axes.bar(places[1:], values[1:], 0.6, color=colour(0), label="this fleet")
        halo = [patheffects.withStroke(linewidth=4, foreground="white")]
        for bars in (fair, got):
            axes.bar_label(bars, fmt="{:.1%}", padding=3, fontsize=9, path_effects=halo)
        ideal = rows[0]["fair_share"]
        steps = [ideal := rows[0].get(f"ideal_{stage}", ideal) for stage in stages]
        line = "an ideal fleet" if "ideal_after_work" in rows[0] else "its fair share"
        axes.step(places, steps, where="mid", color=INK, linestyle="--", label=line)
    else:
        for index, (name, row) in enumerate(zip(names, rows, strict=True)):
            values = row.reindex(stages).astype(float)
            axes.plot(places, values, marker="o", color=colour(index), label=label(name))
    titles = _STAGES | ({"after_selection": "invited"} if "after_gates" in idle else {})
    axes.set_xticks(places, [titles[stage] for stage in stages], fontsize=9)
    axes.set_ylabel(f"share of {label(group)}")
    axes.yaxis.set_major_formatter(style.percent())
    axes.set_ylim(min(0, axes.dataLim.y0), 1.12 * axes.dataLim.y1)
    style.legend(figure, axes)
    return figure


def causes(run: Run | LogAudit) -> Figure:
    """What each cause gave each group or took from it, as stacked bars."""
    finding, _ = _funnels([run])
    groups = _worst_first(finding.funnel)
    parts, places = 100 * by_cause(groups), np.arange(len(groups))
    figure, (axes,) = style.panels(_height(len(groups), 2))
    gained, lost = np.zeros((2, len(groups)))
    for index, cause in enumerate(sorted(parts, key=_RARE_CAUSES.__contains__)):
        part = parts[cause].to_numpy()
        if cause in _RARE_CAUSES and np.allclose(part, 0):
            continue
        left = np.where(part > 0, gained, lost)
        axes.barh(places, part, 0.65, left=left, color=colour(index), label=cause)
        gained, lost = gained + part.clip(min=0), lost + part.clip(max=0)
    axes.plot(gained + lost, places, "D", color=INK, markersize=4, label="in all")
    axes.axvline(0, color=INK, linewidth=0.8)
    reach = 1.08 * max(gained.max(), -lost.min(), 0.5)
    axes.set_xlim(-reach, reach)
    name_rows(figure, groups, finding.by)
    axes.set_xlabel("points of share lost (left) or gained (right)")
    style.legend(figure, axes)
    return figure


def funnel_by(run: Run, by: str) -> pd.DataFrame:
    if by == "segment":
        return run.audit.set_index("segment")
    return run.fifths[run.fifths["by"] == by].set_index("group")


def _funnels(results: Sequence[Run | LogAudit]) -> tuple[Grouping, list[pd.DataFrame]]:
    """The groups of the first one's finding, and each one's funnel for them."""
    runs = [each for each in results if isinstance(each, Run)]
    if len(runs) == len(results):
        return finding_of(runs[0]), [funnel_like(run, finding_of(runs[0])) for run in runs]
    if len(results) == 1 and isinstance(results[0], LogAudit):
        return results[0]._grouping, [results[0]._grouping.funnel]
    # A log and a run have only their segments in common.
    funnels = [each.audit.set_index("segment") for each in results]
    return Grouping("segment", funnels[0], str(part_of_due(funnels[0]).idxmin())), funnels


def _worst_first(groups: pd.DataFrame) -> pd.DataFrame:
    """Many segments are sorted by how much of their fair share they got. A few keep their order."""
    if len(groups) <= 8:
        return groups
    served = groups["after_upload"] / groups["fair_share"]
    return groups.loc[served.sort_values(kind="stable").index[:MOST_BARS]]


def _height(groups: int, bars: int) -> float:
    return 1.4 + groups * (0.24 if groups <= 12 else 0.1) * bars


def name_rows(figure: Figure, groups: pd.DataFrame, by: str) -> None:
    axes = figure.axes[0]
    axes.set_yticks(range(len(groups)), [label(name) for name in groups.index])
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)
    if len(groups) == MOST_BARS:
        axes.set_ylabel(
            f"the {MOST_BARS} worst-served {'segments' if by == 'segment' else 'groups'}"
        )
    elif by not in ("segment", "client"):
        axes.set_ylabel(f"clients by {label(by)}")
