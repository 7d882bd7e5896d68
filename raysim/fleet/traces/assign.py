"""Read a job's traces and capacity tables, and give each client one of their devices."""

import functools
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np

from raysim.fleet.ticks import SECOND
from raysim.fleet.traces import capacities, fedscale, flash, intervals
from raysim.fleet.traces.capacities import Capacities
from raysim.fleet.traces.trace import Replay, Trace
from raysim.job.schema.job import Job
from raysim.job.schema.segment import TraceFile, client_names
from raysim.util.arrays import Ints
from raysim.util.draws import Draws
from raysim.util.errors import InputError, some_of, suggest
from raysim.util.stores import local_copy

Kind = Literal["trace", "capacity"]
_NAMES_COMPARED = 10_000  # on each side, in looking for another spelling
_NO_ROWS = (
    " A device that was never available has no row in such a file. If there were any, set "
    "trace.unlisted or trace.devices."
)


@dataclass(frozen=True)
class Recorded:
    """What the files say about each segment's clients."""

    gates: dict[str, dict[str, Replay]] = field(default_factory=dict)
    capacities: dict[str, Capacities] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_recorded(job: Job, named: list[str] | None = None) -> Recorded:
    """Read every segment's files. `named` is the clients' names, where the data gives them."""
    recorded, dealer, notes = Recorded(), _Dealer(job, named), list[str]()
    trace_in, table_in = functools.cache(_read_trace), functools.cache(capacities.read)
    for name, segment in job.segments.items():
        replayed = None
        if file := segment.trace:
            trace = trace_in(file)
            devices = dealer.trace_devices(name, file, trace)
            notes += trace.notes
            if absent := int((devices == len(trace.names)).sum()):
                trace = trace.with_absent_device()
                notes.append(
                    f"{absent:,} of the {segment.clients:,} clients of {name} have no rows in "
                    f"{file.path}, so they are never eligible."
                )
            ahead = round(segment.time_zone * 3600 * SECOND)
            recorded.gates[name] = {
                gate: Replay(trace, edges, devices, ahead) for gate, edges in trace.gates.items()
            }
            replayed = trace.names, devices
        if segment.capacity:
            table = table_in(segment.capacity)
            recorded.capacities[name] = table.capacities.of(
                dealer.capacity_devices(name, segment.capacity.path, table, replayed)
            )
    _check_gates(job, recorded)
    recorded.notes.extend(dict.fromkeys([*notes, *dealer.notes]))
    return recorded


def _read_trace(file: TraceFile) -> Trace:
    if file.format == "intervals":
        return intervals.read(file)
    read = flash.read if file.format == "flash" else fedscale.read
    return read(Path(local_copy(file.path)))


class _Dealer:
    """Gives each client a device: its own if the file names it, and else one by a shuffle."""

    def __init__(self, job: Job, named: list[str] | None) -> None:
        self._job, self._named = job, named
        self._dealt: Counter[tuple[str, str]] = Counter()
        self.notes: list[str] = []

    def trace_devices(self, segment: str, file: TraceFile, trace: Trace) -> Ints:
        """[clients] `len(trace.names)` stands for a device that is never there."""
        names = trace.names
        if (file.devices or len(names)) < len(names):
            raise InputError(
                f"segments.{segment}.trace.devices: is {file.devices:,}, and {file.path} has "
                f"{len(names):,} devices. Give the total number of devices, including those in the "
                "file."
            )
        try:
            own = self._by_name("trace", segment, file.path, names, bool(file.unlisted))
        except InputError as error:  # The notes may say why a device is missing.
            raise InputError(" ".join([str(error), *trace.notes])) from None
        if own is not None:
            return own
        users = self._users("trace", file.path)
        clients = sum(self._job.segments[each].clients for each in users)
        size = max(len(names), clients) if file.unlisted else file.devices or len(names)
        if clients > size:
            has_none = file.format == "intervals" and not file.devices
            self.notes.append(
                f"{clients:,} clients share the {size:,} devices of {file.path}, so devices are "
                f"reused.{_NO_ROWS if has_none else ''}"
            )
        elif file.unlisted and clients <= len(names):
            self.notes.append(
                f"trace.unlisted makes no client absent, as {file.path} names none of the "
                f"{clients:,} clients and has a device for each. To give the fleet its share of "
                "absent devices, set trace.devices to the number that were recorded."
            )
        return np.minimum(self._deal("trace", segment, file.path, size), len(names))

    def capacity_devices(
        self,
        segment: str,
        path: str,
        table: capacities.CapacityTable,
        replayed: tuple[list[str], Ints] | None,
    ) -> Ints:
        """[clients] `replayed` is the names in the segment's trace, and each client's device."""
        clients = (name for each in self._users("capacity", path) for name in self._names[each])
        table = table.named_by_any(chain(clients, replayed[0] if replayed else []))
        self.notes += table.notes
        own = self._by_name("capacity", segment, path, table.names, False)
        if own is not None:
            return own
        devices = self._deal("capacity", segment, path, len(table.capacities.bandwidth))
        if replayed and set(table.names) & set(replayed[0]) - {""}:
            # A device that is in both files keeps its own speed.
            places = _places(path, table.names)
            same = np.array([places.get(name, -1) for name in replayed[0]])[replayed[1]]
            return np.where(same < 0, devices, same)
        return devices

    def _by_name(
        self, kind: Kind, segment: str, path: str, devices: list[str], may_lack: bool
    ) -> Ints | None:
        """Each client's own device, if the file names any of the clients that use it."""
        listed = set(devices)
        if not listed:
            return None
        clients = [*chain(*(self._names[each] for each in self._users(kind, path)))]
        if listed.isdisjoint(clients):
            self.notes += _spelt_otherwise(path, devices, clients)
            return None
        if may_lack and (strays := sorted(listed.difference(clients))):
            self.notes.append(
                f"{path} also names {some_of(strays)}, which the job does not have. If that is a "
                "misspelling, a client is wrongly taken to be absent."
            )
        places = _places(path, devices)
        missing = [name for name in self._names[segment] if name not in places]
        if missing and not may_lack:
            way = ', or set trace.unlisted = "absent" if the others are never there'
            raise InputError(
                f"{path}: names some of the job's clients, but not {some_of(missing)}. "
                f"Name all that use it{way if kind == 'trace' else ', or none'}."
            )
        return np.array([places.get(name, len(devices)) for name in self._names[segment]])

    def _deal(self, kind: Kind, segment: str, path: str, devices: int) -> Ints:
        """From one shuffle for each file, so that every device is used before any is reused."""
        order = Draws(self._job.seed, kind).generator().permutation(devices)
        first, clients = self._dealt[kind, path], self._job.segments[segment].clients
        self._dealt[kind, path] += clients
        return order[(first + np.arange(clients)) % devices]

    def _users(self, kind: Kind, path: str) -> list[str]:
        files = {name: getattr(each, kind) for name, each in self._job.segments.items()}
        return [name for name, file in files.items() if file and file.path == path]

    @functools.cached_property
    def _names(self) -> dict[str, list[str]]:
        segments = self._job.segments
        everyone = iter(self._named or client_names(segments))
        return {name: [*islice(everyone, each.clients)] for name, each in segments.items()}


def _spelt_otherwise(path: str, devices: list[str], clients: list[str]) -> list[str]:
    """A note if the file seems to mean the clients, as `A-0`, `a_0` and `a-00` do `a-0`."""

    def bare(name: str) -> str:
        return re.sub(r"[\W_]+|(?<!\d)0+(?=\d)", "", name.casefold())

    meant = {bare(name): name for name in clients[:_NAMES_COMPARED]}
    pairs = ((name, meant[bare(name)]) for name in devices[:_NAMES_COMPARED] if bare(name) in meant)
    return [
        f"{path} has {written} where the job has {own}, so its devices are assigned by a shuffle. "
        "Spell the names alike to match them."
        for written, own in islice(pairs, 1)
    ]


def _places(path: str, names: list[str]) -> dict[str, int]:
    places = {name: place for place, name in enumerate(names) if name}
    if len(places) < len(names) - names.count(""):
        ((name, _),) = Counter(filter(None, names)).most_common(1)
        raise InputError(f"{path}: has more than one row for {name}. Keep one.")
    return places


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
