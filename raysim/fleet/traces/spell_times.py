"""The `start` and `end` columns of an `intervals` trace, as seconds from time 0."""

import re
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from raysim.tabular.known_columns import Cells
from raysim.tabular.times import UNIX, are_serial_dates, as_iso, in_seconds
from raysim.util.arrays import Floats
from raysim.util.errors import each_or_all_errors

_DAY = 86_400
_SIDES = ("start", "end")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?(\s*[ap]\.?m\.?)?", re.IGNORECASE)
_RUN_TOGETHER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){0,2}")
_END_OF_DAY = re.compile(r"24:00(:00)?")


def spell_times(cells: Cells, period: float | None) -> Floats:
    """[2, rows] The first start shows how all the times are written."""
    if cells.is_number("start", 0):
        return _from_numbers(cells)
    if _TIME_OF_DAY.fullmatch(cells.columns["start"][0]):
        return _from_times_of_day(cells, period)
    sides = each_or_all_errors(lambda side: _moments(cells, side, cells.columns[side]), _SIDES)
    return _from_midnight(sides, cells)


def _from_numbers(cells: Cells) -> Floats:
    times = np.array(cells.numbers(*_SIDES))
    if are_serial_dates(times):
        raise cells.problem(
            0, "the times look like a spreadsheet's day numbers. Format them as dates."
        )
    is_unix = times >= UNIX
    if not is_unix.any():
        return times
    if all(_RUN_TOGETHER.fullmatch(cell) for side in _SIDES for cell in cells.columns[side]):
        raise cells.problem(0, "the times look like dates. Write them as 2024-01-31 22:00:00.")
    if not is_unix.all():
        row = int(np.argmax((is_unix != is_unix[0, 0]).any(axis=0)))
        raise cells.problem(row, "mixes Unix times with seconds from 0. Write all in one way.")
    times = in_seconds(times)
    since_midnight: Floats = np.round(times - times.min() // _DAY * _DAY, 6)
    return since_midnight


def _from_times_of_day(cells: Cells, period: float | None) -> Floats:
    """A spell that ends before it starts runs over midnight."""
    if period != _DAY:
        first = cells.columns["start"][0]
        raise cells.problem(0, f'start is {first}, a time of day. Set trace.period = "1d".')

    def seconds(side: str) -> list[float]:
        dated = [
            "2000-01-02" if _END_OF_DAY.fullmatch(cell) else f"2000-01-01 {cell}"
            for cell in cells.columns[side]
        ]
        for row, cell in enumerate(cells.columns[side]):
            if not _TIME_OF_DAY.fullmatch(cell):
                raise _unreadable(cells, side, row)
        return [(at - datetime(2000, 1, 1)).total_seconds() for at in _moments(cells, side, dated)]

    starts, ends = np.array(each_or_all_errors(seconds, _SIDES))
    if (starts == ends).any():
        row = int(np.argmax(starts == ends))
        raise cells.problem(row, "may mean no time or all day. For all day, write 0:00 and 24:00.")
    starts %= _DAY
    return np.array([starts, np.where(ends < starts, ends + _DAY, ends)])


def _from_midnight(sides: list[list[datetime]], cells: Cells) -> Floats:
    """Time 0 is the midnight before the earliest start, at the first row's UTC offset."""
    zone = sides[0][0].tzinfo
    for side in sides:
        for row, moment in enumerate(side):
            if (moment.tzinfo is None) != (zone is None):
                raise cells.problem(row, "give every time a UTC offset, or none of them.")
    earliest = min(sides[0]).astimezone(zone) if zone else min(sides[0])
    midnight = earliest.replace(hour=0, minute=0, second=0, microsecond=0)
    return np.array([[(each - midnight).total_seconds() for each in side] for side in sides])


def _moments(cells: Cells, side: str, written: list[str]) -> list[datetime]:
    texts, shifts = as_iso(pa.array(written, pa.large_string()))
    moments = []
    for row, (text, shift) in enumerate(zip(texts.to_pylist(), shifts.tolist(), strict=True)):
        try:
            moments.append(datetime.fromisoformat(text) + timedelta(seconds=shift))
        except ValueError:
            raise _unreadable(cells, side, row) from None
        if moments[-1].year < 1900 or cells.is_number(side, row):
            raise _unreadable(cells, side, row)
    return moments


def _unreadable(cells: Cells, side: str, row: int) -> Exception:
    return cells.problem(
        row,
        f"{side} is {cells.columns[side][row]!r}. Write every time in one of these ways: seconds, "
        "Unix time, 2024-01-31 22:00:00 or 22:00.",
    )
