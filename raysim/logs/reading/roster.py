"""The roster: every client, invited or not, with its rows and the columns to group by."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raysim.job.checks.resolve import MAX_CLIENTS, MAX_SEGMENTS
from raysim.logs.reading.numbering import Numbering, check_spelt_alike, likeness
from raysim.logs.reading.pieces import ROSTER, Headers, Piece, Source, blanked, pieces_of
from raysim.tabular.grid import TOTALS, Column, as_text, flags, is_empty
from raysim.tabular.numbers import decimal_of, parse
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import InputError, some_of

_ONE_SEGMENT, _NO_SEGMENT = "all", "unknown"
_MOST_ROWS = 10**9
_CLIENT, _ROWS, _SEGMENT = " client", " rows", " segment"  # No header begins with a space.


@dataclass(frozen=True)
class Roster:
    """Arrays are [clients]."""

    names: Column
    rows: Ints
    segment: Ints
    segment_names: list[str]
    others: pd.DataFrame
    is_given: bool = True  # or else it has only the clients that were seen, with one row each
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of_seen(cls, names: Column) -> Self:
        check_spelt_alike(names, "clients", "Spell them alike, or give a --roster that has both.")
        rows, others = np.ones(len(names), np.int64), pd.DataFrame(index=range(len(names)))
        return cls(names, rows, rows - 1, [_ONE_SEGMENT], others, is_given=False)

    def check_has(self, clients: Numbering) -> None:
        """`clients` began with this roster's names."""
        strangers = clients.names[len(self) :].to_pylist()
        if not strangers:
            return
        first, *others = strangers
        twin = next((n for n in self.names.to_pylist() if likeness(n) == likeness(first)), None)
        more = f" Nor are {len(others):,} more: {some_of(others)}." if others else ""
        fix = (
            f"The roster has {twin!r}: spell them alike."
            if twin
            else "Add it there, with its rows."
        )
        if not twin and others:
            fix = (
                f"Add them there, with their rows. The roster's names are like "
                f"{self.names[0].as_py()!r}: if the wrong column was read, give --column "
                "client=ITS_NAME."
            )
        raise InputError(f"{clients.first_new}: client {first!r} is not on the roster.{more} {fix}")


def read_roster(sources: Sequence[Source], headers: Headers) -> Roster:
    clients, frames, separator = Numbering(), [], ""
    for piece in pieces_of(sources, ROSTER, headers):
        frames.append(_frame(piece, clients))
        separator = piece.grid.separator
        if len(clients.names) > MAX_CLIENTS:
            raise InputError(f"{piece.grid.origin}: is past the limit of {MAX_CLIENTS:,} clients.")
    table = _without_repeats(pd.concat(frames, ignore_index=True), clients.names)
    rows, notes = _filled(table.pop(_ROWS).to_numpy())
    segment, segment_names = _segments(table.pop(_SEGMENT).fillna(""), notes)
    others = {str(name): _typed(cells, separator) for name, cells in table.items()}
    others_table = pd.DataFrame(others, index=range(len(rows)))
    return Roster(clients.names, rows, segment, segment_names, others_table, notes=notes)


def _frame(piece: Piece, clients: Numbering) -> pd.DataFrame:
    is_total = flags(pc.is_in(pc.utf8_lower(piece.names("client")), pa.array(TOTALS)))
    piece.refuse("client", is_total, "which looks like a total of the other rows. Remove the row.")
    is_fence = flags(pc.starts_with(piece.names("client"), "```"))
    piece.refuse("client", is_fence, "which is the end of a Markdown block. Remove the row.")
    rows = piece.numbers("rows")
    is_bad = (rows < 0) | (rows > _MOST_ROWS) | (rows % 1 > 0)
    piece.refuse("rows", is_bad, f"which is not a whole number from 0 to {_MOST_ROWS:,}.")
    segment = as_text(piece.columns["segment"]).to_pandas() if "segment" in piece.columns else ""
    others = {name: as_text(column).to_pandas() for name, column in piece.others.items()}
    own = {_CLIENT: clients.of(piece, "client"), _ROWS: rows, _SEGMENT: segment}
    return pd.DataFrame(own | others)


def _without_repeats(table: pd.DataFrame, names: Column) -> pd.DataFrame:
    if len(table) > len(names):
        table = table.drop_duplicates()
    if len(table) > len(names):
        name = names[int(table[_CLIENT][table[_CLIENT].duplicated()].iloc[0])].as_py()
        raise InputError(f"The roster has two different rows for client {name!r}. Keep one.")
    return table.drop(columns=_CLIENT).reset_index(drop=True)


def _filled(rows: Floats) -> tuple[Ints, list[str]]:
    is_blank, notes = np.isnan(rows), []
    if is_blank.any():
        usual = 1 if is_blank.all() else round(float(np.nanmedian(rows)))
        rows = np.where(is_blank, usual, rows)
        notes.append(
            "The roster gives no client's rows, so all count alike."
            if is_blank.all()
            else f"The roster gives no rows for {is_blank.sum():,} of its clients. Each is taken "
            f"to hold the median of the others, {usual:,}."
        )
    if not rows.any():
        raise InputError(
            "The roster's clients hold no rows at all, so fair shares cannot be computed."
        )
    return rows.astype(np.int64), notes


def _segments(cells: pd.Series, notes: list[str]) -> tuple[Ints, list[str]]:
    is_blank = cells == ""
    if is_blank.any() and not is_blank.all():
        notes.append(
            f"The roster gives no segment for {is_blank.sum():,} of its clients. They are in the "
            f"segment {_NO_SEGMENT}."
        )
    segment, names = cells.mask(
        is_blank, _ONE_SEGMENT if is_blank.all() else _NO_SEGMENT
    ).factorize()
    if len(names) > MAX_SEGMENTS:
        raise InputError(
            f"The roster has {len(names):,} segments, which is past the limit, {MAX_SEGMENTS:,}. "
            "Give --column segment=none, or name a coarser column there."
        )
    check_spelt_alike(pa.array(names, pa.large_string()), "roster's segments")
    return segment.astype(np.int64), [*map(str, names)]


def _typed(cells: pd.Series, separator: str) -> pd.Series:
    """As numbers, unless that would lose something, as it would of 007 or of 14.1 and 14.10."""
    codes, distinct = cells.fillna("").factorize()
    text = pa.array(distinct, pa.large_string())
    is_blank = is_empty(blanked(text))
    values = parse(text, decimal_of([text], separator))[0]
    known = values[~is_blank]
    is_coded = flags(pc.match_substring_regex(text, r"^0\d")).any()
    if len(known) and np.isfinite(known).all() and len({*known}) == len(known) and not is_coded:
        is_whole = not (is_blank.any() or (known % 1).any()) and abs(known).max() < 2**53
        return pd.Series(values[codes], dtype=np.int64 if is_whole else float)
    return cells.mask(cells == "")
