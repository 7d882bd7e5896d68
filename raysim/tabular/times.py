"""Columns of times: dates with the year first, Unix times, or seconds from any start."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.tabular.grid import Column, flags, is_empty, is_text
from raysim.tabular.numbers import NUMBER, decimal_of, parse
from raysim.util.arrays import Bools, Floats, Ints

Kind = Literal["seconds", "local", "absolute"]  # from any start; with no UTC offset; or with one
Problem = Callable[[int, str], Exception]  # from a cell's index and what is wrong with it

UNIX = 631_152_000  # 1990. No log counts so many seconds from its own start.
_LATEST = 4_102_444_800  # 2100
_OFFSET = r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$"
_TIDY = {
    r"^(\d{4})[/.](\d\d?)[/.](\d\d?)": r"\1-\2-\3",
    r"^(\d{4})-(\d)-": r"\1-0\2-",
    r"^(\d{4}-\d\d)-(\d)\b": r"\1-0\2",
    r"(?i)^(.{10})(?:,?\s+|t)": r"\1 ",
    r"^(.{11})(\d:)": r"\10\2",
    r"(:\d\d),(\d)": r"\1.\2",
    r"(?i)\s*(?:UTC|GMT|Z)$": "Z",
    r"(?i)\s*(?:UTC|GMT)?\s*([-+]\d\d:?\d\d)$": r"\1",
}
_HALF_DAY = r"(?i)\s*([ap])\.?m\.?"
_HOW = "Write times as 2024-01-31 22:00:00, with or without a UTC offset, or as Unix time."


@dataclass(frozen=True)
class Times:
    seconds: Floats  # NaN for a blank. Those of a date count from 1970, to the microsecond.
    kinds: dict[Kind, int]  # each kind that occurs, with the index of its first cell


def parse_times(column: Column, separator: str, zone: str | None, problem: Problem) -> Times:
    """`zone` is that of the dates which have no UTC offset. With none, they are read as UTC."""
    seconds, is_left = np.full(len(column), np.nan), ~is_empty(column)
    kinds: dict[Kind, int] = {}

    def take(kind: Kind, which: Bools, values: Floats) -> None:
        if which.any():
            seconds[which] = values
            kinds[kind] = min(int(np.argmax(which)), kinds.get(kind, len(which)))
            is_left[which] = False

    def take_dates(which: Bools, dates: Column) -> None:
        if dates.type.tz is None and zone:
            dates = pc.assume_timezone(dates, zone, ambiguous="earliest", nonexistent="latest")
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[dates.type.unit]
        take(
            "absolute" if dates.type.tz else "local",
            which,
            dates.cast(pa.int64()).to_numpy() / per_second,
        )

    if pa.types.is_timestamp(column.type):
        take_dates(is_left.copy(), column.drop_null())
    elif is_text(column) and (dates := _cast(column.filter(is_left))) is not None:
        take_dates(is_left.copy(), dates)
    else:
        is_number = is_left & (not is_text(column) or _looks_like_number(column))
        numbers = column.filter(is_number)
        values = in_seconds(parse(numbers, decimal_of([numbers], separator))[0])
        if are_serial_dates(values):
            raise problem(
                int(np.argmax(is_number)),
                "which looks like a spreadsheet's day number. Format the column as dates.",
            )
        seconds[is_number] = values
        take("absolute", seconds >= UNIX, values[values >= UNIX])
        take("seconds", seconds < UNIX, values[values < UNIX])
        if is_text(column) and is_left.any():
            text, shift = as_iso(column)
            has_offset = flags(pc.match_substring_regex(text, _OFFSET))
            for which in (is_left & has_offset, is_left & ~has_offset):
                if which.any():
                    if (dates := _cast(some := text.filter(which))) is None:
                        index = np.flatnonzero(which)[_first_bad(some)]
                        raise problem(
                            int(index), f"which is not a time with the year first. {_HOW}"
                        )
                    take_dates(which, pc.add(dates, pa.array(shift[which], pa.duration("s"))))
    is_bad = is_left | (seconds < 0) | (seconds > _LATEST)
    if is_bad.any():
        raise problem(int(np.argmax(is_bad)), f"which is not a time that can be read. {_HOW}")
    return Times(np.rint(seconds * 1e6) / 1e6, kinds)


def are_serial_dates(times: Floats) -> bool:
    """Whether these look like spreadsheet dates: 2009 to 2036, within a year, with times."""
    if not len(times):
        return False
    low, high = times.min(), times.max()
    return bool(40_000 < low <= high < min(50_000, low + 366) and (times % 1).any())


def _looks_like_number(column: Column) -> Bools:
    return flags(pc.match_substring_regex(column, f"^(?:{NUMBER}|[\\d.,]+)$"))


def in_seconds(numbers: Floats) -> Floats:
    """A Unix time shows by its size whether it is in seconds, or in thousandths and so on."""
    units: Floats = np.select([numbers > 1e17, numbers > 1e14, numbers > 1e11], [1e9, 1e6, 1e3], 1)
    return numbers / units


def _cast(text: Column) -> Column | None:
    """If all are ISO dates with an offset, or all without."""
    for zone in (None, "UTC"):
        try:
            text[:1].cast(pa.timestamp("ns", zone))  # Failing on a whole column is slow.
            return text.cast(pa.timestamp("ns", zone))
        except pa.ArrowInvalid:
            continue
    return None


def _first_bad(text: Column) -> int:
    low, high = 0, len(text) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if _cast(text[low : middle + 1]) is None else (middle + 1, high)
    return low


def as_iso(column: Column) -> tuple[Column, Ints]:
    """As ISO dates; and the seconds to add to each for its AM or PM."""
    for pattern, replacement in _TIDY.items():
        column = pc.replace_substring_regex(column, pattern, replacement)

    def has(pattern: str) -> Bools:
        return flags(pc.match_substring_regex(column, pattern))

    is_am, is_pm = (has(rf"(?i)^.{{11}}(0\d|1[0-2]):[\d:.]+\s*{half}\.?m") for half in "ap")
    hours = 12 * is_pm - 12 * ((is_am | is_pm) & has(r"^.{11}12:"))
    plain = pc.replace_substring_regex(column, _HALF_DAY, "")
    return pc.if_else(is_am | is_pm, plain, column), 3600 * hours
