"""A run's figures as text, for the terminal and the page alike."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from raysim.audit.attackers import is_honest
from raysim.audit.groups import part_of_due
from raysim.audit.run import Run
from raysim.audit.verdict.finding import Finding
from raysim.audit.words.costs import score_in
from raysim.fleet.ticks import describe
from raysim.report.terminal.console import count, size
from raysim.report.text.deployment import Part
from raysim.report.text.grid import Grid, each, grid_of, metric_of
from raysim.results.tables import FUNNEL, OUTCOMES


def shares_grid(run: Run) -> Grid:
    """Each segment's shares and score, and its ideal twin's. Many are sorted, the worst first."""
    audit = run.audit
    if len(audit) > 8:
        audit = audit.iloc[np.argsort(part_of_due(audit), kind="stable")]
    metric, form = metric_of(run)
    columns = {
        "segment": audit["segment"],
        "clients": audit["clients"].map("{:,}".format),
        "fair share": each(audit["fair_share"], ".1%"),
        "effective share": each(audit["after_upload"], ".1%"),
        "influence": each(audit["influence"], ".1%"),
    }
    if audit["test_loss"].notna().any():
        columns[metric] = each(audit[f"test_{metric}"], form)
        if ideal := run.twins.get("ideal"):
            columns["ideal twin"] = each(ideal.audit[f"test_{metric}"][audit.index], form)
        for name in audit.filter(like="test_").columns[2:]:
            columns[name.removeprefix("test_")] = each(audit[name], ".3f")
    return grid_of(columns)


def funnel_grid(funnel: pd.DataFrame, names: list[str]) -> Grid:
    """Every stage in percent. `names` are the columns that say who a row is."""
    shares = [name for name in (*FUNNEL, "influence") if name in funnel]
    shares += [name for name in ("ideal_after_work", "ideal_influence") if name in funnel]
    columns = {name: funnel[name].astype(str) for name in names}
    columns["never accepted"] = (
        funnel["never_heard"].astype(str) + " of " + funnel["clients"].astype(str)
    )
    columns |= {name.replace("_", " "): each(funnel[name], ".1%") for name in shares}
    return grid_of(columns, len(names))


def groups_grid(run: Run, finding: Finding) -> Grid:
    """For a finding that is not by segment."""
    groups, (metric, form) = finding.funnel, metric_of(run)
    title = "group" if finding.by == "client" else f"clients by {finding.by}"
    columns = {
        title: groups.index.to_series(),
        "clients": groups["clients"].map("{:,}".format),
        "never accepted": groups["never_heard"].map("{:,}".format),
        "fair share": each(groups["fair_share"], ".1%"),
        "effective share": each(groups["after_upload"], ".1%"),
    }
    if "influence" in groups:
        columns["influence"] = each(groups["influence"], ".1%")
    if groups["test_loss"].notna().any():
        columns[metric] = each(groups[f"test_{metric}"], form)
    return grid_of(columns)


def costs_grid(run: Run) -> Grid:
    """Each segment's gap to the ideal twin by cause. Many are sorted, the largest gap first."""
    score = score_in(run.costs)
    parts = run.costs.pivot(index="segment", columns="cause", values=score)
    parts = parts.loc[run.audit["segment"], run.costs["cause"].unique()]
    parts = parts.assign(**{"in all": parts.sum(axis=1, skipna=False)})
    if len(parts) > 8:
        parts = parts.sort_values("in all", ascending=False, kind="stable")
    scale, form = (100, "z.1f") if score == "accuracy" else (1, "z.3g")
    columns = {"segment": parts.index.to_series()}
    return grid_of(columns | {str(name): each(scale * parts[name], form) for name in parts})


def labels_grid(run: Run, most: int) -> Grid:
    """The classes that got the least of their fair share, in the classes' own order."""
    labels = run.labels[run.labels["fair_share"] > 0]
    served = labels["effective_share"] / labels["fair_share"]
    labels = labels.loc[served.nsmallest(most).index].sort_index()
    columns = {
        "class": labels["name"],
        "fair share": each(labels["fair_share"], ".1%"),
        "effective share": each(labels["effective_share"], ".1%"),
    }
    if labels["test_accuracy"].notna().any():
        columns["accuracy"] = each(labels["test_accuracy"], ".3f")
    return grid_of(columns)


def facts(run: Run, parts: Sequence[Part] = ()) -> dict[str, str]:
    """The summary's figures that apply to this run, by a short title."""
    figures, rounds = run.summary, run.rounds
    totals = {outcome: int(rounds[outcome].sum()) for outcome in OUTCOMES}
    honest = int(is_honest(run, run.clients).sum())
    who = "client" if honest == len(run.clients) else "honest client"
    said = {
        "Distance from fair": f"{figures['distance']:.3f} by {figures['grouped_by']}"
        + _aside(figures["hidden_distance"], "; {:.3f} among the clients")
        + _aside(figures["ideal_distance"], "; {:.3f} on an ideal fleet"),
        "Never accepted": f"{figures['never_heard']:,} of {count(honest, who)}, "
        f"with {figures['never_heard_share']:.1%} of the rows",
    }
    if math.isnan(figures["distance"]):
        said["Distance from fair"] = "not known"
    if not math.isnan(figures["test_accuracy"]):
        said["Accuracy"] = (
            f"{figures['test_accuracy']:.3f}"
            + _aside(figures["eligible_accuracy"], "; an operator would see {:.3f}")
            + _aside(figures["ideal_accuracy"], "; ideal twin {:.3f}")
            + _aside(figures["pooled_accuracy"], "; pooled twin {:.3f}")
        )
        said["Worst accuracy"] = (
            f"{figures['worst_tenth_accuracy']:.3f} in the worst tenth of clients; "
            f"{figures['worst_client_accuracy']:.3f} for the worst client"
        )
        if len(run.audit) > 1:
            worst = f"{figures['worst_segment_accuracy']:.3f} in {figures['worst_segment']}"
            said["Worst accuracy"] = f"{worst}; {said['Worst accuracy']}"
        if (target := run.job["evaluate"].get("target_accuracy")) is not None:
            reached = {"": run} | (
                {"ideal twin ": run.twins["ideal"]} if "ideal" in run.twins else {}
            )
            times = (
                f"{name}{_time(one.time_to_accuracy(target))}" for name, one in reached.items()
            )
            said[f"Time to {target:g}"] = "; ".join(times)
    elif not math.isnan(figures["test_loss"]):
        shown = {name: twin for name, twin in run.twins.items() if name in ("ideal", "pooled")}
        twins = (f"; {n} twin {twin.summary['test_loss']:.4g}" for n, twin in shown.items())
        said["Loss"] = f"{figures['test_loss']:.4g}{''.join(twins)}"
    others = rounds.filter(like="test_").drop(columns=["test_loss", "test_accuracy"]).tail(1)
    if scores := [f"{str(n)[5:]} {v:.3f}" for n, values in others.items() for v in values.dropna()]:
        said["Other scores"] = ", ".join(scores)
    if not math.isnan(figures["drift"]):
        said["Client drift"] = f"{figures['drift']:.3g}"
    if len(rounds):
        said["Rounds"] = f"{len(rounds):,} in {describe(figures['seconds'])} of simulated time"
        outcomes = [f"{total:,} {name}" for name, total in totals.items() if total]
        said["Updates"] = ", ".join(outcomes) or "none, as nobody was invited"
        wasted = figures["steps_wasted"] / max(1, figures["steps"])
        if (kind := run.job["model"].get("kind")) and run.info["trainer"]:
            reason = run.info.get("looped_because")
            how = (
                f"looped, because {reason}"
                if reason
                else run.info["trainer"].replace("loop", "looped")
            )
            said["Model"] = f"{Path(kind).name}; {how}"
        said["Wasted"] = (
            f"{wasted:.1%} of {figures['steps']:,} steps, "
            f"{figures['bytes_wasted'] / max(1, figures['bytes']):.1%} of {size(figures['bytes'])}"
        )
    return said | {part.title: part.fact for part in parts}


def notes(run: Run) -> list[str]:
    info = run.info
    said = [f"The run ended early. {info['ended_early']}"] if info.get("ended_early") else []
    if info["status"] in ("interrupted", "failed"):
        said.append(f"The run did not finish: its status is {info['status']}.")
    if losses := info.get("losses"):
        said.append(
            f"The run recovered from {count(len(losses), 'fault')}. The last: {losses[-1]}."
        )
    if info["trainer"] is None:
        said.append("This is a plan: nothing was trained.")
    elif not run.clients["test_rows"].any():
        said.append("No client has test rows, so nothing was scored; see data.test_fraction.")
    return [*said, *info["notes"]]


def _aside(value: float, template: str) -> str:
    return "" if math.isnan(value) else template.format(value)


def _time(seconds: float) -> str:
    return "not reached" if math.isnan(seconds) else describe(seconds)
