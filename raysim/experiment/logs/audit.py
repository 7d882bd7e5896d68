"""`raysim audit`, from the deployment that was read to its finished folder."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from raysim.audit.log_audit import TABLES, LogAudit
from raysim.logs import tables
from raysim.logs.deployment import Deployment
from raysim.logs.finding import finding_of, limits_of
from raysim.logs.fitting.fit import fit
from raysim.logs.fitting.replay import eligibility_table, fit_table, replay
from raysim.logs.updates import Weights
from raysim.logs.verdict import Verdict, verdict_of
from raysim.report.plots.loading import load_matplotlib
from raysim.results.folder import (
    FITTED,
    FORMAT_VERSION,
    LOG_AUDIT,
    REPORT,
    all_or_nothing,
    fresh_folder,
    write_info,
)
from raysim.results.tables import write_parquet

# Readers take the last to mean that the others are there.
FILES = [*(f"{name}.parquet" for name in TABLES), FITTED, REPORT, LOG_AUDIT]
_CLOSE = 0.03  # in a segment's share


def audit_deployment(deployment: Deployment, out: Path | None) -> LogAudit:
    folder = out or fresh_folder("audit")
    load_matplotlib()
    from raysim.report.log_page import log_page

    with all_or_nothing(folder, FILES) as draft:
        _write_results(deployment, draft)
        del deployment  # The page reads the tables back, and a long log leaves no room for both.
        pa.default_memory_pool().release_unused()
        page = log_page(LogAudit(draft), folder.resolve().name)
        (draft / REPORT).write_text(page, encoding="utf-8")
    return LogAudit(folder)


def _write_results(deployment: Deployment, folder: Path) -> None:
    weights = Weights(deployment)
    clients = tables.clients_table(deployment, weights)
    audit, own = tables.audit_table(deployment, clients), tables.roster_columns(deployment, clients)
    verdict = verdict_of(deployment, weights, own.assign(rows=clients["rows"]))
    finding = finding_of(deployment, clients, verdict)
    for gap in verdict.gaps:
        if gap.by == "client":
            clients[tables.LEAST_HEARD] = gap.members
    fitted = fit(deployment, weights)
    replayed = replay(fitted, deployment)
    made = {
        "clients": pd.concat([clients, own], axis=1),
        "audit": audit,
        "groups": finding.groups,
        "rounds": tables.rounds_table(deployment, weights),
        "eligibility": eligibility_table(deployment, replayed),
        "fit": fit_table(deployment, audit, replayed),
    }
    info = {
        "format_version": FORMAT_VERSION,
        "finding": finding.sentences,
        "limits": limits_of(deployment),
        "summary": finding.summary,
        "worst": finding.worst,
        "notes": [*deployment.notes, *_notes(deployment, weights, verdict, made["fit"])],
        "assumptions": fitted.assumptions(),
        "columns": verdict.columns,
        "clock": deployment.clock.name,
        "fitted_rounds": int(replayed.rounds_by_hour.sum()),
        "fitted_seeds": replayed.seeds,
    }
    tables.write_updates(folder / "updates.parquet", deployment, weights)
    for name, table in made.items():
        write_parquet(folder / f"{name}.parquet", pa.Table.from_pandas(table, preserve_index=False))
    (folder / FITTED).write_text(fitted.as_toml(), encoding="utf-8")
    write_info(folder / LOG_AUDIT, info)


def _notes(
    deployment: Deployment, weights: Weights, verdict: Verdict, fit: pd.DataFrame
) -> list[str]:
    notes, leading = [], verdict.leading
    if weights.are_counts and (deployment.invitations.counts[:, :2].sum(axis=1) > 1).any():
        notes.append(
            "The weights are 0 or at least 1, so they are taken as counts, and scaled to sum to 1 "
            "in each round."
        )
    shares = fit[fit["figure"] == "effective_share"]
    worst = shares.iloc[np.argmax(abs(shares["fitted"] - shares["log"]))]
    if abs(worst["fitted"] - worst["log"]) > _CLOSE:
        notes.append(
            f"The fitted job gives segment {worst['segment']} a share of {worst['fitted']:.1%}, "
            f"and the log {worst['log']:.1%}. Read the assumptions in {FITTED} before using it."
        )
    if leading.by in deployment.roster.others and not leading.is_binned:
        notes.append(
            f"The fitted job knows only segments. For advice by {leading.by}, audit the log again "
            f"with --column segment={leading.by}."
        )
    return notes
