"""report.html: one file with no scripts and no links, for one run or for several."""

import base64
import functools
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from raysim.audit.run import Run, sentences_of
from raysim.audit.sweep import Sweep
from raysim.report.plots import bars, curves, effects, style
from raysim.report.plots.timeline import timeline
from raysim.report.terminal.console import printable
from raysim.report.text import facts as words
from raysim.report.text.deployment import Part, parts_of
from raysim.report.text.grid import Grid, has_personal_scores
from raysim.results.folder import JOB, REPORT, write_atomically
from raysim.util.errors import InputError

MOST_RUNS = 12
_MOST_CLASSES = 20
_SIGNATURE = '<meta name="generator" content="raysim">'  # in page.html


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    figures: list[Figure]
    grids: list[Grid] = field(default_factory=list)


def write_report(folder: Path) -> Run:
    """Returns the run, whose audit has now been worked out."""
    run = Run(folder)
    write_atomically(folder / REPORT, page([run]).encode())
    return run


def report_on(results: Sequence[Run | Sweep], out: Path | None) -> Path:
    """Write the page for these runs. A sweep stands for the first seed of each of its settings."""
    runs = [
        run for each in results for run in ([each] if isinstance(each, Run) else _one_seed(each))
    ]
    if len(runs) > MOST_RUNS:
        raise InputError(f"A page compares at most {MOST_RUNS} runs, not {len(runs)}. Name fewer.")
    out = out or (results[0].path / REPORT if len(results) == 1 else Path(REPORT))
    out = out / REPORT if out.is_dir() else out
    content = page(runs).encode()
    try:
        if out.exists() and _SIGNATURE.encode() not in out.read_bytes():
            raise InputError(f"{out} is not a raysim report, so it is kept. Give another --out.")
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, content)
    except OSError as error:
        raise InputError(f"--out: cannot write {out}: {error.strerror}.") from None
    return out


def page(runs: Sequence[Run]) -> str:
    described = [
        {
            "name": name,
            "findings": sentences_of(run),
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
    return _template().render(runs=described, sections=sections)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raysim.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"image": _as_image, "printable": printable}
    return environment.get_template("page.html")


def _overlaid_sections(runs: Sequence[Run]) -> list[Section]:
    sections = [
        Section(
            "Who was heard",
            "A group's fair share is its share of the rows. Its effective share is its weight in "
            "the server's sums, times the work that it did and the part of it that was sent.",
            [bars.shares(*runs)],
        ),
        Section(
            "Where the share went",
            "The worst-served group, from what it is due to what it got. Each drop is one cause. "
            "A drop that an ideal fleet has too is the algorithm's own.",
            [bars.funnel(*runs), *([bars.causes(runs[0])] if len(runs) == 1 else [])],
        ),
    ]
    if scored := [run for run in runs if run.rounds["test_loss"].notna().any()]:
        sections.append(
            Section(
                "What it cost",
                "Every client is tested, eligible or not. An operator can test only the eligible. "
                f"There is a panel for each of the {curves.MOST_SEGMENT_PANELS} worst-served "
                "segments at most.",
                [curves.accuracy(*scored), curves.accuracy(*scored, by="time")],
            )
        )
    if trained := [run for run in runs if run.info["trainer"]]:
        caption = "It dies away as the model settles, and persists while cohorts disagree."
        sections.append(Section("The server's movement", caption, [curves.movement(*trained)]))
    if any(map(effects.has_epsilon, runs)):
        caption = "That of the client which has spent the most."
        sections.append(Section("Privacy spent", caption, [effects.epsilon(*runs)]))
    return sections


def _own_sections(run: Run, parts: list[Part]) -> list[Section]:
    sections = [Section(part.title, part.caption, [], [part.grid]) for part in parts]
    if has_personal_scores(run):
        caption = "A model that fits one client better can fit everyone else worse."
        sections.append(Section("What personal models trade", caption, [effects.personal(run)]))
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
                "By segment, and by fifths of the clients. Equal clients stay in one fifth.",
                [],
                grids,
            ),
        ]
    return sections


def _one_seed(sweep: Sweep) -> list[Run]:
    summary = sweep.summary
    firsts = summary.drop_duplicates(sweep.keys) if sweep.keys else summary
    return [sweep.runs[index] for index in firsts.index]


def _as_image(figure: Figure) -> str:
    """A data URL. Text stays text, so the browser's fonts draw names in any script."""
    image = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "raysim"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        # `savefig` would draw the whole figure once more, only to lay it out.
        FigureCanvasSVG(figure).print_svg(image, metadata={"Date": None})  # type: ignore[no-untyped-call]
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
