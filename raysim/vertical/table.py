"""A site's own table, read by the rules of the `table` source."""

import hashlib
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.data.table.cells import Levels
from raysim.data.table.inputs import Input, gaps_in, read_input
from raysim.data.table.parts import ColumnKeys, Parts
from raysim.job.schema.completion import CompletionJob, SiteKeys
from raysim.tabular.grid import Column, Grid, as_text, flags, folded, is_empty
from raysim.tabular.header import Layout
from raysim.tabular.numbers import NUMBER
from raysim.tabular.read import read_grid
from raysim.tabular.typed import read_frame
from raysim.util.arrays import Bools, Floats, Ints
from raysim.util.errors import InputError, each_or_all_errors, suggest
from raysim.util.stores import local_copy
from raysim.vertical.codes import code_in
from raysim.vertical.messages import Description, Kind

_DATA_KEY = re.compile(
    r"(?<!\S)data\.(client_column|categories|drop|missing|decimal|columns|sheet)\b"
)
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"  # What a spreadsheet makes of a long number.
_EXACT = 2**53  # Floats hold every whole number below this.


@dataclass(frozen=True)
class SiteTable:
    id_column: str  # as the file spells it
    identifiers: list[str]
    values: pa.Table  # by folded name
    description: Description

    def shuffled(self) -> Ints:
        """The rows in an order that is fixed, yet owes nothing to how the file was sorted."""
        keys = [hashlib.blake2b(each.encode(), digest_size=8).digest() for each in self.identifiers]
        return np.argsort(np.frombuffer(b"".join(keys), ">u8"), kind="stable")


def read_site(job: CompletionJob, site: str) -> SiteTable:
    try:
        return _read(job, site)
    except InputError as error:
        # The reader names the keys of a training job.
        here = {"client_column": "id_column", "categories": "categories"}
        message = _DATA_KEY.sub(lambda key: here.get(key[1], f"sites.{site}.{key[1]}"), str(error))
        raise InputError(message) from None


def _read(job: CompletionJob, site: str) -> SiteTable:
    keys, identifier = job.sites[site], folded(job.id_column)
    layout = Layout(lambda cell: folded(cell) == identifier, keys.columns, keys.sheet)
    path = keys.path and local_copy(keys.path)
    grid = read_grid(Path(path), layout) if path else _shipped(job, site, layout)
    if grid.not_inputs:
        raise InputError(
            f"{grid.origin}: was written by raysim complete, and its estimates would be passed on "
            f"as true values. Give sites.{site} its original table."
        )
    dropped = _dropped(grid, keys, site)
    held = {*map(folded, grid.header)} - {*map(folded, dropped)}
    if not held - {"", identifier} and identifier in map(folded, grid.header):
        raise InputError(
            f"{grid.origin}: has no column but {job.id_column}, so sites.{site} has no shared "
            "column and none to give."
        )
    column_keys = ColumnKeys(
        client_column=job.id_column,
        categories=[name for name in job.categories if folded(name) in held],
        drop=dropped,
        missing=keys.missing,
        decimal=keys.decimal,
        spelling=keys.spelling,
    )
    parts = Parts(column_keys, [grid])
    identifiers = _identifiers(parts, parts.called(job.id_column), keys.missing or [])
    columns: dict[str, Column] = {}
    kinds: dict[str, Kind] = {}
    for cells in each_or_all_errors(partial(read_input, parts), parts.inputs):
        if not gaps_in(cells).all():
            columns[folded(cells.name)], kinds[cells.name] = _typed(parts, cells, site)
    empty = [name for name in parts.inputs if name not in kinds]
    description = Description(parts.rows, kinds, empty)
    return SiteTable(parts.called(job.id_column), identifiers, pa.table(columns), description)


def _shipped(job: CompletionJob, site: str, layout: Layout) -> Grid:
    """Some rows of a data set in scikit-learn. A person's identifier is the row's number."""
    from sklearn import datasets

    keys = job.sites[site]
    frame = getattr(datasets, f"load_{keys.source}".replace("-", "_"))(as_frame=True).frame
    first, last = keys.rows or (1, len(frame))
    if last > len(frame):
        raise InputError(f"sites.{site}.rows: {keys.source} has only {len(frame)} rows.")
    frame.insert(0, job.id_column, np.arange(len(frame)) + 1, allow_duplicates=True)
    return read_frame(str(keys.source), frame.iloc[first - 1 : last], layout)


def _dropped(grid: Grid, keys: SiteKeys, site: str) -> list[str]:
    if keys.keep is None:
        return keys.drop or []
    for name in keys.keep:
        if folded(name) not in map(folded, grid.header):
            hint = suggest(name, filter(None, grid.header))[:300]
            raise InputError(f"{grid.origin}: has no column {name!r} for sites.{site}.keep. {hint}")
    return [name for name in grid.header if name and folded(name) not in map(folded, keys.keep)]


def _identifiers(parts: Parts, name: str, missing: list[str]) -> list[str]:
    column = parts.each[0].columns[folded(name)]
    # A number that marks a gap, such as 999, can be someone's identifier too.
    markers = [each.strip().lower() for each in missing if not re.fullmatch(NUMBER, each.strip())]
    is_marked = pc.is_in(pc.utf8_lower(as_text(column)), pa.array(markers, pa.large_string()))
    absent = is_empty(column) | flags(is_marked)
    if absent.any():
        row = int(np.argmax(absent))
        raise parts.problem(row, f"has no {name}. Fill it in, or remove the row.")
    if pa.types.is_floating(column.type):
        limit = 2 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
        too_large = np.abs(column.to_numpy()) >= limit
        if too_large.any():
            row = int(np.argmax(too_large))
            raise parts.problem(
                row, f"{name} is a float too large to be exact. Save the column as text."
            )
        column = whole_if_possible(column)
    text = pc.utf8_normalize(as_text(column), "NFC")
    rounded = flags(pc.match_substring_regex(text, _ROUNDED))
    if rounded.any():
        row = int(np.argmax(rounded))
        raise parts.problem(
            row, f"{name} is {text[row]}, a number that has lost digits. Save the column as text."
        )
    identifiers: list[str] = text.to_pylist()
    rows: dict[str, int] = {}
    for row, identifier in enumerate(identifiers):
        if (first := rows.setdefault(identifier, row)) != row:
            earlier = parts.each[0].grid.rows[first]
            raise parts.problem(
                row,
                f"{name} {identifier[:80]!r} is a duplicate of row {earlier}."
                " Keep one row for each person.",
            )
    return identifiers


def _typed(parts: Parts, cells: Input, site: str) -> tuple[Column, Kind]:
    if isinstance(cells, Levels):
        return _category(parts, cells)
    too_large = np.abs(cells.numbers) >= _EXACT
    if too_large.any():
        row = int(np.argmax(too_large))
        if (cell := parts.text(cells.name)[row].as_py()).lstrip("+-").isdecimal():
            raise parts.problem(
                row,
                f"{cells.name} is {cell}, which has too many digits to be kept exactly. List the "
                f"column in sites.{site}.drop, or in categories if it is one.",
            )
    return pa.array(cells.numbers, from_pandas=True), "number"


def _category(parts: Parts, levels: Levels) -> tuple[Column, Kind]:
    """A category as written, or as codes if every level is a code and no two are the same."""
    text = parts.text(levels.name).cast(pa.string())
    if pa.types.is_floating((column := parts.each[0].columns[folded(levels.name)]).type):
        # Arrow writes a long float with an exponent.
        is_whole = _are_whole(column.to_numpy(zero_copy_only=False))
        whole = pc.if_else(is_whole, column, None).cast(pa.int64())
        text = pc.coalesce(whole.cast(pa.string()), text)
    encoded = pc.if_else(levels.codes < 0, None, text).dictionary_encode()
    codes = [code_in(level) for level in encoded.dictionary.to_pylist()]
    if len({*codes} - {None}) < len(codes):
        return encoded.dictionary_decode(), "text"
    return pa.array(codes, pa.string()).take(encoded.indices), "code"


def whole_if_possible(numbers: Column) -> Column:
    return numbers.cast(pa.int64()) if _are_whole(numbers.drop_null().to_numpy()).all() else numbers


def _are_whole(numbers: Floats) -> Bools:
    are: Bools = (numbers == np.round(numbers)) & (np.abs(numbers.astype(np.float64)) < _EXACT)
    return are
