"""The page of `raysim audit`."""

import pandas as pd

from raysim.audit.log_audit import LogAudit
from raysim.report.html import Section, render
from raysim.report.plots import bars, fit
from raysim.report.text import log as words
from raysim.report.text.facts import funnel_grid
from raysim.report.text.grid import Grid
from raysim.results.folder import FITTED

_MOST_COLUMNS, _MOST_GROUPS, _FEW_VALUES = 8, 30, 12
_MOST_JOB = 200_000  # characters


def log_page(audit: LogAudit, name: str) -> str:
    info, grids = audit.info, [funnel_grid(audit.audit.dropna(axis=1, how="all"), ["segment"])]
    grids += [_by_column(audit, column) for column in info["columns"][:_MOST_COLUMNS]]
    sections = [
        Section(
            "Whose work counted",
            "A group's fair share is its share of the rows. Its effective share is its weight in "
            "the server's sums, times the work that it did.",
            [bars.shares(audit)],
        ),
        Section(
            "Where the share went",
            "The worst-served group, from its fair share to the share that it got. Each drop is "
            "one cause.",
            [bars.funnel(audit), bars.causes(audit)],
        ),
    ][: 2 if len(audit.groups) > 1 else 0]
    sections += [
        Section(
            "The funnel in numbers",
            f"By segment, and by the roster's other columns: at most {_MOST_COLUMNS} of them, and "
            f"the {_MOST_GROUPS} worst-served groups of each.",
            [],
            grids,
        ),
        Section(
            "The fitted job beside the log",
            f"Outcomes are shares of a segment's invitations. The fitted job's figures are from "
            f"{info['fitted_rounds']:,} rounds on {info['fitted_seeds']} of its seeds.",
            [],
            [words.fit_grid(audit)],
        ),
    ]
    if (audit.eligibility.groupby("hour")["invited_share"].count() > 0).sum() > 2:
        caption = (
            "Dots are the log's rounds, by the hour at which they began, and lines are the fitted "
            f"job's. At most the {fit.MOST_SEGMENTS} worst-served segments are shown."
        )
        sections.append(Section("Over the day", caption, [fit.over_the_day(audit)]))
    caption = (
        f"The log does not give these values, so they are assumed. Each is marked in {FITTED}, "
        "where you can change it."
    )
    sections.append(
        Section("What the fitted job assumes", caption, [], [words.assumptions_grid(audit)])
    )
    job = audit.fitted.read_text(encoding="utf-8")
    return render(
        "log.html",
        name=name,
        sentences=info["finding"],
        limits=info["limits"],
        command=audit._command(in_folder=True),
        notes=info["notes"],
        facts=words.facts(audit),
        shares=words.shares_grid(audit),
        sections=sections,
        job=(FITTED, job if len(job) <= _MOST_JOB else "The fitted job is too long to show here."),
    )


def _by_column(audit: LogAudit, column: str) -> Grid:
    values = audit.clients[column]
    is_binned = pd.api.types.is_numeric_dtype(values) and values.nunique() > _FEW_VALUES
    table = audit.audit_by(values.rename("group"), 5 if is_binned else None)
    if is_binned:
        table["group"] = [
            f"{low:g} to {high:g}" for low, high in zip(table["low"], table["high"], strict=True)
        ]
    table["group"] = (
        table["group"]
        .where(table["bin" if is_binned else "group"].notna())
        .astype(object)
        .fillna("(blank)")
    )
    served = (table["after_upload"] / table["fair_share"]).nsmallest(_MOST_GROUPS)
    grid = funnel_grid(table.loc[served.index].sort_index().dropna(axis=1, how="all"), ["group"])
    return Grid([column, *grid.headers[1:]], grid.rows)
