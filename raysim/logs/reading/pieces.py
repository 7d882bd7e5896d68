"""A table from any number of files or DataFrames, some rows at a time, under raysim's names."""

import contextlib
import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raysim.tabular.grid import Column, Grid, as_text, flags, folded, is_empty, is_text
from raysim.tabular.header import Layout
from raysim.tabular.numbers import decimal_of, parse
from raysim.tabular.read import read_pieces
from raysim.tabular.typed import read_frame
from raysim.util.arrays import Bools, Floats
from raysim.util.errors import InputError, NoRows, some_of, suggest
from raysim.util.stores import is_mangled_url, is_url

Source = Path | pd.DataFrame
_BLANKS = pa.array(["na", "n/a", "nan", "nat", "null", "none", "\\n", "-"], pa.large_string())
_FRAME_ROWS = 250_000


@dataclass(frozen=True)
class Shape:
    """The columns of one kind of table."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


LOG = Shape(
    "log",
    ("round", "client", "outcome"),
    ("selected_at", "ended_at", "steps_done", "weight", "progress", "survived"),
)
ROSTER = Shape("roster", ("client", "rows"), ("segment",))
ONLINE = Shape("online table", ("client", "start", "end"), ("gate",))
_OURS = [*dict.fromkeys(n for each in (LOG, ROSTER, ONLINE) for n in each.required + each.optional)]
_LEFT_OUT = "none"


class Headers:
    """What the user's tables call raysim's columns."""

    def __init__(self, columns: Mapping[str, str | Sequence[str]]) -> None:
        self._theirs: dict[str, list[str]] = {}
        for ours, theirs in columns.items():
            names = [theirs] if isinstance(theirs, str) else [*map(str, theirs)]
            if ours not in _OURS:
                hint = "Write raysim's name first." if {*names} & {*_OURS} else suggest(ours, _OURS)
                raise InputError(f"--column {ours}: raysim has no such column. {hint}")
            self._theirs[ours] = names
        self._seen: dict[str, str] = {}

    def places(self, header: Sequence[str], shape: Shape) -> dict[str, list[int]]:
        """Where each of the shape's columns is. A name that the user gave comes before raysim's."""
        cells, ours = [*map(_key, header)], shape.required + shape.optional
        given = {name: [*map(_key, self._theirs.get(name, []))] for name in ours}
        taken = {key for keys in given.values() for key in keys}
        found = {}
        for name, keys in given.items():
            own = [at for at, cell in enumerate(cells) if cell in keys]
            if not (own or name in taken or _LEFT_OUT in keys):
                own = [at for at, cell in enumerate(cells) if cell == name]
            if own:
                found[name] = own
        return found

    def piece(self, grid: Grid, shape: Shape) -> "Piece":
        self._seen |= {_key(cell): cell for cell in grid.header}
        places = self.places(grid.header, shape)
        for name in shape.required:
            if name not in places:
                raise InputError(
                    f"{grid.origin}: has no column {name}, which the {shape.name} needs. Its "
                    f"columns are {some_of(grid.header)}. If one of them is it, give --column "
                    f"{name}=ITS_NAME."
                )
        for name, (first, *others) in places.items():
            if others:
                both = " and ".join(grid.header[at] for at in (first, others[0]))
                raise InputError(f"{grid.origin}: has two columns for {name}, {both}. Keep one.")
        used = {name: at for name, (at,) in places.items()}
        rest = {name: at for at, name in enumerate(grid.header) if at not in used.values() and name}
        return Piece(
            grid,
            {name: grid.columns[at] for name, at in used.items()},
            {name: grid.columns[at] for name, at in rest.items()},
        )

    def check_all_found(self) -> None:
        for ours, names in self._theirs.items():
            for name in names:
                if _key(name) not in (*self._seen, _LEFT_OUT):
                    hint = suggest(name, self._seen.values())
                    raise InputError(f"--column {ours}={name}: no table has that column. {hint}")


@dataclass(frozen=True)
class Piece:
    grid: Grid
    columns: dict[str, Column]  # by raysim's names
    others: dict[str, Column]  # by their own

    def __len__(self) -> int:
        return len(self.grid.rows)

    def place(self, index: int) -> str:
        return f"{self.grid.origin}, row {self.grid.rows[index]}"

    def problem(self, name: str, index: int, cause: str) -> InputError:
        cell = as_text(self.columns[name][index : index + 1])[0].as_py()
        return self.grid.problem(index, f"{name} is {cell[:80]!r}, {cause}")

    def refuse(self, name: str, is_bad: Bools, cause: str) -> None:
        if is_bad.any():
            raise self.problem(name, int(np.argmax(is_bad)), cause)

    def names(self, name: str) -> Column:
        """A column of text with no blank."""
        column = self.columns[name]
        if (is_blank := is_empty(column)).any():
            index = int(np.argmax(is_blank))
            raise self.grid.problem(index, f"has no {name}. Fill it in, or remove the row.")
        if pa.types.is_floating(column.type):
            values = column.to_numpy()
            self.refuse(name, abs(values) >= 2**53, "which has lost digits. Save it as text.")
            column = column if (values % 1).any() else column.cast(pa.int64())
        return as_text(column)

    def cells(self, name: str) -> Column:
        """With words such as NULL made blank."""
        return blanked(self.columns[name])

    def numbers(self, name: str) -> Floats:
        """NaN for a blank."""
        column = self.cells(name)
        if pa.types.is_timestamp(column.type):
            column = as_text(column)
        is_blank = is_empty(column)
        filled, values = column.filter(~is_blank), np.full(len(column), np.nan)
        unclear = np.zeros(len(column), bool)
        decimal = decimal_of([filled], self.grid.separator)
        values[~is_blank], unclear[~is_blank] = parse(filled, decimal)
        self.refuse(
            name,
            unclear,
            "which may have a decimal mark or a thousands separator. Write it plainly.",
        )
        self.refuse(name, ~is_blank & ~np.isfinite(values), "which is not a plain number.")
        return values


def blanked(column: Column) -> Column:
    if not is_text(column):
        return column
    is_short = flags(pc.less_equal(pc.binary_length(column), 4))
    is_short[is_short] = flags(pc.is_in(pc.ascii_lower(column.filter(is_short)), _BLANKS))
    return pc.if_else(is_short, pa.scalar("", column.type), column) if is_short.any() else column


def sources_of(given: Any, besides: Collection[Source] = ()) -> list[Source]:
    """From a file, a folder, a glob, a DataFrame, or a list of those."""
    if isinstance(given, pd.DataFrame):
        return [given]
    if isinstance(given, list | tuple):
        return [source for each in given for source in sources_of(each, besides)]
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Give a path or a DataFrame, not {type(given).__name__}.")
    if is_url(given) or is_mangled_url(given):
        raise InputError(f"{given}: the tables of a log must be on this machine. Download them.")
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (no error where there is no such user)
    if os.path.isfile(path):  # noqa: PTH113 (no error for a name that is too long)
        return [path]
    pattern = f"{glob.escape(str(path))}/**" if os.path.isdir(path) else str(path)  # noqa: PTH112
    others = {each.resolve() for each in besides if isinstance(each, Path)}
    files = [
        file
        for file in sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
        if file.is_file() and file.name != "_SUCCESS" and file.resolve() not in others
    ]
    if not files:
        raise InputError(f"{given}: there is no such file, nor any folder or pattern with files.")
    return [*files]


def pieces_of(sources: Sequence[Source], shape: Shape, headers: Headers) -> Iterator[Piece]:
    """An empty file is passed over, unless all are."""
    layout = Layout(lambda cell: bool(headers.places([cell], shape)), keeps_times=True)
    has_rows = False
    for source in sources:
        with contextlib.suppress(NoRows):
            for grid in _one_ahead(_grids(source, shape, layout)):
                has_rows = True
                yield headers.piece(grid, shape)
    if not has_rows:
        files = some_of([str(each) for each in sources if isinstance(each, Path)])
        raise InputError(f"{files + ': the' if files else 'The'} {shape.name} has no rows.")


def _one_ahead(grids: Iterator[Grid]) -> Iterator[Grid]:
    """Each is read on another thread, while the one before it is used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, grids, None)
        while grid := coming.result():
            coming = thread.submit(next, grids, None)
            yield grid


def _grids(source: Source, shape: Shape, layout: Layout) -> Iterator[Grid]:
    if isinstance(source, Path):
        # A partitioned table has some of its columns in its folders' names, as in round=3.
        named = dict(part.split("=", 1) for part in source.parent.parts if "=" in part)
        for grid in read_pieces(source, layout):
            for name in named.keys() - grid.header:
                if layout.known(name):
                    grid.header.append(name)
                    cell = pa.scalar(unquote(named[name]), pa.large_string())
                    grid.columns.append(pa.repeat(cell, len(grid.rows)))
            yield grid
        return
    for first in range(0, len(source), _FRAME_ROWS):
        grid = read_frame(f"The {shape.name}", source.iloc[first : first + _FRAME_ROWS], layout)
        grid.rows[:] += first
        yield grid


def _key(header: str) -> str:
    return re.sub(r"[ -]", "_", folded(header))
