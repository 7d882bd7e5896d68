"""Tables as people save them: any usual separator, a title above the header, decimal commas."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from raysim.errors import InputError
from raysim.job.text import read_bytes, read_text

MAX_BYTES = 2**30
_SEPARATORS = ",;\t|"
_TOTALS = ("total", "totals", "sum", "mean", "average")
_HEADER_WITHIN = 50  # lines
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")

Records = Iterator[tuple[int, list[str]]]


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
        """Text that names things. Two names that look alike are likelier a slip than two things."""
        spellings: dict[str, str] = {}
        for index, name in enumerate(self.columns[column]):
            first = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
            if first != name:
                raise self.problem(
                    index, f"{column} {name!r} is {first!r} above. Spell them alike."
                )
        return self.columns[column]

    def is_number(self, column: str, index: int) -> bool:
        cell = self.columns[column][index]
        return bool(_PLAIN.fullmatch(cell) or _COMMA.fullmatch(cell))

    def numbers(self, *names: str) -> list[list[float]]:
        """These columns as numbers. `1,234` needs other cells to show what the mark means."""
        cells = (cell for name in names for cell in self.columns[name])
        telling = {
            mark for cell in cells if not _GROUPED.fullmatch(cell) for mark in ",." if mark in cell
        }
        # Semicolons are what spreadsheets write where a point groups thousands.
        decimal = "," if "," in telling else "." if telling or self.separator != ";" else ""
        return [
            [self._number(name, index, decimal) for index in range(len(self.rows))]
            for name in names
        ]

    def _number(self, column: str, index: int, decimal: str) -> float:
        cell = self.columns[column][index]
        grouped = _GROUPED.fullmatch(cell)
        if grouped and grouped[1] != decimal:
            raise self.problem(
                index,
                f"{column} is {cell}, which may or may not be in thousands. Write it plainly.",
            )
        value = float(cell.replace(",", ".")) if self.is_number(column, index) else math.nan
        if not math.isfinite(value):
            raise self.problem(index, f"{column} is {cell!r}, which is not a plain number.")
        return value


def read_table(path: Path, required: Mapping[str, str], optional: Iterable[str] = ()) -> Cells:
    """A text or Parquet table. `required` gives each column's header as a regular expression."""
    patterns = {**required, **{name: name for name in optional}}
    is_parquet = path.suffix.lower() == ".parquet"
    separator, records = (
        ("", _parquet_records(path)) if is_parquet else _text_records(path, required)
    )
    line, header = next(records)
    places = _places(header, patterns)
    if missing := [name for name in required if name not in places]:
        raise _no_header(path, required, missing)
    for name, found in places.items():
        if len(found) > 1:
            raise InputError(f"{path}, row {line}: has two columns for {name}. Keep one.")
    width = max(index + 1 for index, cell in enumerate(header) if cell)
    cells = Cells(path, [], {name: [] for name in places}, separator)
    for line, record in records:
        if not any(record) or record == header:
            continue
        cells.rows.append(line)
        if record[0].casefold() in _TOTALS:
            raise cells.problem(-1, f"looks like a {record[0]} of the other rows. Remove it.")
        if any(record[width:]):
            raise cells.problem(-1, f"has more cells than the header's {width}.")
        for name, (place,) in places.items():
            if place >= len(record) or not record[place]:
                raise cells.problem(-1, f"has no {name}. Fill it in, or remove the row.")
            cells.columns[name].append(record[place])
    if not cells.rows:
        raise InputError(f"{path}: has a header and no rows.")
    return cells


def _places(header: list[str], patterns: Mapping[str, str]) -> dict[str, list[int]]:
    found = {
        name: [at for at, cell in enumerate(header) if re.fullmatch(pattern, cell, re.IGNORECASE)]
        for name, pattern in patterns.items()
    }
    return {name: places for name, places in found.items() if places}


def _no_header(path: Path, required: Iterable[str], missing: Iterable[str]) -> InputError:
    return InputError(
        f"{path}: has no column {' or '.join(missing)}. Its header needs {', '.join(required)}."
    )


def _text_records(path: Path, required: Mapping[str, str]) -> tuple[str, Records]:
    """The separator, and numbered rows from the line that names the most required columns."""
    text = io.StringIO(read_text(path, MAX_BYTES))
    top = [text.readline() for _ in range(_HEADER_WITHIN)]
    named, skipped, separator = max(
        (
            (
                _places([cell.strip().strip('"').strip() for cell in line.split(each)], required),
                at,
                each,
            )
            for at, line in enumerate(top)
            for each in _SEPARATORS
        ),
        key=lambda candidate: len(candidate[0]),
    )
    if len(named) < len(required):
        raise _no_header(path, required, [name for name in required if name not in named])
    text.seek(sum(map(len, top[:skipped])))
    return separator, _split(path, text, separator, skipped)


def _split(path: Path, text: io.StringIO, separator: str, skipped: int) -> Records:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for record in reader:
            yield skipped + reader.line_num, [cell.strip() for cell in record]
    except csv.Error as error:
        raise InputError(f"{path}, row {skipped + reader.line_num}: {error}.") from None


def _parquet_records(path: Path) -> Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(pa.BufferReader(read_bytes(path, MAX_BYTES)))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: is not a Parquet file: {error}") from None
    yield 0, [name.strip() for name in table.column_names]
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    for number, row in enumerate(rows, 1):
        yield number, ["" if cell is None else str(cell).strip() for cell in row]
