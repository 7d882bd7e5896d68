"""What a run or a sweep ends with in the terminal."""

import math
import shutil
import textwrap
from pathlib import Path

from raysim.audit.advice import Advice
from raysim.audit.log_audit import LogAudit
from raysim.audit.run import Run, finding_of, reports_gap, sentences_of
from raysim.audit.sweep import Sweep, settings_of
from raysim.audit.words.costs import score_in, unit
from raysim.audit.words.next_step import nearby, next_step
from raysim.audit.words.seeds import sweep_finding
from raysim.job.overrides import as_assignments
from raysim.report.terminal.console import console, count, number, print_table, printable
from raysim.report.text import facts as words
from raysim.report.text import log as log_words
from raysim.report.text.deployment import parts_of
from raysim.results.folder import REPORT

_EARLY_SHOWN = 5


def print_summary(run: Run) -> None:
    out, finding = console(), finding_of(run)
    if len(run.rounds):
        out.print()
        parts = parts_of(run)
        for title, text in words.facts(run, parts).items():
            out.print(f"{title + ':':<20}{printable(text)}")
        grids = [words.shares_grid(run)]
        if finding.by != "segment" and len(finding.funnel) > 1:
            grids.append(words.groups_grid(run, finding))
        for grid in grids:
            print_table(grid.headers, grid.rows)
        for part in parts:
            out.print(f"{part.title}: {part.caption}")
            print_table(part.grid.headers, part.grid.rows)
    if len(run.costs):
        out.print(f"What each cause cost, {unit(score_in(run.costs))}, against the ideal twin:")
        costs = words.costs_grid(run)
        print_table(costs.headers, costs.rows)
    print_paragraph(" ".join(sentences_of(run)))
    if reports_gap(run):
        print_command(*next_step(run))
    for note in words.notes(run):
        for line in f"Note: {note}".splitlines():
            out.print(printable(line))
    out.print(f"Results are in {shown_path(run.path)}; open {shown_path(run.path / REPORT)}")


def print_sweep(sweep: Sweep) -> None:
    measures = {
        "distance": "distance from fair",
        "test_accuracy": "accuracy",
        "worst_segment_accuracy": "worst segment",
    }
    if sweep.summary["test_accuracy"].isna().all():
        measures = {
            "distance": "distance from fair",
            "test_loss": "loss",
            "never_heard": "never accepted",
        }
    measures |= {"personal_accuracy": "personal accuracy", "epsilon": "ε"}
    measures["attacker_share"] = "attackers' share"
    means = {
        title: sweep.means(column)
        for column, title in measures.items()
        if column == "distance" or sweep.summary[column].notna().any()
    }
    settings = max(means.values(), key=lambda table: table["seeds"].sum())
    rows = [
        [
            *(str(settings[key][index]) for key in sweep.keys),
            str(settings["seeds"][index]),
            *(_plus_minus(table["mean"][index], table["high"][index]) for table in means.values()),
        ]
        for index in settings.index
    ]
    print_table([*map(printable, sweep.keys), "seeds", *means], rows, left=len(sweep.keys))
    if settings["seeds"].max() > 1:
        console().print("Means over the seeds, with 95% intervals.")
    sentences, step = sweep_finding(settings_of([sweep]))
    for sentence in sentences:
        print_paragraph(sentence)
    if step:
        print_command(*next_step(step))
    early = [run for run in sweep.runs if run.info.get("ended_early")]
    for run in early[:_EARLY_SHOWN]:
        said = (
            f"{run.name} ended after {count(len(run.rounds), 'round')}. {run.info['ended_early']}"
        )
        console().print(f"Note: {printable(said)}")
    if len(early) > _EARLY_SHOWN:
        console().print(f"Note: {len(early):,} runs ended early in all.")
    console().print(f"Results of {count(len(sweep.runs), 'run')} are in {shown_path(sweep.path)}")


def print_advice(advice: Advice) -> None:
    out, (first, *others) = console(), advice._lines
    out.print()
    if advice.changes:
        out.print(f"Change {count(len(advice.changes), 'key')}:")
        for line in as_assignments(advice.changes):
            out.print(f"  {printable(line)}")
    for line in others if advice.changes else (first, *others):
        print_paragraph(line)
    if command := advice._command():
        print_command(*command)
    for note in advice._notes:
        out.print(f"Note: {note}")
    out.print(f"Results are in {shown_path(advice.path)}; open {shown_path(advice.path / REPORT)}")


def print_log_audit(audit: LogAudit) -> None:
    out = console()
    out.print()
    for title, text in log_words.facts(audit).items():
        out.print(f"{title + ':':<20}{printable(text)}")
    is_by_segment = audit.summary["grouped_by"] == "segment"
    for grid in [
        log_words.shares_grid(audit),
        *([] if is_by_segment else [log_words.groups_grid(audit)]),
    ]:
        print_table(grid.headers, grid.rows)
    print_paragraph(" ".join(audit.info["finding"]))
    out.print()
    print_paragraph(" ".join(audit.info["limits"]))
    if command := audit._command():
        print_command(*command)
    for note in audit.info["notes"]:
        out.print(f"Note: {printable(note)}")
    out.print(f"Results are in {shown_path(audit.path)}; open {shown_path(audit.path / REPORT)}")


def print_paragraph(text: str) -> None:
    width = min(100, shutil.get_terminal_size().columns)
    console().print(textwrap.fill(printable(text), width, break_on_hyphens=False))


def print_command(lead: str, command: str) -> None:
    """On a line of its own, so that it can be copied."""
    print_paragraph(lead)
    console().print(f"  {printable(command)}")


def shown_path(path: Path) -> str:
    return printable(str(nearby(path)))


def _plus_minus(mean: float, high: float) -> str:
    return number(mean, ".3f") + ("" if math.isnan(high) else f" ± {high - mean:.3f}")
