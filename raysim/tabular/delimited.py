"""Text tables, with any usual separator."""

import contextlib
import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from raysim.tabular import arff
from raysim.tabular.grid import MAX_BYTES, Column, Grid, check_size, stripped, tidied
from raysim.tabular.header import WITHIN, Layout, Start, Top, start_of
from raysim.tabular.text import read_text
from raysim.util.arrays import Ints
from raysim.util.errors import InputError, NoRows

# Commas come last, as they may be decimal marks between any of the others.
_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"  # for a lone column, which may be text with any punctuation
_BATCH = 20_000  # rows


def read(path: Path, layout: Layout) -> Grid:
    text = read_text(path, MAX_BYTES)
    if arff.is_arff(text):
        return arff.read(path, _normal(text), layout)
    return _grid(path, *_start_and_body(path, text, layout))


def read_pieces(path: Path, texts: Iterator[str], layout: Layout) -> Iterator[Grid]:
    """A grid for each piece of the text that has any rows."""
    first = next(texts)
    start, body = _start_and_body(path, first, layout)
    yield _grid(path, start, body)
    lines = first.count("\n")
    for text in texts:
        with contextlib.suppress(NoRows):
            yield _grid(path, replace(start, skipped=lines), _normal(text))
        lines += text.count("\n")


def _normal(text: str) -> str:
    # A Mac may write é as two characters.
    return unicodedata.normalize("NFC", text).rstrip("\n") + "\n"


def _start_and_body(path: Path, text: str, layout: Layout) -> tuple[Start, str]:
    *top, rest = _normal(text).split("\n", WITHIN)
    for line in top:
        check_size(str(path), 1, max(map(line.count, _SEPARATORS)) + 1)
    present = [each for each in _SEPARATORS if any(each in line for line in top)] or [","]
    tops = {each: _top(top, each) for each in present}
    tops = _by_spaces(top, tops, layout) or tops
    start = start_of(str(path), tops, layout)
    if start.header_row:
        below = zip(top[start.skipped :], tops[start.way][start.skipped :], strict=True)
        start = replace(start, header=_aligned(start.header, top[start.skipped - 1], [*below]))
    if len(start.header) == 1 and layout.known(start.header[0]):
        start = replace(start, way=_NO_SEPARATOR)
    return start, "\n".join([*top[start.skipped :], rest])


def _by_spaces(
    top: list[str], others: Mapping[str, Top], layout: Layout
) -> dict[str, list[list[str]]]:
    """The first rows, if spaces separate their cells. A tab among those counts as a space."""

    def fit(rows: Top) -> int:
        if layout.names is not None:
            return layout.fits(rows)
        return max((sum(map(layout.known, row)) for row in rows), default=0)

    lines = [_spaced(line) for line in top]
    rows, best = _top(lines, " "), max(map(fit, others.values()))
    is_header = any(len(row) > 1 and all(map(layout.known, row)) for row in rows)
    is_better = fit(rows) > best and (is_header or _is_spaced(lines))
    return {" ": rows} if is_better or (not best and _is_spaced(top)) else {}


def _spaced(line: str) -> str:
    return line.replace("\t", " ").rstrip()


def _aligned(header: list[str], written: str, below: list[tuple[str, Sequence[str]]]) -> list[str]:
    """The header, which R writes with one cell fewer than the rows, and NumPy with one more."""
    body = [(line, row) for line, row in below if any(row)]
    surplus = {len(row) - len(header) for _, row in body}
    labels = {row[0] for line, row in body if line.startswith('"') and row[-1]}
    if surplus == {1} and written.startswith('"') and len(labels) == len(body):
        return ["", *header]
    return header[1:] if surplus == {-1} and header[0] == "#" else header


def _is_spaced(lines: list[str]) -> bool:
    """Whether most lines have the same number of cells between spaces, and no other separator."""
    lines = [line.rstrip() for line in lines if line.strip()]
    plain = [line for line in lines if not re.search(r"[\t;|]|\D,|,\D", line)]
    widths = Counter(len(row) for row in _top(plain, " ") if len(row) > 1)
    return 2 * max(widths.values(), default=0) > len(lines)


def _grid(path: Path, start: Start, body: str) -> Grid:
    lines, width = body.count("\n"), len(start.header)
    check_size(str(path), lines, width)
    rows, widths = np.arange(lines) + 1, None
    if start.way == " ":  # Arrow would find an empty cell between two spaces.
        body, columns = "\n".join(map(_spaced, body.split("\n"))), None
    else:
        columns = _regular(body, start.way, width, lines)
    if columns is None:
        columns, rows, widths = _irregular(path, body, start.way, width, start.skipped)
    cells = [stripped(column).combine_chunks() for column in columns]
    grid = Grid(str(path), start.header, rows + start.skipped, cells, start.way, start.header_row)
    return tidied(grid, widths)


def _top(lines: list[str], separator: str) -> list[list[str]]:
    """The first rows, each line parsed alone so that a stray quote in a title hides nothing."""

    def cells(line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            return line.split(separator)

    return [[cell.strip() for cell in cells(line)] for line in lines]


def _regular(body: str, separator: str, width: int, lines: int) -> list[Column] | None:
    """The columns, if every line is blank or one row of this width."""
    # Arrow does not see a quote that follows a space, nor one left open at the end.
    spaced = (f'{separator} "', '  "', '\n "')
    if '"' in body and body.count('"') % 2:
        return None
    if '"' in body and ' "' in body and any(each in f"\n{body}" for each in spaced):
        return None
    names = [str(at) for at in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns) if table.num_rows == lines else None


def _irregular(
    path: Path, body: str, separator: str, width: int, skipped: int
) -> tuple[list[Column], Ints, Ints]:
    """The columns and one more for surplus cells, each row's first line, and its width."""
    # The added line comes back as a row of its own unless a quote was left open.
    reader = csv.reader(io.StringIO(body + "\n"), delimiter=separator, skipinitialspace=True)
    chunks: list[list[Column]] = [[] for _ in range(width + 1)]
    ends, widths = [0], []
    while True:
        batch = []
        try:
            for record in itertools.islice(reader, _BATCH):
                ends.append(reader.line_num)
                widths.append(len(record))
                record += [""] * (width - len(record))
                batch.append([*record[:width], "".join(record[width:])])
        except csv.Error as error:
            raise InputError(
                f"{path}, row {skipped + ends[-1] + 1}: {error}. Is a quote left open?"
            ) from None
        if not batch:
            break
        for chunk, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            chunk.append(pa.array(cells, pa.large_string()))
    if widths[-1]:
        raise InputError(f"{path}, row {skipped + ends[-2] + 1}: opens a quote that never closes.")
    return [pa.chunked_array(each) for each in chunks], np.array(ends[:-1]) + 1, np.array(widths)
