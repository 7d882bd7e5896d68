"""Tables in which every row has each of a few known columns, such as traces."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from raysim.tabular.grid import TOTALS, as_text, folded, is_empty
from raysim.tabular.header import Layout
from raysim.tabular.numbers import NUMBER, decimal_of, parse
from raysim.tabular.read import read_grid
from raysim.util.errors import InputError


@dataclass(frozen=True)
class Cells:
    """Some columns of a table, as stripped text."""

    path: Path
    rows: list[int]  # each row's number in the file
    columns: dict[str, list[str]]
    separator: str

    def problem(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.rows[index]}: {cause}")

    def names(self, column: str) -> list[str]:
        """A column of names. Two that look alike are refused as a likely slip."""
        spellings: dict[str, str] = {}
        for index, name in enumerate(self.columns[column]):
            first = spellings.setdefault(folded(name), name)
            if first != name:
                raise self.problem(
                    index, f"{column} {name!r} is {first!r} above. Spell them alike."
                )
        return self.columns[column]

    def is_number(self, column: str, index: int) -> bool:
        return bool(re.fullmatch(NUMBER, self.columns[column][index]))

    def numbers(self, *names: str) -> list[list[float]]:
        """These columns as numbers. `1,234` needs other cells to show what the mark means."""
        columns = [pa.array(self.columns[name], pa.large_string()) for name in names]
        decimal = decimal_of(columns, self.separator)
        numbers = []
        for name, column in zip(names, columns, strict=True):
            values, unclear = parse(column, decimal)
            bad = ~np.isfinite(values)
            if bad.any():
                index = int(np.argmax(bad))
                cell = self.columns[name][index]
                raise self.problem(
                    index,
                    f"{name} is {cell}, which may or may not be in thousands. Write it plainly."
                    if unclear[index]
                    else f"{name} is {cell!r}, which is not a plain number.",
                )
            numbers.append(values.tolist())
        return numbers


def read_table(path: Path, required: Mapping[str, str], optional: Iterable[str] = ()) -> Cells:
    """Read the known columns. `required` gives each one's header as a regular expression."""
    grid = read_grid(path, Layout(lambda cell: bool(_places([cell], required))))
    places = _places(grid.header, {**required, **{name: name for name in optional}})
    if missing := [name for name in required if name not in places]:
        raise InputError(
            f"{path}: has no column {' or '.join(missing)}. Its header needs {', '.join(required)}."
        )
    for index, cell in enumerate(as_text(grid.columns[0]).to_pylist()):
        if cell.casefold() in TOTALS:
            raise grid.problem(index, f"looks like a {cell} of the other rows. Remove it.")
    columns = {}
    for name, (place, *others) in places.items():
        if others:
            raise InputError(
                f"{path}, row {grid.header_row}: has two columns for {name}. Keep one."
            )
        empty = is_empty(grid.columns[place])
        if empty.any():
            blank = int(np.argmax(empty))
            raise grid.problem(blank, f"has no {name}. Fill it in, or remove the row.")
        columns[name] = as_text(grid.columns[place]).to_pylist()
    return Cells(path, grid.rows.tolist(), columns, grid.separator)


def _places(header: list[str], patterns: Mapping[str, str]) -> dict[str, list[int]]:
    found = {
        name: [at for at, cell in enumerate(header) if re.fullmatch(pattern, cell, re.IGNORECASE)]
        for name, pattern in patterns.items()
    }
    return {name: places for name, places in found.items() if places}
