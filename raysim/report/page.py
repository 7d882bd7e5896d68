"""report.html for one run, or for several side by side."""

from collections.abc import Sequence
from pathlib import Path

from raysim.audit.run import Run, reports_gap, sentences_of
from raysim.audit.setting import Setting
from raysim.audit.words.next_step import next_step
from raysim.report.html import Section, render
from raysim.report.plots import bars, curves, effects, estimates, style
from raysim.report.plots.timeline import timeline
from raysim.report.text import facts as words
from raysim.report.text.deployment import Part, parts_of
from raysim.report.text.grid import has_personal_scores
from raysim.results.folder import JOB, REPORT, write_atomically
from raysim.util.errors import InputError

MOST_RUNS = 12
_MOST_CLASSES = 20


def write_report(folder: Path) -> Run:
    """Returns the run, whose audit has now been worked out."""
    run = Run(folder)
    write_atomically(folder / REPORT, page([run]).encode())
    return run


def page(runs: Sequence[Run]) -> str:
    if len(runs) > MOST_RUNS:
        raise InputError(f"A page compares at most {MOST_RUNS} runs, not {len(runs)}. Name fewer.")
    described = [
        {
            "name": name,
            "findings": sentences_of(run),
            "command": reports_gap(run) and next_step(run, in_folder=True),
            "facts": words.facts(run, parts),
            "notes": words.notes(run),
            "shares": words.shares_grid(run),
            "sections": _own_sections(run, parts),
            "job": (run.path / JOB).read_text(encoding="utf-8"),
        }
        for name, run, parts in zip(style.run_names(runs), runs, map(parts_of, runs), strict=True)
    ]
    played = [run for run in runs if len(run.rounds)]
    sections = _overlaid_sections(played) if played else []
    return render("runs.html", runs=described, sections=sections)


def _overlaid_sections(runs: Sequence[Run]) -> list[Section]:
    sections = [
        Section(
            "Whose work counted",
            "A group's fair share is its share of the rows. Its effective share is its weight in "
            "the server's sums, times the work that it did and the part of it that was sent.",
            [bars.shares(*runs)],
        ),
        Section(
            "Where the share went",
            "The worst-served group, from its fair share to the share that it got. Each drop is "
            "one cause. A drop that also occurs on an ideal fleet comes from the algorithm, not "
            "the fleet.",
            [bars.funnel(*runs), *([bars.causes(runs[0])] if len(runs) == 1 else [])],
        ),
    ]
    if scored := [run for run in runs if run.rounds["test_loss"].notna().any()]:
        sections.append(
            Section(
                "What it cost",
                "Every client is tested, eligible or not. A real operator could test only the "
                f"eligible clients. There is a panel for each of the {curves.MOST_SEGMENT_PANELS} "
                "worst-served segments at most.",
                [curves.accuracy(*scored), curves.accuracy(*scored, by="time")],
            )
        )
    if trained := [run for run in runs if run.info["trainer"]]:
        caption = (
            "The size of the server's step in each round. It shrinks as training converges, and "
            "stays large if the clients of different rounds pull the model different ways."
        )
        sections.append(Section("The server's movement", caption, [curves.movement(*trained)]))
    if any(map(effects.has_epsilon, runs)):
        caption = "The privacy loss ε of the client that has spent the most, round by round."
        sections.append(Section("Privacy spent", caption, [effects.epsilon(*runs)]))
    return sections


def _own_sections(run: Run, parts: list[Part]) -> list[Section]:
    sections = [Section(part.title, part.caption, [], [part.grid]) for part in parts]
    if len(run.costs):
        caption = (
            "Each cause's Shapley value in a segment's gap to the ideal twin. This is one seed, so "
            "parts that are close could change places on another."
        )
        figure = estimates.costs([Setting(run.name, [run])])
        sections.append(Section("What each cause cost", caption, [figure], [words.costs_grid(run)]))
    if has_personal_scores(run):
        caption = "A model that fits one client better can fit everyone else worse."
        sections.append(
            Section("The trade-off of personal models", caption, [effects.personal(run)])
        )
    if len(run.labels):
        caption = (
            "Each client's share is split among its classes by their rows. "
            f"At most the {_MOST_CLASSES} worst-served classes are shown."
        )
        sections.append(Section("Classes", caption, [], [words.labels_grid(run, _MOST_CLASSES)]))
    sections += [
        Section(
            "Eligibility over the day",
            "The share of each segment that could take part, by the run's clock.",
            [curves.eligibility(run)],
        )
    ]
    if len(run.rounds):
        grids = [
            words.funnel_grid(run.audit, ["segment"]),
            words.funnel_grid(run.fifths, ["by", "group"]),
        ]
        if len(run.updates):
            caption = "The round with the most kinds of outcome."
            sections.append(Section("One round", caption, [timeline(run)]))
        sections += [
            Section(
                "The funnel in numbers",
                "The first table is by segment. The second sorts the clients by one trait at a "
                "time and cuts them into five groups. Clients that tie are in the same group.",
                [],
                grids,
            ),
        ]
    return sections
