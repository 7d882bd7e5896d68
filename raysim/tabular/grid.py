"""A table's cells in columns, each row with its number in the file."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.util.arrays import Bools, Ints
from raysim.util.errors import InputError, NoRows

MAX_BYTES = 2**30
MAX_COLUMNS = 50_000
MAX_CELLS = 250_000_000
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")

Column = Any  # An Arrow array: stripped text with "" for an empty cell, or numbers with nulls.


@dataclass(frozen=True)
class Grid:
    origin: str  # the file, in a message
    header: list[str]  # "" for a column with no name
    rows: Ints
    columns: list[Column]
    separator: str = ""
    header_row: int = 0
    short_row: int | None = None  # the first with fewer cells than the header, as an index
    nominal: tuple[str, ...] = ()  # the columns that the file declares to be categories
    # What a file from `raysim complete` says of its own columns.
    not_inputs: tuple[str, ...] = ()  # left out, unless a job names one
    categories: tuple[str, ...] = ()
    compared: tuple[str, ...] = ()  # Its estimates come from the nearest in these.

    def problem(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.origin}, row {self.rows[index]}: {cause}")

    def with_a_value_in(self, name: str) -> "Grid":
        """Without the rows in which this column is empty. Rows keep their numbers."""
        header = [folded(each) for each in self.header]
        if folded(name) not in header:
            return self  # Its reader says what is wrong.
        kept = ~is_empty(self.columns[header.index(folded(name))])
        if not kept.any():
            raise InputError(f"{self.origin}: {name} is empty in every row.")
        columns = [column.filter(pa.array(kept)) for column in self.columns]
        return replace(self, rows=self.rows[kept], columns=columns, short_row=None)


def folded(name: str) -> str:
    """What is left of a name without its letter case and its stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def unpunctuated(name: str) -> str:
    """Folded, and without a final stop such as the labels in UCI Adult's test file have."""
    return folded(name).rstrip(".,; ") or folded(name)


def flags(column: Column) -> Bools:
    return np.asarray(pc.fill_null(column, False).to_numpy(zero_copy_only=False), bool)


def is_text(column: Column) -> bool:
    return bool(pa.types.is_large_string(column.type))


def as_text(column: Column) -> Column:
    return column if is_text(column) else pc.fill_null(column.cast(pa.large_string()), "")


def is_empty(column: Column) -> Bools:
    return flags(pc.equal(pc.binary_length(column), 0) if is_text(column) else column.is_null())


def stripped(column: Column) -> Column:
    return pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.large_string()), ""))


def check_size(origin: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{origin}: {columns:,} columns is past the limit, {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{origin}: {rows:,} rows of {columns:,} columns is past the limit, "
            f"{MAX_CELLS:,} cells."
        )


def tidied(grid: Grid, widths: Ints | None = None) -> Grid:
    """The grid without blank rows, repeated headers, or columns with no name and no cell.

    `widths` is how many cells each row was written with, if they differ.
    """
    empty = [is_empty(column) for column in grid.columns]
    kept = ~reduce(np.logical_and, empty, np.ones(len(grid.rows), bool))
    kept[_headers(grid.header, grid.columns)] = False
    width = max((at + 1 for at, name in enumerate(grid.header) if name), default=0)
    for blank in empty[width:]:
        too_wide = kept & ~blank
        if too_wide.any():
            index = int(np.argmax(too_wide))
            raise grid.problem(
                index,
                f"has more cells than the header's {width}. "
                "Put quotes around a cell that holds the separator.",
            )
    if not kept.any():
        raise NoRows(f"{grid.origin}: has a header and no rows.")
    places = [at for at in range(width) if grid.header[at] or not empty[at][kept].all()]
    short = [] if widths is None else np.flatnonzero(widths[kept] < width).tolist()
    mask = None if kept.all() else pa.array(kept)
    columns = [grid.columns[at] for at in places]
    return replace(
        grid,
        header=[grid.header[at] for at in places],
        rows=grid.rows[kept],
        columns=columns if mask is None else [column.filter(mask) for column in columns],
        short_row=short[0] if short else None,
    )


def _headers(header: Sequence[str], columns: Sequence[Column]) -> Ints:
    """The rows that repeat the header, as where files were joined end to end."""
    found = None
    for name, column in zip(header, columns, strict=False):
        if name and (found is None or len(found)):
            cells = column if found is None else column.take(found)
            if not is_text(cells):
                return np.empty(0, np.int64)
            cells = pc.utf8_lower(pc.utf8_ltrim(cells, "\ufeff"))
            same = np.flatnonzero(flags(pc.equal(cells, name.lower())))
            found = same if found is None else found[same]
    return np.empty(0, np.int64) if found is None else found
