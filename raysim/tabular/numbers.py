"""Numbers as people write them, with either decimal mark."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.tabular.grid import Column, flags, is_text
from raysim.util.arrays import Bools, Floats

NUMBER = r"[-+]?(\d+[.]?\d*|[.]\d+|\d*,\d+)([eE][-+]?\d+)?"
_LEAD = r"[-+]?[1-9]\d{0,2}"


@dataclass(frozen=True)
class Decimal:
    mark: str  # "" where nothing shows it
    is_stated: bool = False


def _match(column: Column, pattern: str) -> Bools:
    return flags(pc.match_substring_regex(column, f"^(?:{pattern})$"))


def _has(column: Column, mark: str) -> bool:
    """Whether any cell has this mark. A slice may see its neighbours' bytes, which is safe."""
    cells = column.buffers()[2]
    return cells is not None and mark.encode() in cells.to_pybytes()


def decimal_of(columns: Iterable[Column], separator: str) -> Decimal:
    """The mark that some cell shows to be decimal, as 0,5 does and 1,234 does not."""
    texts = [column for column in columns if is_text(column)]

    def is_shown(mark: str, other: str) -> bool:
        number = rf"([-+−]?\d*|{_LEAD}([{other}]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        return any(
            (_match(column, number) & ~_match(column, rf"{_LEAD}[{mark}]\d{{3}}")).any()
            for column in texts
            if _has(column, mark)
        )

    if is_shown(",", "."):
        return Decimal(",")
    # Semicolons are what spreadsheets write where a point groups thousands.
    return Decimal("." if separator != ";" or is_shown(".", ",") else "")


def parse(column: Column, decimal: Decimal) -> tuple[Floats, Bools]:
    """The values, with NaN for what is not a number, and which of those may be in thousands."""
    unclear = np.zeros(len(column), bool)
    if not is_text(column):
        return _floats(column), unclear
    if _has(column, "−"):
        column = pc.replace_substring(column, "−", "-")
    for other in (mark for mark in ",." if mark != decimal.mark and _has(column, mark)):
        grouped = _match(column, rf"{_LEAD}([{other}]\d{{3}})+([{decimal.mark or 'x'}]\d+)?")
        if not decimal.is_stated:
            unclear |= _match(column, rf"{_LEAD}[{other}]\d{{3}}")
        column = pc.if_else(grouped, pc.replace_substring(column, other, ""), column)
    if _has(column, ","):
        column = pc.replace_substring(column, ",", ".")
    try:
        column[:100].cast(pa.float64())  # Failing on a whole column of words is slow.
        values = _floats(column)
    except pa.ArrowInvalid:
        spaces = "[ '\u00a0\u202f\u2019]"
        spaced = _match(column, rf"{_LEAD}({spaces}\d{{3}})+([.]\d+)?")
        if spaced.any():
            column = pc.if_else(spaced, pc.replace_substring_regex(column, spaces, ""), column)
        values = _floats(pc.if_else(_match(column, NUMBER), column, None))
    values[unclear] = np.nan
    return values, unclear


def _floats(column: Column) -> Floats:
    return np.array(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
