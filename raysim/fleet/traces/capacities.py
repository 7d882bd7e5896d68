"""Capacity tables: how fast each device is, in FedScale's units (Lai et al. 2022)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raysim.fleet.traces.records import is_pickle, number, read_records, read_start
from raysim.job.schema.segment import CapacityFile
from raysim.tabular.known_columns import Known, read_table
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import InputError
from raysim.util.stores import local_copy

# A table gives the time for inference, and a training step is taken to cost three times that.
_TRAINING_COST = 3
_SPEEDS = {"computation": "computation([ _]ms.*)?", "communication": "communication([ _]kbps)?"}
_COLUMNS = Known("capacity", _SPEEDS, {"client": "client"}, may_be_blank="client")


@dataclass(frozen=True)
class Capacities:
    """Each device's compute speed and bandwidth. Arrays are [devices]."""

    seconds_per_row: Floats
    bandwidth: Floats  # Mbit/s

    def of(self, devices: Ints) -> "Capacities":
        return Capacities(self.seconds_per_row[devices], self.bandwidth[devices])


@dataclass(frozen=True)
class CapacityTable:
    capacities: Capacities
    names: list[str]  # empty if the file names no device
    notes: list[str]


def read(file: CapacityFile) -> CapacityTable:
    """Milliseconds of inference per row and kbit/s, from a table or a dictionary of devices."""
    path = Path(local_copy(file.path))
    if is_pickle(path) or read_start(path).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] == b"{":
        if file.columns:
            raise InputError(f"capacity.columns: {path} is not a table. Remove it.")
        records = read_records(path)
        places = [f"{path}, device {name}" for name in records]
        columns = [
            [
                number(at, key, each.get(key))
                for at, each in zip(places, records.values(), strict=True)
            ]
            for key in _SPEEDS
        ]
        # FedScale numbers its own devices, and those numbers name no client.
        names, notes = [] if all(name.isdigit() for name in records) else list(records), []
    else:
        cells = read_table(path, _COLUMNS.renamed(dict(file.columns or {})))
        places = [f"{path}, row {row}" for row in cells.rows]
        columns = cells.numbers(*_SPEEDS)
        names = cells.columns.get("client", [])
        notes = cells.ignored("capacity")
    milliseconds, kilobits = np.array(columns)
    bad = (milliseconds < 0) | (kilobits <= 0)
    if bad.any():
        index = np.argmax(bad)
        raise InputError(f"{places[index]}: computation must be from 0, and communication above 0.")
    speeds = Capacities(_TRAINING_COST * milliseconds / 1000, kilobits / 1000)
    return CapacityTable(speeds, names, notes)
