"""The figures of a log's audit as text, for the terminal and the page alike."""

import math

import numpy as np
import pandas as pd

from raysim.audit.groups import part_of_due
from raysim.audit.log_audit import LogAudit
from raysim.audit.words.figures import listed
from raysim.fleet.ticks import describe
from raysim.report.terminal.console import count
from raysim.report.text.grid import Grid, each, grid_of
from raysim.results.tables import OUTCOMES


def facts(audit: LogAudit) -> dict[str, str]:
    figures, totals = audit.summary, audit.rounds[OUTCOMES].sum()
    clients, seconds = int(audit.audit["clients"].sum()), figures["seconds"]
    said = {
        "Distance from fair": f"{figures['distance']:.3f} by {figures['grouped_by']}",
        "Never accepted": f"{figures['never_heard']:,} of {count(clients, 'client')}, with "
        f"{figures['never_heard_share']:.1%} of the rows",
        "Rounds": f"{figures['rounds']:,}"
        + ("" if math.isnan(seconds) else f" in {describe(seconds)}"),
        "Updates": ", ".join(f"{total:,} {name}" for name, total in totals.items() if total),
    }
    if len(audit.groups) == 1:  # One group is always at a distance of 0.
        del said["Distance from fair"]
    return said


def shares_grid(audit: LogAudit) -> Grid:
    """Each segment's shares, and the fitted job's. Many are sorted, the worst first."""
    table = audit.audit.assign(fitted=_figure(audit, "effective_share")["fitted"].to_numpy())
    if len(table) > 8:
        table = table.iloc[np.argsort(part_of_due(table), kind="stable")]
    return grid_of(
        _shares(table, "segment", "segment") | {"in the fitted job": each(table["fitted"], ".1%")}
    )


def groups_grid(audit: LogAudit) -> Grid:
    by = audit.summary["grouped_by"]
    return grid_of(_shares(audit.groups, "group", "group" if by == "client" else by))


def fit_grid(audit: LogAudit) -> Grid:
    """Two rows for each segment. An outcome that neither has is left out."""
    fit = audit.fit.melt(["segment", "figure"], var_name="source")
    table = fit.pivot(index=["segment", "source"], columns="figure", values="value")
    order = [(name, source) for name in audit.audit["segment"] for source in ("log", "fitted")]
    table = table.loc[order].reset_index()
    columns = {
        "segment": table["segment"],
        "from": table["source"].map({"log": "the log", "fitted": "the fitted job"}),
    }
    titles = {"effective_share": "effective share", "invited_share": "share of invitations"}
    titles |= {name: name for name in OUTCOMES if table[name].sum()}
    return grid_of(columns | {title: each(table[name], ".1%") for name, title in titles.items()}, 2)


def assumptions_grid(audit: LogAudit) -> Grid:
    segments = len(audit.audit)
    rows = [
        [key if len(own) in (0, segments) else f"{key}, in {listed(own, 4)}", why]
        for key, own, why in audit.info["assumptions"]
    ]
    return Grid(["key", "what is assumed"], rows, left=2)


def _shares(table: pd.DataFrame, column: str, title: str) -> dict[str, pd.Series]:
    return {
        title: table[column],
        "clients": table["clients"].map("{:,}".format),
        "never accepted": table["never_heard"].map("{:,}".format),
        "fair share": each(table["fair_share"], ".1%"),
        "effective share": each(table["after_upload"], ".1%"),
    }


def _figure(audit: LogAudit, name: str) -> pd.DataFrame:
    return audit.fit[audit.fit["figure"] == name]
