"""ARFF, the format of Weka and OpenML.

SciPy's reader takes no accents and no string columns, and its errors name no row.
"""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from raysim.tabular.grid import Grid, check_size, stripped, tidied
from raysim.tabular.header import Layout
from raysim.util.errors import InputError

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_START = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_UNCOMMENTED = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_CELL = re.compile(rf",\s*+({_QUOTED}(?=\s*+(?:,|$))|[^,]*)")
_WORD = re.compile(rf"{_QUOTED}|\S+")


def is_arff(text: str) -> bool:
    return bool(_START.match(text))


def read(path: Path, text: str, layout: Layout) -> Grid:
    lines = [(row, _uncommented(line)) for row, line in enumerate(text.split("\n"), 1)]
    lines = [(row, line) for row, line in lines if line]
    start = next((at for at, (_, line) in enumerate(lines) if line.lower()[:5] == "@data"), None)
    if start is None or start < 2:
        raise InputError(f"{path}: starts as ARFF, but lacks its @attribute lines or @data.")
    attributes = [_attribute(f"{path}, row {row}", line) for row, line in lines[1:start]]
    if layout.names is not None and len(layout.names) != len(attributes):
        raise InputError(f"{path}: an ARFF file names its own columns. Remove data.columns.")
    header, body = list(layout.names or [name for name, _ in attributes]), lines[start + 1 :]
    check_size(str(path), len(body), len(header))
    rows = [_cells(f"{path}, row {row}", line, len(header)) for row, line in body]
    for at, (name, listed) in enumerate(attributes):
        for (row, _), cells in zip(body, rows, strict=True) if listed else ():
            if cells[at] and cells[at] not in listed:
                raise InputError(
                    f"{path}, row {row}: {name} is {cells[at][:80]!r}, which its @attribute line "
                    "does not list."
                )
    columns = [
        stripped(pa.array([cells[at] for cells in rows], pa.large_string()))
        for at in range(len(header))
    ]
    nominal = tuple(name for name, (_, listed) in zip(header, attributes, strict=True) if listed)
    numbers = np.array([row for row, _ in body], np.int64)
    return tidied(Grid(str(path), header, numbers, columns, ",", nominal=nominal))


def _attribute(where: str, line: str) -> tuple[str, set[str]]:
    """A column's name, and its values if they are listed, which makes it a category."""
    match = _ATTRIBUTE.fullmatch(line)
    if not match:
        raise InputError(f"{where}: {line[:60]!r} is not @attribute, a name and a type.")
    if match[2].lower() == "relational":
        raise InputError(f"{where}: has a table inside a column. Save it as a flat table.")
    listed = _split(match[2].strip("{}")) if match[2].startswith("{") else []
    return _unquoted(match[1]).strip(), {_unquoted(value) for value in listed}


def _cells(where: str, line: str, width: int) -> list[str]:
    if line.startswith("{"):
        raise InputError(f"{where}: is a sparse row. Save the file as dense ARFF or as CSV.")
    cells = _split(line)
    if len(cells) == 1 < width:  # Weka also takes tabs and spaces.
        cells = _WORD.findall(line)
    if len(cells) != width:
        raise InputError(f"{where}: has {len(cells)} cells, and the file has {width} attributes.")
    return ["" if cell == "?" else _unquoted(cell) for cell in cells]


def _uncommented(line: str) -> str:
    match = _UNCOMMENTED.match(line) if "%" in line else None
    return (match[0] if match else line).strip()


def _split(line: str) -> list[str]:
    return [cell.strip() for cell in _CELL.findall(f",{line}")]


def _unquoted(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\""
    return re.sub(r"\\(['\"\\%])", r"\1", cell[1:-1]) if is_quoted else cell
