"""The page for a sweep, over all its seeds, and the page of `raysim advise`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from raysim.audit.advice import Advice
from raysim.audit.attackers import among_honest
from raysim.audit.comparison import compared, in_words
from raysim.audit.groups import part_of_due
from raysim.audit.intervals import interval
from raysim.audit.run import Run
from raysim.audit.setting import Setting
from raysim.audit.sweep import Sweep, settings_of
from raysim.audit.words.next_step import next_step
from raysim.audit.words.seeds import sweep_finding
from raysim.report.html import Section, render
from raysim.report.plots import bands, estimates
from raysim.report.plots.trade_off import trade_off
from raysim.report.text.advice import is_planned, trained_grid
from raysim.report.text.grid import Grid
from raysim.results.folder import JOB

_MOST_SEGMENTS = 6
_BANDS = (
    "A line is a setting's mean over its seeds, and a band is the 95% interval of that mean. Seeds "
    "that continue well past the shortest are drawn singly from there, as thin lines."
)


def sweep_page(results: Sequence[Run | Sweep]) -> str:
    settings = settings_of(results)
    sentences, with_gap = sweep_finding(settings)
    runs = [run for each in settings for run in each.runs]
    notes = [
        f"{run.name} ended early. {run.info['ended_early']}"
        for run in runs
        if run.info.get("ended_early")
    ]
    notes += [
        f"Of the runs in {each.path.name}, {each._listed - len(each.runs)} are not finished."
        for each in results
        if isinstance(each, Sweep) and each._listed > len(each.runs)
    ]
    sections = [
        Section(
            "The settings compared",
            "Means over the seeds, with 95% intervals.",
            [],
            [Grid(*in_words(compared(settings)))],
        ),
        *_shares(settings),
        *_scores(settings),
    ]
    return render(
        "study.html",
        name=", ".join(each.path.name for each in results),
        sentences=sentences,
        command=with_gap and next_step(with_gap),
        notes=notes,
        sections=sections,
        job=("The first run's job", (runs[0].path / JOB).read_text(encoding="utf-8")),
    )


def advice_page(advice: Advice) -> str:
    sections, planned = [], is_planned(advice)
    if len(advice.table) > 1:
        caption = (
            "Each mark is one setting, on the job's own seed. Lower is fairer, and further left is "
            "cheaper. A low distance from fair does not promise accuracy"
        ) + (", and nothing was trained." if planned else ", so the best few were trained.")
        figures = [trade_off(advice, price) for price in ("seconds", "bytes", "steps")]
        sections.append(Section("Fairness against time, bytes and work", caption, figures))
    if (grid := trained_grid(advice)).rows[1:]:
        caption = (
            "Means over the seeds of the search. The best of several scores is partly chance, so "
            "the advice gives the figures from fresh seeds."
        )
        title = "The best few settings" if planned else "The settings that were trained"
        sections.append(Section(title, caption, [], [grid]))
    if not planned and (fresh := advice.confirmation):
        sections.append(_on_fresh_seeds(fresh, advice.figures))
    return render(
        "study.html",
        name=advice.path.name,
        sentences=advice._lines,
        command=advice._command(in_folder=True),
        notes=advice._notes,
        sections=sections,
        job=("best.toml", advice.best.read_text(encoding="utf-8")),
    )


def _on_fresh_seeds(fresh: Sweep, figures: dict[str, Any]) -> Section:
    """An earlier search in the folder may have had other seeds, or another best setting."""
    own, *others = (
        replace(each, runs=[run for run in each.runs if run.job["seed"] in figures["seeds"]])
        for each in settings_of([fresh])
    )
    best = next(each for each in others if each.name == figures["setting"])
    settings = [own, replace(best, name="the best setting of the search")]
    curves, caption = [bands.of_everyone(settings, "time")], _BANDS
    if figures["is_personal"]:
        caption += " This is the shared model. The advice is about the clients' own models."
    elif figures["segment"]:
        curves.insert(0, bands.of_worst_group(settings, "round", figures["segment"]))
    return Section("On fresh seeds", caption, curves)


def _shares(settings: Sequence[Setting]) -> list[Section]:
    audits = [pd.concat(among_honest(run, run.audit) for run in each.runs) for each in settings]
    first = audits[0]
    served = part_of_due(first).groupby(first["segment"], sort=False).mean()
    if len(served) == 1:
        return []
    names = (
        served.index if len(served) <= _MOST_SEGMENTS else served.nsmallest(_MOST_SEGMENTS).index
    )

    def cell(shares: pd.Series) -> str:
        if shares.empty or shares.isna().any():
            return "-"
        found = interval(shares)
        return f"{found.mean:.1%}" + ("" if pd.isna(found.half) else f" ± {100 * found.half:.1f}")

    def row(name: str, audit: pd.DataFrame, column: str) -> list[str]:
        return [name, *(cell(audit[column][audit["segment"] == each]) for each in names)]

    rows = [row(each.name, own, "influence") for each, own in zip(settings, audits, strict=True)]
    rows.insert(0, row("fair share, in the first setting", first, "fair_share"))
    caption = (
        "Each segment's influence, which is its part of the model. A dash means that it is not "
        f"known. At most the {_MOST_SEGMENTS} worst-served segments are shown."
    )
    return [Section("Who shaped the model", caption, [], [Grid(["Setting", *names], rows)])]


def _scores(settings: Sequence[Setting]) -> list[Section]:
    runs = [run for each in settings for run in each.runs]
    if not any(run.rounds["test_loss"].notna().any() for run in runs):
        return []
    curves = [bands.of_everyone(settings, by) for by in ("round", "time", "bytes")]
    sections = [Section("All clients", _BANDS, curves)]
    has_accuracy = any(run.rounds["test_accuracy"].notna().any() for run in runs)
    if has_accuracy or len(runs[0].audit) > 1:
        caption = (
            "The segment that got the smallest part of its fair share in the first setting. With "
            "only one segment, the curve is for the tenth of the clients with the lowest accuracy "
            "at each point."
        )
        worst = bands.of_worst_group(settings, "round", None)
        sections.append(Section("The worst-served group", caption, [worst]))
    dots = "A bar is the mean, a line is its 95% interval, and a dot is one seed."
    if has_accuracy and "target_accuracy" in runs[0].job["evaluate"]:
        figure = estimates.time_to_target(settings, None, "time")
        sections.append(Section("Time to the target", dots, [figure]))
    if any(len(run.costs) for run in runs):
        sections.append(Section("What each cause cost", dots, [estimates.costs(settings)]))
    return sections
