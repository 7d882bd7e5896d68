"""The `intervals` format: a table of `client`, `start`, `end` and optionally `gate`."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from raysim.fleet.ticks import NEVER, ticks
from raysim.fleet.traces.spell_times import spell_times
from raysim.fleet.traces.trace import Edges, Spell, Trace
from raysim.job.schema.segment import TraceFile
from raysim.job.schema.values import MAX_SECONDS
from raysim.tabular.known_columns import Cells, Known, read_table
from raysim.util.errors import InputError, some_of
from raysim.util.stores import local_copy

DEFAULT_GATE = "available"
_COLUMNS = Known(
    "trace", {name: name for name in ("client", "start", "end")}, {"gate": "gate"}, "client"
)


def read(file: TraceFile) -> Trace:
    known = _COLUMNS.renamed(dict(file.columns or {}))
    cells = read_table(Path(local_copy(file.path)), known, bool(file.no_client))
    period = file.period
    notes = _notes(cells)
    starts, ends = spell_times(cells, period).tolist()
    names = cells.names("client")
    gates = cells.names("gate") if "gate" in cells.columns else [DEFAULT_GATE] * len(names)
    length = ticks(period) if period else NEVER
    spells: dict[str, dict[str, list[Spell]]] = defaultdict(lambda: defaultdict(list))
    for index, (name, gate, start, end) in enumerate(zip(names, gates, starts, ends, strict=True)):
        if end < start:
            written = (cells.columns[column][index] for column in ("end", "start"))
            raise cells.problem(index, "end {} is before start {}.".format(*written))
        if start < 0 or end > MAX_SECONDS:
            raise cells.problem(index, "times must lie within ten years from 0.")
        if period and start >= period:
            raise cells.problem(index, f"starts after the trace's period of {period:g} s.")
        spells[gate][name] += _folded(ticks(start), ticks(end), length)
    devices = sorted(set(names))
    edges = {gate: Edges.of(each[name] for name in devices) for gate, each in spells.items()}
    begins, periods = np.zeros(len(devices), np.int64), np.full(len(devices), length)
    return Trace(devices, edges, begins, periods, notes)


def _folded(start: int, end: int, period: int) -> list[Spell]:
    """The spells within one period. One that runs past its end goes on from 0."""
    return [(start, end)] if end <= period else [(start, period), (0, min(end - period, period))]


def _notes(cells: Cells) -> tuple[str, ...]:
    """A column that may name the gates is refused, if ignoring it would merge any."""
    if "gate" in cells.near_misses:
        header, values = cells.near_misses["gate"]
        if len(gates := sorted(set(values) - {""})) > 1:
            raise InputError(
                f"{cells.path}: the column {header} seems to name gates ({some_of(gates)}), which "
                f'would merge into one. Set trace.columns.gate = "{header}", or rename the column.'
            )
    notes = cells.ignored("trace")
    if cells.dropped:
        written = cells.dropped + len(cells.rows)
        notes.append(f"{cells.path}: dropped {cells.dropped:,} of {written:,} rows with no client.")
    return tuple(notes)
