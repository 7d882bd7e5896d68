"""FedScale's traces (Lai et al. 2022): when each device is up."""

from pathlib import Path
from typing import Any

import numpy as np

from raysim.fleet.ticks import ticks
from raysim.fleet.traces.intervals import DEFAULT_GATE
from raysim.fleet.traces.records import number, read_records
from raysim.fleet.traces.trace import Edges, Spell, Trace
from raysim.util.errors import InputError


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
