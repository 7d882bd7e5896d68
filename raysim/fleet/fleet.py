"""The fleet: what is fixed about every client, and its draws in each round."""

from typing import TYPE_CHECKING

import numpy as np

from raysim.fleet.client_values import ClientValues
from raysim.fleet.compute_time import ComputeTime
from raysim.fleet.devices import ModelCost, devices_of
from raysim.fleet.gate_cache import Process
from raysim.fleet.gates import Gates, SegmentGates
from raysim.fleet.on_off import OnOffProcess
from raysim.fleet.relaxed import Relaxed, Waiver
from raysim.fleet.traces.assign import Recorded
from raysim.job.schema.job import Job, Local
from raysim.util.arrays import Array, Bools, Floats, Ints, offsets
from raysim.util.draws import Draws, Key

if TYPE_CHECKING:
    from raysim.data.shards import LabelCounts


class Fleet:
    """All of a job's clients, numbered from 0, segment by segment, in the job's order."""

    def __init__(
        self,
        job: Job,
        rows: Ints,
        cost: ModelCost | None = None,
        recorded: Recorded | None = None,
        labels: "LabelCounts | None" = None,
    ) -> None:
        recorded = self._recorded = recorded or Recorded()
        self.seed, self.labels = job.seed, labels
        segments = job.segments.values()
        self.segment_names = list(job.segments)
        self.segment_sizes = np.array([segment.clients for segment in segments])
        self.segment = np.repeat(np.arange(len(segments)), self.segment_sizes)
        self._edges = np.append(0, np.cumsum(self.segment_sizes))
        self.rows = rows
        self.fair_share: Floats = rows / rows.sum()
        self.segment_shares: Floats = (
            np.add.reduceat(rows, offsets(self.segment_sizes)) / rows.sum()
        )
        self.steps = assigned_steps(job.local, rows)
        self.cost = cost or ModelCost()
        values = ClientValues.of(job, labels)
        self.devices = devices_of(job, rows, self.cost, recorded.capacities, values)
        self._noise = np.array([segment.noise for segment in segments])
        self._jitter = Draws(job.seed, "noise")
        self.availability = _shares(job, "availability", values)
        self.dropout = _shares(job, "dropout", values)
        self.always_available = bool((self.availability == 1).all())
        self._never_drops = not self.dropout.any()
        self.is_able = self.availability > 0
        self._able = np.flatnonzero(self.is_able)
        self._able.flags.writeable = False
        self._presence = Draws(job.seed, "availability")
        self._silence = Draws(job.seed, "dropout")
        self.waivers = {
            index: Waiver(segment.relax, segment.time_zone)
            for index, segment in enumerate(segments)
            if segment.relax
        }
        firsts = offsets(self.segment_sizes).tolist()
        self.gates = Gates(
            [
                SegmentGates(
                    name,
                    first,
                    segment.clients,
                    _required_gates(job, values[index], recorded, self.waivers.get(index)),
                    is_steered=bool(segment.relax and segment.relax.when == "lagging"),
                )
                for index, ((name, segment), first) in enumerate(
                    zip(job.segments.items(), firsts, strict=True)
                )
            ]
        )

    @property
    def size(self) -> int:
        return len(self.rows)

    def under(self, job: Job) -> "Fleet":
        """The same clients and devices, with another job's gates and dropout."""
        return Fleet(job, self.rows, self.cost, self._recorded, self.labels)

    def present_at(self, time: int, besides: Ints | None = None) -> Ints:
        """Rising: the clients whose gates are open, and that are ever available."""
        if besides is None and self.gates.always_open:
            return self._able
        is_there = self.gates.open_at(time)
        is_there &= self.is_able
        if besides is not None:
            is_there[besides] = False
        return np.flatnonzero(is_there)

    def eligible_of(self, present: Ints, number: int, attempt: int) -> Ints:
        return (
            present if self.always_available else present[self.available(present, number, attempt)]
        )

    def count_by_segment(self, rising: Ints) -> Ints:
        """[segments]"""
        places = rising.searchsorted(self._edges)
        return places[1:] - places[:-1]

    def available(self, clients: Ints, number: int, attempt: Key) -> Bools:
        """The `availability` coin for one attempt to start a round, or a column of attempts."""
        if self.always_available:
            return np.ones(np.broadcast_shapes(np.shape(attempt), clients.shape), bool)
        return self._presence.uniform(number, attempt, clients) < self.availability[clients]

    def drops_out(self, clients: Ints, number: int) -> Bools:
        if self._never_drops:
            return np.zeros(len(clients), bool)
        return self._silence.uniform(number, clients) < self.dropout[clients]

    def compute_time(
        self, clients: Ints, number: int | None = None, share: Floats | None = None
    ) -> ComputeTime:
        """In round `number`, with its noise; or else as expected.

        `share` is the part of the model's parameters that each client holds, if not all.
        """
        devices, cost = self.devices, self.cost
        down, step, up = devices.download[clients], devices.step[clients], devices.upload[clients]
        if number is not None and self._noise.any():
            noise = self._noise[self.segment[clients]]
            step = step * np.exp(noise * self._jitter.normal(number, clients))
        if share is not None:
            latency = devices.latency[clients]
            down = latency + (down - latency) * (cost.bytes_down(share) / cost.bytes_down())
            up = latency + (up - latency) * (cost.bytes_up(share) / cost.bytes_up())
            step = step * share
        return ComputeTime(down, step, up)

    def expected_ticks(self, clients: Ints) -> Ints:
        """What each client's full work should take, network included."""
        return self.compute_time(clients).ticks_for(self.steps[clients])

    def eligible_share(self, times: list[int]) -> Floats:
        """[times, segments] The share of each segment that is expected to be eligible."""
        firsts = offsets(self.segment_sizes)
        # Measured against the segment's highest, equal availabilities add up with no rounding.
        highest = np.maximum.reduceat(self.availability, firsts)
        relative = self.availability / np.where(highest > 0, highest, 1)[self.segment]
        sums = [np.add.reduceat(self.gates.open_at(time) * relative, firsts) for time in times]
        share: Floats = np.array(sums) / self.segment_sizes * highest
        return share

    def by_segment(self, clients: Ints, values: Array | None = None) -> Array:
        """[segments] The sum of `values` over these clients, or their count."""
        return np.bincount(self.segment[clients], values, minlength=len(self.segment_names))


def assigned_steps(local: Local, rows: Ints) -> Ints:
    if local.steps:
        return np.full(len(rows), local.steps)
    assert local.epochs
    batches = np.ones_like(rows) if local.batch_size == "all" else -(-rows // local.batch_size)
    return local.epochs * batches


def _shares(job: Job, key: str, values: list[ClientValues]) -> Floats:
    """[clients] Of a key that gives each client a chance."""
    return np.concatenate(
        [each.shares(getattr(job.segments[each.segment], key), "own", key) for each in values]
    )


def _required_gates(
    job: Job, values: ClientValues, recorded: Recorded, waiver: Waiver | None
) -> dict[str, Process]:
    name = values.segment
    segment = job.segments[name]
    gates: dict[str, Process] = dict(recorded.gates.get(name, {})) if segment.trace else {}
    if segment.gates:
        common = Draws(job.seed, "habits", name).normal(np.arange(segment.clients))
        for gate, keys in segment.gates.items():
            shares = hours = None
            if not isinstance(keys.share, float):
                shares = values.shares(keys.share, "own share", gate)
            if not isinstance(keys.peak_hour, float | None):
                hours = values.hours(keys.peak_hour, "own peak hour", gate)
            draws = Draws(job.seed, "gate", name, gate)
            gates[gate] = OnOffProcess(keys, common, segment.time_zone, draws, shares, hours)
    if segment.relax and waiver:
        gates |= {gate: Relaxed(gates[gate], waiver) for gate in segment.relax.gates}
    required = job.required_gates(name)
    return {
        gate: process for gate, process in gates.items() if required is None or gate in required
    }
