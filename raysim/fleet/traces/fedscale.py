"""FedScale's files (Lai et al. 2022): when devices are up, and how fast they are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raysim.fleet.ticks import ticks
from raysim.fleet.traces.intervals import DEFAULT_GATE
from raysim.fleet.traces.records import is_pickle, number, read_records, read_start
from raysim.fleet.traces.trace import Edges, Spell, Trace
from raysim.tabular.known_columns import read_table
from raysim.util.arrays import Floats
from raysim.util.errors import InputError

# A table gives the time for inference, and a training step is taken to cost three times that.
_TRAINING_COST = 3
_COLUMNS = {"computation": "computation([ _]ms.*)?", "communication": "communication([ _]kbps)?"}


@dataclass(frozen=True)
class Capacities:
    """Each device's compute speed and bandwidth. Arrays are [devices]."""

    seconds_per_row: Floats
    bandwidth: Floats  # Mbit/s


def read(path: Path) -> Trace:
    records = read_records(path)
    devices = [_device(f"{path}, device {name}", record) for name, record in records.items()]
    spells, periods = zip(*devices, strict=True)
    begins = np.zeros(len(records), np.int64)
    return Trace(list(records), {DEFAULT_GATE: Edges.of(spells)}, begins, np.array(periods))


def _device(where: str, record: dict[str, Any]) -> tuple[list[Spell], int]:
    period = ticks(number(where, "finish_time", record.get("finish_time")))
    ups, downs = record.get("active"), record.get("inactive")
    if not (isinstance(ups, list | tuple) and isinstance(downs, list | tuple)):
        raise InputError(f"{where}: needs the lists active and inactive.")
    if len(ups) != len(downs):
        raise InputError(f"{where}: has {len(ups)} active times and {len(downs)} inactive ones.")
    if period == 0:
        raise InputError(f"{where}: finish_time must be above 0.")
    spells = []
    for row, (up, down) in enumerate(zip(ups, downs, strict=True), 1):
        here = f"{where}, row {row}"
        start, end = ticks(number(here, "active", up)), ticks(number(here, "inactive", down))
        if end < start:
            raise InputError(f"{here}: inactive {down} is before active {up}.")
        if start > period:
            raise InputError(f"{here}: active {up} is after finish_time.")
        spells.append((start, min(end, period)))
    return spells, period


def read_capacities(path: Path) -> Capacities:
    """Milliseconds of inference per row and kbit/s, from a table or a dictionary of devices."""
    if is_pickle(path) or read_start(path).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] == b"{":
        records = read_records(path)
        places = [f"{path}, device {name}" for name in records]
        columns = [
            [
                number(at, key, each.get(key))
                for at, each in zip(places, records.values(), strict=True)
            ]
            for key in _COLUMNS
        ]
    else:
        cells = read_table(path, _COLUMNS)
        places = [f"{path}, row {row}" for row in cells.rows]
        columns = cells.numbers(*_COLUMNS)
    milliseconds, kilobits = np.array(columns)
    bad = (milliseconds < 0) | (kilobits <= 0)
    if bad.any():
        index = np.argmax(bad)
        raise InputError(f"{places[index]}: computation must be from 0, and communication above 0.")
    return Capacities(_TRAINING_COST * milliseconds / 1000, kilobits / 1000)
