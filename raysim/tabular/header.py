"""Where a table starts: below any title, at its header or at its first whole row."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from raysim.util.errors import InputError, NoRows

WITHIN = 50  # rows
Top = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Layout:
    """What is known of a table before it is read."""

    known: Callable[[str], bool]  # whether a cell names a column that is looked for
    names: Sequence[str] | None = None  # for a file with no header
    sheet: str | None = None
    keeps_times: bool = False  # whether a column of timestamps stays one, and is not made text

    def fits(self, top: Top) -> bool:
        """Whether these first rows have a known header, or else a row with every named column."""
        if self.names is None:
            return any(self.known(cell) for row in top for cell in row)
        return any(_is_whole(row, len(self.names)) for row in top)


@dataclass(frozen=True)
class Start:
    way: str  # the separator, or the sheet
    header: list[str]
    header_row: int  # 0 with no header
    skipped: int  # rows above the first row of data


def start_of(origin: str, tops: Mapping[str, Top], layout: Layout) -> Start:
    """The best of several ways to see the first rows. The earlier way wins a tie."""
    if not any(any(row) for top in tops.values() for row in top):
        raise NoRows(f"{origin}: is empty.")
    if layout.names is not None:
        return _headerless(origin, tops, layout.names)
    # A title may name the target too, but it has fewer cells than the header.
    candidates = [(way, at, row) for way, top in tops.items() for at, row in enumerate(top)]
    named = [each for each in candidates if any(map(layout.known, each[2]))]
    way, at, row = max(
        named or candidates,
        key=lambda each: (sum(map(layout.known, each[2])), sum(map(bool, each[2]))),
    )
    return Start(way, list(row), at + 1, at + 1)


def _headerless(origin: str, tops: Mapping[str, Top], names: Sequence[str]) -> Start:
    is_whole = partial(_is_whole, width=len(names))
    way = max(tops, key=lambda each: sum(map(is_whole, tops[each])))
    if not any(map(is_whole, tops[way])):
        rows = (row for top in tops.values() for row in top)
        cells = max(at + 1 for row in rows for at, cell in enumerate(row) if cell)
        raise InputError(
            f"{origin}: its rows have {cells} cells, and data.columns has {len(names)} names. "
            "Name every column."
        )
    top = tops[way]
    pairs = enumerate(zip(top, [*top[1:], []], strict=True))
    skipped = next((at for at, rows in pairs if not _is_title(*rows, len(names))), 0)
    return Start(way, list(names), 0, skipped)


def _is_whole(row: Sequence[str], width: int) -> bool:
    return len(row) >= width and any(row) and not any(row[width:])


def _is_title(row: Sequence[str], below: Sequence[str], width: int) -> bool:
    """Whether a row is a title: blank, one cell of words, or short and set off by a blank row."""
    cells = [cell for cell in row if cell]
    is_apart = len(cells) == 1 or (len(row) < width and not any(below))
    return not cells or (is_apart and bool(re.search(r"[^\W\d_]{2}", cells[0])))
