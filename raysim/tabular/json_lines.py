"""Tables with a JSON object on each line. A nested key is named with dots, as in `device.id`."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from raysim.tabular.grid import Grid
from raysim.tabular.header import Layout
from raysim.tabular.typed import of_arrow
from raysim.util.errors import InputError, NoRows

_EXACT = 2.0**53  # A float holds every whole number up to this.


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\[\s*)?\{", text))


def read_pieces(path: Path, texts: Iterator[str], layout: Layout) -> Iterator[Grid]:
    before, kinds = 0, pa.schema([])
    for written in texts:
        text = unicodedata.normalize("NFC", written)
        if not before and text.lstrip().startswith("["):
            raise InputError(
                f"{path}: is one JSON array. Save it as JSON lines, with an object on each line."
            )
        table, kinds = _regular(text, kinds)
        lines = None
        if table is None:
            table, lines = _line_by_line(path, text, before)
        with contextlib.suppress(NoRows):
            grid = of_arrow(str(path), table, before + 1, layout)
            yield grid if lines is None else replace(grid, rows=lines[grid.rows - before - 1])
        before += text.count("\n")


def _regular(text: str, kinds: pa.Schema) -> tuple[pa.Table | None, pa.Schema]:
    """The table, if Arrow reads it faithfully; and the keys that it must be told are text."""

    def read() -> pa.Table:
        options = pyarrow.json.ParseOptions(explicit_schema=kinds)
        return pyarrow.json.read_json(pa.BufferReader(text.encode()), parse_options=options)

    try:
        table = read()
        # Arrow takes text for a time where it can, and drops its UTC offset.
        if any(pa.types.is_timestamp(each.type) for each in _flat(table).schema):
            kinds = pa.schema(_as_text(each) for each in table.schema)
            table = read()
    except pa.ArrowException:
        return None, pa.schema([])
    table = _flat(table)
    floats = (each for each in table.columns if pa.types.is_floating(each.type))
    is_rounded = any((pc.max(pc.abs(each)).as_py() or 0) >= _EXACT for each in floats)
    is_whole = table.num_rows == text.rstrip("\n").count("\n") + 1
    return table if is_whole and not is_rounded else None, kinds


def _as_text(field: pa.Field) -> pa.Field:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_as_text, field.type)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(each.type) for each in table.schema):
        table = table.flatten()
    return table


def _line_by_line(path: Path, text: str, before: int) -> tuple[pa.Table, Any]:
    """With every value as text, and each row's line."""
    records, lines = [], []
    for number, line in enumerate(text.split("\n"), before + 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
            records.append(dict(_leaves(record, "")))
        except (ValueError, AttributeError, RecursionError):
            raise InputError(
                f"{path}, row {number}: is not a JSON object. Each line must hold a whole one. If "
                "the file was cut off as it was written, remove this line."
            ) from None
        lines.append(number)
    keys = dict.fromkeys(key for record in records for key in record)
    cells = {key: pa.array([each.get(key) for each in records], pa.large_string()) for key in keys}
    return pa.table(cells), np.array(lines)


def _leaves(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str | None) else json.dumps(value)
