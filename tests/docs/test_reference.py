"""The docs keep up with the code. tests/docs runs their examples."""

import re
from typing import get_args

import pytest
from pydantic import BaseModel

from raysim.job.schema.cluster import Resources
from raysim.job.schema.job import Job
from raysim.results import tables
from tests.support import ROOT

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for key, field in annotation.model_fields.items():
            yield from list(keys_of(field.annotation)) or [key]
    for argument in get_args(annotation):
        yield from keys_of(argument)


def test_every_key_is_documented():
    text = "".join(PAGES.values())
    keys = {*keys_of(Job), *keys_of(Resources)} - {"args"}  # Users write those beside the name.
    assert len(keys) > 40
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]|\b{key} = ", text)] == []


@pytest.mark.parametrize(
    "table", ["ROUNDS", "UPDATES", "SEGMENTS", "CLIENTS", "AUDIT", "ELIGIBILITY"]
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
