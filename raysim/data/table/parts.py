"""Several files as one table: their columns matched by name, and each given its role."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.job.schema.data import Data
from raysim.tabular.grid import TOTALS, Column, Grid, as_text, flags, folded, is_text
from raysim.tabular.header import Layout
from raysim.tabular.numbers import NUMBER, Decimal, decimal_of
from raysim.util.arrays import offsets
from raysim.util.errors import InputError, each_or_all_errors, refuse_all, suggest


@dataclass(frozen=True)
class ColumnKeys:
    """The role of each named column, and how cells are read. Fields are named as the job's keys."""

    target: str | None = None
    client_column: str | None = None
    segment_column: str | None = None
    text_column: str | None = None
    drop: list[str] | None = None
    categories: list[str] | None = None
    missing: list[str] | None = None
    decimal: Literal[".", ","] | None = None
    spelling: Literal["merge", "keep"] | None = None

    @staticmethod
    def of(data: Data) -> "ColumnKeys":
        return ColumnKeys(**{each.name: getattr(data, each.name) for each in fields(ColumnKeys)})


@dataclass(frozen=True)
class Part:
    """One file, with its columns by folded name."""

    grid: Grid
    columns: dict[str, Column]
    decimal: Decimal


class Parts:
    """The rows of all the files, end to end."""

    def __init__(self, keys: ColumnKeys, grids: list[Grid]) -> None:
        self.keys = keys
        self.each = each_or_all_errors(partial(_part, keys), grids)
        self.counts = np.array([len(grid.rows) for grid in grids])
        #: Categories that `raysim complete` has read already: their gaps and cases are settled.
        self.completed = {folded(name) for grid in grids for name in grid.categories}
        self.nominal = {folded(name) for grid in grids for name in grid.nominal}
        self.rows = int(self.counts.sum())
        self._written = {folded(name): name for grid in grids[::-1] for name in grid.header}
        refuse_all(self._missing_columns())
        first = self.each[0]
        roles = {folded(name) for key, name in _named(keys) if key != "categories"}
        self.inputs = [self.called(name) for name in first.columns if name not in roles]
        if not (self.inputs or keys.text_column):
            raise InputError(f"{first.grid.origin}: no column is left to predict the target from.")
        numbered = [grid.origin for grid in grids if _is_index(grid.header[0])]
        self.notes: list[str] = []
        if numbered:
            self.notes.append(
                f"The first column of {numbered[0]} has no name, so it is left out as row labels."
            )
        if any(folded(name) not in first.columns for name in grids[0].not_inputs):
            self.notes.append("The identifier and the markers of raysim complete are left out.")
        if any(folded(keys.target or "") in map(folded, grid.compared) for grid in grids):
            self.notes.append(
                f"raysim complete chose neighbours by {keys.target}, so the filled inputs give the "
                "target away and flatter the scores. Complete again, with it in not_compared."
            )

    def _missing_columns(self) -> Iterator[InputError]:
        first = self.each[0]
        for name in self.keys.drop or []:
            if folded(name) not in self._written:
                yield _no_column(first.grid, "drop", name)
        told = set()
        for part in self.each[1:]:
            for has, lacks in ((first, part), (part, first)):
                for name in has.columns:
                    if name not in lacks.columns and name not in told:
                        told.add(name)
                        yield InputError(
                            f"{lacks.grid.origin}: has no column {self.called(name)!r}, which "
                            f"{has.grid.origin} has. Name it alike in both, or list it in "
                            "data.drop."
                        )

    def called(self, name: str) -> str:
        """A column's name as the first file spells it."""
        return self._written[folded(name)]

    def text(self, name: str) -> Column:
        return pa.concat_arrays([as_text(part.columns[folded(name)]) for part in self.each])

    def place(self, row: int | np.integer) -> str:
        starts = offsets(self.counts)
        at = int(np.searchsorted(starts, row, side="right")) - 1
        grid = self.each[at].grid
        return f"{grid.origin}, row {grid.rows[row - starts[at]]}"

    def problem(self, row: int | np.integer, cause: str) -> InputError:
        return InputError(f"{self.place(row)}: {cause}")


def layout_of(data: Data) -> Layout:
    if data.target is None and not data.text_column:
        raise InputError("data.target: is missing. Name the column to predict.")
    roles: dict[str, str] = {}
    for key, name in _named(ColumnKeys.of(data)):
        earlier = roles.setdefault(folded(name), key)
        # A client may be a segment of its own, and dropping what is no input changes nothing.
        if earlier != key and (earlier == "target" or key == "categories"):
            raise InputError(f"data.{key}: {name!r} is in data.{earlier} too. Keep one.")
    if data.threshold is not None and data.task == "regression":
        raise InputError("data.threshold: makes two classes, and data.task is regression.")
    return Layout(lambda cell: folded(cell) in roles, data.columns, data.sheet)


def _named(keys: ColumnKeys) -> list[tuple[str, str]]:
    """Each column that the job names, with the key that does."""
    roles = ("target", "client_column", "segment_column", "text_column")
    single = [(key, getattr(keys, key)) for key in roles]
    listed = [(key, name) for key in ("drop", "categories") for name in getattr(keys, key) or []]
    return [(key, name) for key, name in single + listed if name is not None]


def _part(keys: ColumnKeys, grid: Grid) -> Part:
    needed = [(key, name) for key, name in _named(keys) if key != "drop"]
    header = [folded(name) for name in grid.header]
    refuse_all(_no_column(grid, key, name) for key, name in needed if folded(name) not in header)
    _check_rows(grid)
    dropped = {folded(name) for name in (*(keys.drop or []), *grid.not_inputs)}
    dropped -= {folded(name) for _, name in needed}
    columns: dict[str, Column] = {}
    where = f"{grid.origin}, row {grid.header_row}" if grid.header_row else grid.origin
    for at, (name, column) in enumerate(zip(header, grid.columns, strict=True)):
        if name in dropped or (at == 0 and _is_index(name)):
            continue
        if not name:
            raise InputError(f"{where}: the column after {grid.header[at - 1]!r} has no name.")
        if name in columns:
            raise InputError(f"{where}: two columns are called {grid.header[at]!r}. Rename one.")
        columns[name] = column
    names = {
        folded(name or "") for name in (keys.client_column, keys.segment_column, keys.text_column)
    }
    values = [column for name, column in columns.items() if name not in names]
    stated = Decimal(keys.decimal, is_stated=True) if keys.decimal else None
    return Part(grid, columns, stated or decimal_of(values, grid.separator))


def _is_index(name: str) -> bool:
    """Whether a first column is row labels, which pandas and R write with no name."""
    return folded(name) in ("", "unnamed: 0")


def _check_rows(grid: Grid) -> None:
    first = grid.columns[0]
    if is_text(first):
        labels = pc.utf8_rtrim(pc.utf8_lower(first), ": ")
        totals = np.flatnonzero(flags(pc.is_in(labels, pa.array(TOTALS, pa.large_string()))))
        # Further up, or repeated, "average" is likelier a category.
        is_single = len(pc.unique(labels.take(totals))) == len(totals)
        if len(totals) and is_single and totals[0] >= max(2, len(first) - 3):
            word = first[totals[0]].as_py()
            raise grid.problem(totals[0], f"looks like a {word} of the other rows. Remove it.")
    if grid.short_row is not None:
        raise grid.problem(
            grid.short_row,
            f"has fewer cells than the table's {len(grid.header)} columns. "
            "Complete it, or remove it.",
        )


def _no_column(grid: Grid, key: str, name: str) -> InputError:
    hint = suggest(name, filter(None, grid.header))[:300]
    if any(re.fullmatch(NUMBER, cell) for cell in grid.header) and not hint.startswith("Did"):
        hint = "If it has no header, name its columns in data.columns."
    return InputError(f"{grid.origin}: has no column {name!r} for data.{key}. {hint}")
