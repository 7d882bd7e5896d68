"""Tables in which every row has each of a few known columns, such as traces."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from raysim.tabular.grid import TOTALS, Column, Grid, as_text, is_empty, unpunctuated
from raysim.tabular.header import Layout
from raysim.tabular.numbers import NUMBER, decimal_of, parse
from raysim.tabular.read import read_grid
from raysim.util.errors import InputError, each_or_all_errors, some_of


@dataclass(frozen=True)
class Cells:
    """Some columns of a table, as stripped text."""

    path: Path
    rows: list[int]  # each row's number in the file
    columns: dict[str, list[str]]
    separator: str
    others: dict[str, Column] = field(default_factory=dict)  # the rest of the table, by header
    dropped: int = 0  # rows

    def problem(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.rows[index]}: {cause}")

    def names(self, column: str) -> list[str]:
        """A column of names. Two that look alike are refused as a likely slip."""
        spellings: dict[str, str] = {}
        for index, name in enumerate(self.columns[column]):
            first = spellings.setdefault(unpunctuated(name), name)
            if first != name:
                raise self.problem(
                    index, f"{column} {name!r} is {first!r} above. Spell them alike."
                )
        return self.columns[column]

    def other(self, header: str) -> list[str]:
        cells: list[str] = as_text(self.others[header]).to_pylist()
        return cells

    def near(self, name: str) -> list[str]:
        """The headers that may be meant for an optional column, if the table lacks it."""
        return [] if name in self.columns else [h for h in self.others if _is_near(h, name)]

    def ignored(self, key: str, name: str) -> list[str]:
        """A note on each near miss of a column. `key` is the job's key that names the file."""
        return [
            f"{self.path}: the column {header} is ignored. If it holds the {name}, set "
            f'{key}.columns.{name} = "{header}".'
            for header in self.near(name)
        ]

    def is_number(self, column: str, index: int) -> bool:
        return bool(re.fullmatch(NUMBER, self.columns[column][index]))

    def numbers(self, *names: str) -> list[list[float]]:
        """These columns as numbers. `1,234` needs other cells to show what the mark means."""
        columns = {name: pa.array(self.columns[name], pa.large_string()) for name in names}
        decimal = decimal_of([*columns.values()], self.separator)

        def parsed(name: str) -> list[float]:
            values, unclear = parse(columns[name], decimal)
            bad = ~np.isfinite(values)
            if bad.any():
                index = int(np.argmax(bad))
                cell = self.columns[name][index]
                raise self.problem(
                    index,
                    f"{name} is {cell}, which may have a decimal mark or a thousands separator. "
                    "Write it plainly."
                    if unclear[index]
                    else f"{name} is {cell!r}, which is not a plain number.",
                )
            return [*values.tolist()]

        return each_or_all_errors(parsed, names)


@dataclass(frozen=True)
class Known:
    """The columns that are looked for, each with its header as a regular expression."""

    key: str  # the job's key that names the file
    required: Mapping[str, str]
    optional: Mapping[str, str]
    may_drop: str | None = None  # A job can drop the rows that have no value in this column.
    may_be_blank: str | None = None
    headers: Mapping[str, str | None] = field(default_factory=dict)  # those that the job gives

    def renamed(self, headers: Mapping[str, str | None]) -> "Known":
        """With the file's own headers. A column that is given one is required."""
        given = {name: re.escape(own.strip()) for name, own in headers.items() if own}
        optional = {name: each for name, each in self.optional.items() if name not in given}
        return replace(
            self, required={**self.required, **given}, optional=optional, headers=headers
        )


def read_table(path: Path, known: Known, drops: bool = False) -> Cells:
    """Read the known columns. With `drops`, rows that lack `known.may_drop` are left out."""
    grid = read_grid(path, Layout(lambda cell: bool(_places([cell], known.required))))
    places, written = _located(grid, known), len(grid.rows)
    for index, cell in enumerate(as_text(grid.columns[0]).to_pylist()):
        if cell.casefold() in TOTALS:
            raise grid.problem(index, f"looks like a {cell} of the other rows. Remove it.")
    if drops and known.may_drop:
        grid = grid.with_a_value_in(grid.header[places[known.may_drop]])

    def texts(place: int) -> list[str]:
        cells: list[str] = as_text(grid.columns[place]).to_pylist()
        return cells

    def filled(name: str) -> list[str]:
        empty = is_empty(grid.columns[places[name]])
        if empty.any() and name != known.may_be_blank:
            drop = f'set {known.key}.no_{name} = "drop"'
            way = drop if name == known.may_drop else "remove the row"
            raise grid.problem(int(np.argmax(empty)), f"has no {name}. Fill it in, or {way}.")
        return texts(places[name])

    columns = dict(zip(places, each_or_all_errors(filled, places), strict=True))
    others = {h: grid.columns[at] for at, h in enumerate(grid.header) if at not in places.values()}
    dropped = written - len(grid.rows)
    return Cells(path, grid.rows.tolist(), columns, grid.separator, others, dropped)


def _located(grid: Grid, known: Known) -> dict[str, int]:
    places = _places(grid.header, {**known.required, **known.optional})
    if missing := [name for name in known.required if name not in places]:
        wanted = " or ".join(known.headers.get(name) or name for name in missing)
        raise InputError(
            f"{grid.origin}: has no column {wanted}. Its columns are "
            f"{some_of([name[:40] for name in grid.header])}. Say which is meant, as in "
            f'{known.key}.columns.{missing[0]} = "NAME".'
        )
    where, names = f"{grid.origin}, row {grid.header_row}", dict[int, str]()
    for name, (place, *others) in places.items():
        if others:
            raise InputError(f"{where}: has two columns for {name}. Keep one.")
        if names.setdefault(place, name) != name:
            raise InputError(
                f"{where}: {grid.header[place]} is taken for both {names[place]} and {name}. "
                f"Give each its own column in {known.key}.columns."
            )
    return {name: place for place, name in names.items()}


def _places(header: list[str], patterns: Mapping[str, str]) -> dict[str, list[int]]:
    found = {
        name: [at for at, cell in enumerate(header) if re.fullmatch(pattern, cell, re.IGNORECASE)]
        for name, pattern in patterns.items()
    }
    return {name: places for name, places in found.items() if places}


def _is_near(header: str, name: str) -> bool:
    """As `gates`, `gaet` and `gate_name` are to `gate`, and `date` and `state` are not."""
    word = re.sub(r"[\W_]*(name|id|type|kind)s?$", "", header.lower())
    return sorted(word) == sorted(name) or bool(difflib.get_close_matches(word, [name], 1, 0.85))
