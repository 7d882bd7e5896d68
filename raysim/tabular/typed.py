"""Tables whose columns have types: Parquet files and DataFrames."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.tabular.grid import MAX_BYTES, Column, Grid, check_size, stripped, tidied
from raysim.tabular.header import Layout
from raysim.tabular.text import read_bytes
from raysim.util.errors import InputError, NoRows

if TYPE_CHECKING:
    import pandas as pd

# pandas keeps this entry of a file's metadata as `DataFrame.attrs`, and writes it back.
_ATTRS = b"PANDAS_ATTRS"
_PIECE_ROWS = 250_000


def with_roles(
    table: pa.Table, not_inputs: list[str], categories: list[str], compared: list[str]
) -> pa.Table:
    """The table with its columns' roles marked for the `table` source, as in `Grid`."""
    roles = {
        "raysim_not_inputs": not_inputs,
        "raysim_categories": categories,
        "raysim_compared": compared,
    }
    return table.replace_schema_metadata({_ATTRS: json.dumps(roles)})


def _marked(grid: Grid, attrs: Any) -> Grid:
    def listed(role: str) -> tuple[str, ...]:
        names = attrs.get(f"raysim_{role}") if isinstance(attrs, dict) else None
        return tuple(name for name in grid.header if isinstance(names, list) and name in names)

    return replace(
        grid,
        not_inputs=listed("not_inputs"),
        categories=listed("categories"),
        compared=listed("compared"),
    )


def read_parquet(path: Path, layout: Layout) -> Grid:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(read_bytes(path, MAX_BYTES)))
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
        attrs = json.loads((table.schema.metadata or {}).get(_ATTRS, "{}"))
        return _marked(of_arrow(str(path), table, 1, layout), attrs)
    except (OSError, pa.ArrowException, json.JSONDecodeError) as error:
        raise InputError(f"{path}: is not a Parquet file: {error}") from None


def read_parquet_pieces(path: Path, layout: Layout) -> Iterator[Grid]:
    import pyarrow.parquet as pq

    try:
        file, first = pq.ParquetFile(path), 1
        for batch in file.iter_batches(_PIECE_ROWS):
            with contextlib.suppress(NoRows):
                yield of_arrow(str(path), pa.Table.from_batches([batch]), first, layout)
            first += batch.num_rows
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: is not a Parquet file: {error}") from None


def of_arrow(origin: str, table: pa.Table, first: int, layout: Layout) -> Grid:
    """`first` is the number of its first row."""
    table = _with_range_index(table, layout)
    # pandas stores an index that has no name under this one.
    table = table.select(
        [at for at, name in enumerate(table.column_names) if not name.startswith("__index_level")]
    )
    return _grid(origin, table.column_names, table.columns, table.num_rows, first, layout)


def _with_range_index(table: pa.Table, layout: Layout) -> pa.Table:
    """The table with an index such as 1, 2, 3 as a column: pandas saves it as metadata alone."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        name = index.get("name") if isinstance(index, dict) else None
        if isinstance(name, str) and layout.known(name) and name not in table.column_names:
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == table.num_rows:
                table = table.append_column(name, pa.array(numbers, pa.int64()))
    return table


def read_frame(origin: str, frame: "pd.DataFrame", layout: Layout) -> Grid:
    """A DataFrame as a grid. Rows count from 0, and an index is used only if the job names it."""
    named = [name for name in frame.index.names if name is not None and layout.known(str(name))]
    if levels := [name for name in named if name not in frame.columns]:
        frame = frame.reset_index(levels)
    check_size(origin, *frame.shape)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            columns.append(pa.array(series.map(str, na_action="ignore"), from_pandas=True))
    grid = _grid(origin, [str(name) for name in frame.columns], columns, len(frame), 0, layout)
    return _marked(grid, frame.attrs)


def _grid(
    origin: str, header: Sequence[str], columns: list[Column], rows: int, first: int, layout: Layout
) -> Grid:
    if layout.names is not None and len(layout.names) != len(header):
        raise InputError(
            f"{origin}: has {len(header)} columns, and data.columns has {len(layout.names)} names."
        )
    names = [name.strip() for name in layout.names or header]
    cells = [_plain(each, layout.keeps_times) for each in columns]
    return tidied(Grid(origin, names, np.arange(rows) + first, cells))


def _plain(column: Column, keeps_times: bool) -> Column:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or (keeps_times and pa.types.is_timestamp(column.type)):
        return column
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_decimal(column.type):
        # Databases export whole numbers, such as identifiers, with zeros after the point.
        with contextlib.suppress(pa.ArrowInvalid):
            column = column.cast(pa.decimal256(76, 0))
    if not (pa.types.is_temporal(column.type) or pa.types.is_nested(column.type)):
        try:
            return stripped(column)
        except pa.ArrowException:
            pass
    cells = [None if cell is None else str(cell) for cell in column.to_pylist()]
    return stripped(pa.array(cells, pa.large_string()))
