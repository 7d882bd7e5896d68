"""Excel workbooks."""

import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raysim.tabular.grid import MAX_BYTES, Column, Grid, check_size, folded, stripped, tidied
from raysim.tabular.header import WITHIN, Layout, Top, start_of
from raysim.tabular.text import read_bytes
from raysim.util.errors import InputError, how_to_install, suggest

_DAMAGED = (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, TypeError, ValueError)


def read(path: Path, layout: Layout) -> Grid:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            f"{path}: Excel files need openpyxl. {how_to_install('excel')}, "
            "or save the sheet as CSV."
        ) from None
    raw = io.BytesIO(read_bytes(path, MAX_BYTES))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(raw).infolist()) > MAX_BYTES:
            raise InputError(
                f"{path}: unpacks past the limit of {MAX_BYTES // 2**20:,} MiB. Save it as CSV."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it leaves out
            book = openpyxl.load_workbook(raw, read_only=True, data_only=True)
            return _grid(path, {sheet.title: sheet for sheet in book.worksheets}, layout)
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"{path}: is not an .xlsx workbook: {error}.") from None


def _grid(path: Path, sheets: dict[str, Any], layout: Layout) -> Grid:
    tops = {
        name: [list(map(_text, row)) for row in itertools.islice(_rows(sheet), WITHIN)]
        for name, sheet in sheets.items()
    }
    name = _chosen(path, tops, layout)
    origin = f"{path}, sheet {name}" if len(sheets) > 1 else str(path)
    # A sheet stores no cell where a row ends in blanks.
    width = max(map(len, tops[name]), default=0)
    start = start_of(
        origin, {name: [row + [""] * (width - len(row)) for row in tops[name]]}, layout
    )
    rows, body = [], []
    for number, row in enumerate(_rows(sheets[name]), 1):
        if number > start.skipped and any(cell is not None for cell in row):
            rows.append(number)
            body.append(row)
            width = max(width, len(row))
            check_size(origin, len(rows), width)
    columns = [_column([row[at] if at < len(row) else None for row in body]) for at in range(width)]
    return tidied(Grid(origin, start.header, np.array(rows), columns, "", start.header_row))


def _chosen(path: Path, tops: dict[str, list[list[str]]], layout: Layout) -> str:
    if layout.sheet is not None:
        for name in tops:
            if folded(name) == folded(layout.sheet):
                return name
        raise InputError(f"{path}: has no sheet {layout.sheet!r}. {suggest(layout.sheet, tops)}")

    def fit(top: Top) -> tuple[int, bool]:
        known = max((sum(map(layout.known, row)) for row in top), default=0)
        return 0 if layout.names else known, any(map(any, top))

    best = max(map(fit, tops.values()))
    names = [name for name, top in tops.items() if fit(top) == best]
    if len(names) > 1 and best[1]:
        raise InputError(
            f"{path}: the table could be on sheet {' or '.join(names)}. "
            "Keep one, or for data name it in data.sheet."
        )
    return names[0]


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # Some programs write a wrong size, which would cut rows off.
    for row in sheet.iter_rows():
        yield [_value(cell) for cell in row]


def _value(cell: Any) -> Any:
    """A cell's value. A number that is shown with leading zeros, such as 007, keeps them."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _column(values: list[Any]) -> Column:
    is_exact = (
        type(each) in (int, float) and abs(each) < 1e10 for each in values if each is not None
    )
    if all(is_exact):
        return pa.array(values, pa.float64())
    return stripped(pa.array(map(_text, values), pa.large_string()))
