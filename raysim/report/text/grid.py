"""A table of text, for the terminal and the page alike."""

from dataclasses import dataclass

import pandas as pd

from raysim.audit.run import Run
from raysim.report.terminal.console import number


@dataclass(frozen=True)
class Grid:
    """Its first `left` columns are names, and the others numbers."""

    headers: list[str]
    rows: list[list[str]]
    left: int = 1


def each(values: pd.Series, form: str) -> pd.Series:
    return values.map(lambda value: number(value, form))


def grid_of(columns: dict[str, pd.Series], left: int = 1) -> Grid:
    return Grid(list(columns), [list(row) for row in zip(*columns.values(), strict=True)], left)


def has_personal_scores(run: Run) -> bool:
    return "personal_loss" in run.audit and bool(run.audit["personal_loss"].notna().any())


def metric_of(run: Run) -> tuple[str, str]:
    """The score that a run's tables show, and its form."""
    return ("accuracy", ".3f") if run.audit["test_accuracy"].notna().any() else ("loss", ".4g")
