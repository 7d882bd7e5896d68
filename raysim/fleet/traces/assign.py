"""Read a job's traces and capacity tables, and give each client one of their devices."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from raysim.fleet.ticks import SECOND
from raysim.fleet.traces import fedscale, flash, intervals
from raysim.fleet.traces.fedscale import Capacities
from raysim.fleet.traces.trace import Replay, Trace
from raysim.job.schema.job import Job
from raysim.job.schema.segment import TraceFile, client_names
from raysim.util.arrays import Ints
from raysim.util.draws import Draws
from raysim.util.errors import InputError, suggest


@dataclass(frozen=True)
class Recorded:
    """What the files say about each segment's clients."""

    gates: dict[str, dict[str, Replay]] = field(default_factory=dict)
    capacities: dict[str, Capacities] = field(default_factory=dict)


def read_recorded(job: Job, named: list[str] | None = None) -> Recorded:
    """Read every segment's files. `named` is the clients' names, where the data gives them."""
    names: dict[str, list[str]] = {}
    if any(segment.trace for segment in job.segments.values()):
        everyone = iter(named or client_names(job.segments))
        names = {name: [*islice(everyone, each.clients)] for name, each in job.segments.items()}
    recorded, dealer = Recorded(), _Dealer(job.seed)
    traces: dict[TraceFile, Trace] = {}
    for name, segment in job.segments.items():
        if file := segment.trace:
            trace = traces[file] = traces.get(file) or _read_trace(file)
            devices = _by_name(job, names, name, trace, file)
            if devices is None:
                devices = dealer.deal("trace", file.path, len(trace.names), segment.clients)
            ahead = round(segment.time_zone * 3600 * SECOND)
            recorded.gates[name] = {
                gate: Replay(trace, edges, devices, ahead) for gate, edges in trace.gates.items()
            }
        if segment.capacity:
            path = segment.capacity.path
            table = fedscale.read_capacities(Path(path))
            devices = dealer.deal("capacity", path, len(table.bandwidth), segment.clients)
            recorded.capacities[name] = Capacities(
                table.seconds_per_row[devices], table.bandwidth[devices]
            )
    _check_gates(job, recorded)
    return recorded


def _read_trace(file: TraceFile) -> Trace:
    if file.format == "intervals":
        return intervals.read(Path(file.path), file.period)
    read = flash.read if file.format == "flash" else fedscale.read
    return read(Path(file.path))


def _by_name(
    job: Job, names: dict[str, list[str]], segment: str, trace: Trace, file: TraceFile
) -> Ints | None:
    """Each client's own device, if the trace names any of the clients that use it."""
    places = {name: place for place, name in enumerate(trace.names)}
    users = (
        name for name, each in job.segments.items() if each.trace and each.trace.path == file.path
    )
    if not any(name in places for user in users for name in names[user]):
        return None
    for missing in names[segment]:
        if missing not in places:
            raise InputError(
                f"{file.path}: names some of the job's clients, but not {missing}. "
                "Name all that use it, or none."
            )
    return np.array([places[name] for name in names[segment]])


class _Dealer:
    """One shuffled deck per file, so that every device is used before any is used twice."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._dealt: Counter[tuple[str, str]] = Counter()

    def deal(self, kind: str, path: str, devices: int, clients: int) -> Ints:
        deck = Draws(self._seed, kind).generator().permutation(devices)
        first = self._dealt[kind, path]
        self._dealt[kind, path] += clients
        return deck[(first + np.arange(clients)) % devices]


def _check_gates(job: Job, recorded: Recorded) -> None:
    """The checks on gates' names that had to wait for the traces."""
    known: set[str] = set()
    for name, segment in job.segments.items():
        replayed = recorded.gates.get(name, {})
        if in_both := replayed.keys() & segment.gates.keys():
            raise InputError(
                f"segments.{name}.gates.{min(in_both)}: its trace has this gate too. Keep one."
            )
        own = sorted({*replayed, *segment.gates})
        for key, gate in segment.named_gates():
            if gate not in own:
                raise InputError(f"segments.{name}.{key}: no gate {gate!r}. {suggest(gate, own)}")
        known.update(own)
    if unknown := set(job.round.require or []) - known:
        gate = min(unknown)
        hint = suggest(gate, sorted(known))
        raise InputError(f"round.require: no segment has a gate {gate!r}. {hint}")
