"""The `intervals` format: a table of `client`, `start`, `end` and optionally `gate`."""

import re
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from raysim.fleet.ticks import NEVER, ticks
from raysim.fleet.traces.trace import Edges, Spell, Trace
from raysim.job.schema.values import MAX_SECONDS
from raysim.tabular.known_columns import Cells, read_table
from raysim.tabular.times import are_serial_dates

DEFAULT_GATE = "available"
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_SHORT_HOUR = re.compile(r"(?<=[ T])(\d:)")


def read(path: Path, period: float | None) -> Trace:
    cells = read_table(path, {name: name for name in ("client", "start", "end")}, ["gate"])
    in_seconds = cells.is_number("start", 0)
    starts, ends = cells.numbers("start", "end") if in_seconds else _from_timestamps(cells)
    if in_seconds and are_serial_dates(np.array(starts + ends)):
        raise cells.problem(
            0, "the times look like a spreadsheet's day numbers. Format them as dates."
        )
    names = cells.names("client")
    gates = cells.names("gate") if "gate" in cells.columns else [DEFAULT_GATE] * len(names)
    length = ticks(period) if period else NEVER
    spells: dict[str, dict[str, list[Spell]]] = defaultdict(lambda: defaultdict(list))
    for index, (name, gate, start, end) in enumerate(zip(names, gates, starts, ends, strict=True)):
        if end < start:
            written = (cells.columns[column][index] for column in ("end", "start"))
            raise cells.problem(index, "end {} is before start {}.".format(*written))
        if start < 0 or end > MAX_SECONDS:
            raise cells.problem(
                index,
                "times must lie within ten years from 0. For dates, write 2024-01-31 22:00:00.",
            )
        if period and start >= period:
            raise cells.problem(index, f"starts after the trace's period of {period:g} s.")
        spells[gate][name] += _folded(ticks(start), ticks(end), length)
    devices = sorted(set(names))
    edges = {gate: Edges.of(each[name] for name in devices) for gate, each in spells.items()}
    return Trace(devices, edges, np.zeros(len(devices), np.int64), np.full(len(devices), length))


def _folded(start: int, end: int, period: int) -> list[Spell]:
    """The spells within one period. One that runs past its end goes on from 0."""
    return [(start, end)] if end <= period else [(start, period), (0, min(end - period, period))]


def _from_timestamps(cells: Cells) -> list[list[float]]:
    """Seconds from the midnight before the earliest start."""
    first = _timestamp(cells, "start", 0, None)
    starts, ends = (
        [_timestamp(cells, column, index, first) for index in range(len(cells.rows))]
        for column in ("start", "end")
    )
    midnight = min(starts).replace(hour=0, minute=0, second=0, microsecond=0)
    return [[(each - midnight) / timedelta(seconds=1) for each in side] for side in (starts, ends)]


def _timestamp(cells: Cells, column: str, index: int, first: datetime | None) -> datetime:
    cell = cells.columns[column][index]
    try:
        if cells.is_number(column, index):
            raise ValueError
        moment = datetime.fromisoformat(_SHORT_HOUR.sub(r"0\1", _YEAR_FIRST.sub(r"\1-\2-\3", cell)))
        if moment.year < 1900:
            raise ValueError
    except ValueError:
        raise cells.problem(
            index,
            f"{column} is {cell!r}. Write every time as plain seconds, or every time as "
            "2024-01-31 22:00:00.",
        ) from None
    if first and (moment.tzinfo is None) != (first.tzinfo is None):
        raise cells.problem(index, "give every time a UTC offset, or none of them.")
    return moment.astimezone(first.tzinfo) if first and first.tzinfo else moment
