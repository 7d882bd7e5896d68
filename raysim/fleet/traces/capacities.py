"""Capacity tables: how fast each device is, in FedScale's units (Lai et al. 2022)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from raysim.fleet.traces.records import is_dictionary, number, read_records
from raysim.job.schema.segment import CapacityFile
from raysim.tabular.known_columns import Cells, Known, read_table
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
    cells: Cells | None = None  # unless the file is a dictionary

    def named_by_any(self, known: Iterable[str]) -> "CapacityTable":
        """With no `client` column, one that holds such names takes its place.

        Names that are numbers do not count, as any column could hold those by chance.
        """
        if self.names or not (self.cells and self.cells.others):
            return self
        words = {name for name in known if not name.isdigit()}
        for header in self.cells.others:
            if not words.isdisjoint(names := self.cells.other(header)):
                column = f"the column {header}" if header else "the column with no name"
                note = f"{self.cells.path}: rows are matched to clients by {column}."
                return replace(self, names=names, notes=[note])
        return self


def read(file: CapacityFile) -> CapacityTable:
    """Milliseconds of inference per row and kbit/s, from a table or a dictionary of devices."""
    path = Path(local_copy(file.path))
    if is_dictionary(path):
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
        names = [] if all(name.isdigit() for name in records) else list(records)
        cells, notes = None, []
    else:
        cells = read_table(path, _COLUMNS.renamed(dict(file.columns or {})))
        places = [f"{path}, row {row}" for row in cells.rows]
        columns = cells.numbers(*_SPEEDS)
        names = cells.columns.get("client", [])
        notes = cells.ignored("capacity", "client")
    milliseconds, kilobits = np.array(columns)
    bad = (milliseconds < 0) | (kilobits <= 0)
    if bad.any():
        index = np.argmax(bad)
        raise InputError(f"{places[index]}: computation must be from 0, and communication above 0.")
    speeds = Capacities(_TRAINING_COST * milliseconds / 1000, kilobits / 1000)
    return CapacityTable(speeds, names, notes, cells)
