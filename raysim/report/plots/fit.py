"""A log beside its fitted job."""

import numpy as np
from matplotlib.figure import Figure

from raysim.audit.groups import part_of_due
from raysim.audit.log_audit import LogAudit
from raysim.report.plots import style
from raysim.report.plots.style import INK, colour, label
from raysim.util.errors import InputError

MOST_SEGMENTS = 6


def over_the_day(audit: LogAudit) -> Figure:
    """The share of each segment that was eligible at each hour, or else that was invited."""
    table = audit.eligibility
    what = "eligible" if table["eligible_share"].notna().any() else "invited"
    if table[f"{what}_share"].isna().all():
        raise InputError("The log has no selected_at, so it does not show the hours of the day.")
    segments = audit.audit.iloc[np.argsort(part_of_due(audit.audit), kind="stable")[:MOST_SEGMENTS]]
    figure, (axes,) = style.panels(3.0)
    for index, name in enumerate(segments.sort_index()["segment"]):
        own = table[table["segment"] == name]
        axes.plot(
            own["hour"],
            own[f"{what}_share"],
            "o",
            color=colour(index),
            label=label(name),
            clip_on=False,
        )
        fitted = own.dropna(subset=f"fitted_{what}_share")
        axes.plot(fitted["hour"], fitted[f"fitted_{what}_share"], color=colour(index))
    axes.plot([], [], color=INK, label="the fitted job")
    axes.yaxis.set_major_formatter(style.percent())
    axes.set(
        ylabel=what, ylim=(0, 1.08 * axes.dataLim.y1), xlim=(-0.5, 23.5), xticks=range(0, 24, 3)
    )
    axes.set_xlabel(f"hour of the day, by {label(audit.info['clock'])}")
    style.legend(figure, axes)
    return figure
