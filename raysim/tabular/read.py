"""A table from a file of any supported kind."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from raysim.tabular import delimited, excel, json_lines, typed
from raysim.tabular.grid import Grid
from raysim.tabular.header import Layout
from raysim.tabular.text import text_pieces
from raysim.util.errors import InputError

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read_grid(path: Path, layout: Layout) -> Grid:
    readers = {"excel": excel.read, "parquet": typed.read_parquet, "text": delimited.read}
    return readers[kind_of(path)](path, layout)


def read_pieces(path: Path, layout: Layout) -> Iterator[Grid]:
    """A table of any length, some rows at a time. It may also be JSON lines."""
    kind = kind_of(path)
    if kind == "excel":
        yield excel.read(path, layout)
    elif kind == "parquet":
        yield from typed.read_parquet_pieces(path, layout)
    else:
        first = next(texts := text_pieces(path))
        read = json_lines.read_pieces if json_lines.is_json(first) else delimited.read_pieces
        yield from read(path, itertools.chain([first], texts), layout)


def kind_of(path: Path) -> Literal["excel", "parquet", "text"]:
    """By the file's first bytes, since a suffix can mislead."""
    try:
        with path.open("rb") as file:
            mark = file.read(4)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if mark == _OLD_EXCEL:
        raise InputError(f"{path}: is an old or locked Excel file. Save it as .xlsx or CSV.")
    if mark == b"PK\x03\x04":
        return "excel"
    return "parquet" if mark == b"PAR1" or path.suffix.lower() == ".parquet" else "text"
