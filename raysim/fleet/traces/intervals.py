"""The `intervals` format: a table of `client`, `start`, `end` and optionally `gate`."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from raysim.fleet.ticks import NEVER, ticks
from raysim.fleet.traces.records import is_dictionary
from raysim.fleet.traces.spell_times import spell_times
from raysim.fleet.traces.trace import Edges, Spell, Trace
from raysim.job.schema.segment import TraceFile
from raysim.job.schema.values import MAX_SECONDS
from raysim.tabular.known_columns import Cells, Known, read_table
from raysim.util.arrays import Floats
from raysim.util.errors import InputError, refuse_all, some_of
from raysim.util.stores import local_copy

DEFAULT_GATE = "available"
_USUAL_GATES = {"charging", "idle", "unmetered", "wifi", "wi-fi"}
_COLUMNS = Known(
    "trace", {name: name for name in ("client", "start", "end")}, {"gate": "gate"}, "client"
)


def read(file: TraceFile) -> Trace:
    known = _COLUMNS.renamed(dict(file.columns or {}))
    path = Path(local_copy(file.path))
    if is_dictionary(path):
        raise InputError(f'{file.path}: is not a table. Set trace.format to "flash" or "fedscale".')
    cells = read_table(path, known, bool(file.no_client))
    period = file.period
    notes = _notes(cells)
    times = spell_times(cells, period)
    _check_times(cells, times, period)
    starts, ends = times.tolist()
    names = cells.names("client")
    gates = cells.names("gate") if "gate" in cells.columns else [DEFAULT_GATE] * len(names)
    length = ticks(period) if period else NEVER
    spells: dict[str, dict[str, list[Spell]]] = defaultdict(lambda: defaultdict(list))
    for name, gate, start, end in zip(names, gates, starts, ends, strict=True):
        spells[gate][name] += _folded(ticks(start), ticks(end), length)
    devices = sorted(set(names))
    edges = {gate: Edges.of(each[name] for name in devices) for gate, each in spells.items()}
    begins, periods = np.zeros(len(devices), np.int64), np.full(len(devices), length)
    return Trace(devices, edges, begins, periods, notes)


def _check_times(cells: Cells, times: Floats, period: float | None) -> None:
    """Refuse the first row with each kind of fault."""
    starts, ends = times
    faults = {
        "end {end} is before start {start}.": ends < starts,
        "times must lie within ten years from 0.": (starts < 0) | (ends > MAX_SECONDS),
        "starts after the trace's period of {period:g} s. Make trace.period as long as the "
        "recording, or remove it.": starts >= (period or np.inf),
    }
    firsts = {int(np.argmax(rows)): cause for cause, rows in reversed(faults.items()) if rows.any()}
    start, end = cells.columns["start"], cells.columns["end"]
    refuse_all(
        cells.problem(at, cause.format(start=start[at], end=end[at], period=period))
        for at, cause in sorted(firsts.items())
    )


def _folded(start: int, end: int, period: int) -> list[Spell]:
    """The spells within one period. One that runs past its end goes on from 0."""
    return [(start, end)] if end <= period else [(start, period), (0, min(end - period, period))]


def _notes(cells: Cells) -> tuple[str, ...]:
    """A column that may name the gates is refused, if ignoring it would merge any."""
    for header in [] if "gate" in cells.columns else cells.others:
        gates = sorted(set(cells.other(header)) - {""})
        usual = _USUAL_GATES.intersection(map(str.lower, gates))
        if len(gates if header in cells.near("gate") else usual) > 1:
            raise InputError(
                f"{cells.path}: the column {header} seems to name gates ({some_of(gates)}), which "
                f'would merge into one. Set trace.columns.gate = "{header}", or remove the column.'
            )
    notes = cells.ignored("trace", "gate")
    if cells.dropped:
        written = cells.dropped + len(cells.rows)
        notes.append(f"{cells.path}: dropped {cells.dropped:,} of {written:,} rows with no client.")
    return tuple(notes)
