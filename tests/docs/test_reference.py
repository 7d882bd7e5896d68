"""The docs keep up with the code. tests/docs runs their examples."""

import dataclasses
import re
from typing import get_args, get_origin

import pytest
from pydantic import BaseModel

import raysim
from raysim.job.schema.by_label import ByLabel
from raysim.job.schema.cluster import Resources
from raysim.job.schema.job import Job
from raysim.job.schema.method import Method
from raysim.job.schema.rates import RateSchedule
from raysim.job.schema.values import Distribution
from raysim.results import tables
from tests.support import ROOT

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


# The tables that list their keys without the prefix, by page and heading.
PREFIXES = {
    ("fleets.md", "Keys of `[segments.NAME]`"): "segments.NAME.",
    ("fleets.md", "Distributions"): "DISTRIBUTION.",
    ("fleets.md", "Gates"): "segments.NAME.gates.NAME.",
    ("jobs.md", "Learning-rate schedules"): "RATE.",
    ("methods.md", "Operations"): "segments.NAME.",
    ("tables.md", "Keys"): "data.",
    ("traces.md", "Traces and capacity tables"): "segments.NAME.",
}
OTHER_KINDS_OF_JOB = ("vertical.md", "joint.md")
ANYWHERE = {Distribution: "DISTRIBUTION.", ByLabel: "", RateSchedule: "RATE."}


def keys_of(annotation, prefix=""):
    """The schema's dotted keys. Some tables' are the same wherever they stand."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            inner = set(keys_of(field.annotation, f"{prefix}{name}."))
            key = ANYWHERE.get(annotation, prefix) + name
            yield from inner
            if not any(each.startswith(f"{key}.") for each in inner):
                yield key
    for argument in get_args(annotation):
        yield from keys_of(argument, f"{prefix}NAME." if get_origin(annotation) is dict else prefix)


def tables_of(text):
    """Each table's heading, header and rows, with a row as a list of cells."""
    heading = ""
    for block in re.sub(r"```.*?```", "", text, flags=re.DOTALL).split("\n\n"):
        if block.startswith("#"):
            heading = block.lstrip("# ")
        elif block.startswith("|"):
            header, _, *rows = [line.strip("| ").split(" | ") for line in block.splitlines()]
            yield heading, header, rows


def code_in(cell):
    return re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", cell, flags=re.DOTALL))


def keys_set_by(code):
    """`a.b` and `a.b = 1` give a.b. `a = { b = 1 }` gives a and a.b."""
    key, _, value = code.partition(" = ")
    key = re.sub(r"\.[A-Z]+$", "", key)  # `pin.SEGMENT` describes pin.
    return {key, *(f"{key}.{inner}" for inner in re.findall(r"\b([a-z_]+) = ", value))}


def documented_keys(pages):
    """The keys that have a row in a table. A mention in prose or in an example is not enough."""
    keys = set()
    for page, text in pages.items():
        for heading, header, rows in tables_of(text):
            prefix = PREFIXES.get((page, heading), "")
            if header[0] in ("Key", "Method") and page not in OTHER_KINDS_OF_JOB:
                for row in rows:
                    keys |= {prefix + key for code in code_in(row[0]) for key in keys_set_by(code)}
            elif re.fullmatch(r"`\w+\.\w+`", header[0]):
                keys |= keys_of_choices(header, rows)
    return keys


def keys_of_choices(header, rows):
    """A table of one key's values also gives the keys that each value brings with it."""
    key = header[0].strip("`")
    parent, keys = key.partition(".")[0], {key}
    for row in rows:
        for code in code_in(row[0]):
            keys |= keys_set_by(f"{key} = {code}")
        keys |= {code for code in code_in(row[-1]) if code.startswith(f"{parent}.")}
        if header[-1] in ("Parameter", "Defaults") and len(row) == len(header):
            keys |= {f"{parent}.{code}" for code in code_in(row[-1])}
    return keys


def undocumented_keys(pages):
    keys = {*keys_of(Job), *keys_of(Resources)}
    keys.remove("algorithm.args")  # Users write those beside the name.
    return keys - documented_keys(pages)


def test_every_key_is_documented():
    assert undocumented_keys(PAGES) == set()


@pytest.mark.parametrize(
    ("page", "row", "key"),
    [
        ("jobs.md", "`local.lr`", "local.lr"),
        ("tables.md", "`threshold`", "data.threshold"),
        ("fleets.md", "`target`", "segments.NAME.target"),
        ("fleets.md", "`share`", "segments.NAME.gates.NAME.share"),
        ("methods.md", "`fedprox`", "algorithm.mu"),
        ("rounds.md", "`{ percentile = 80 }`", "round.deadline.percentile"),
        ("actors.md", "`wait`", "wait"),
    ],
)
def test_a_key_that_loses_its_row_is_missed(page, row, key):
    without = re.sub(rf"^\| {re.escape(row)} \|.*\n", "", PAGES[page], flags=re.MULTILINE)
    assert undocumented_keys(PAGES | {page: without}) - undocumented_keys(PAGES) == {key}


@pytest.mark.parametrize(
    "table",
    [name.upper() for name in (*tables.LIVE, *tables.FINAL, "costs")],
)
def test_every_column_is_documented(table):
    section = PAGES["results.md"].split(f"## `{table.lower()}`")[1].split("\n## ")[0]
    section += PAGES["audit.md"] if table in ("CLIENTS", "AUDIT") else ""
    assert [name for name in getattr(tables, table).names if f"`{name}`" not in section] == []


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            file = (ROOT if name == "README.md" else ROOT / "docs") / (path or name)
            assert file.exists(), f"{name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{name} links to {path}#{anchor}"


def test_every_figure_of_the_summary_is_documented(plan):
    figures = plan("hospitals").summary.index
    assert [name for name in figures if f"`{name}`" not in PAGES["audit.md"]] == []


def public_names(kind):
    fields = (
        [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    return {name for name in (*fields, *vars(kind)) if not name.startswith("_")}


def test_every_hook_and_all_that_it_is_shown_has_a_row_on_the_page_for_users():
    shown = [raysim.Local, raysim.Cohort, raysim.Forward, raysim.SyncStep, raysim.AsyncStep]
    names = {name for kind in (Method, raysim.Rule, *shown) for name in public_names(kind)}
    names -= {"sums", "at_step", "now"}  # The engine's own two, and one that the prose defines.
    rows = [row for _, _, rows in tables_of(PAGES["own-rules.md"]) for row in rows]
    assert names - {code.partition("(")[0] for row in rows for code in code_in(row[0])} == set()


def test_every_public_name_is_in_the_reference():
    listed = {code.partition("(")[0] for code in code_in(PAGES["commands.md"])}
    assert set(raysim.__all__) - listed == set()


def test_every_public_name_is_in_the_sites_reference():
    listed = re.findall(r":: raysim\.(\w+)", (ROOT / "docs/api.rst").read_text())
    assert sorted(listed) == sorted(raysim.__all__)
