"""The fleet: what is fixed about every client, and the draws that decide its luck."""

import numpy as np

from raysim.arrays import Array, Bools, Floats, Ints, offsets
from raysim.draws import Draws, Key
from raysim.fleet.gates import Gates, Process, SegmentGates
from raysim.fleet.habit import Habit
from raysim.fleet.pace import Pace
from raysim.job.schema import Job, Local
from raysim.job.values import per_client


class Fleet:
    """Clients are numbered from 0, segment by segment, in the job's order."""

    def __init__(self, job: Job, rows: Ints) -> None:
        segments = job.segments.values()
        self.segment_names = list(job.segments)
        self.segment_sizes = np.array([segment.clients for segment in segments])
        self.segment = np.repeat(np.arange(len(segments)), self.segment_sizes)
        self.rows = rows
        self.fair_share: Floats = rows / rows.sum()
        self.steps = _assigned_steps(job.local, rows)
        self.seconds_per_step = np.concatenate(
            [
                per_client(
                    segment.seconds_per_step, segment.clients, Draws(job.seed, "speed", name)
                )
                for name, segment in job.segments.items()
            ]
        )
        self.availability = np.array([segment.availability for segment in segments])[self.segment]
        self._dropout = np.array([segment.dropout for segment in segments])
        self._always_available = bool((self.availability == 1).all())
        self._presence = Draws(job.seed, "availability")
        self._silence = Draws(job.seed, "dropout")
        firsts = offsets(self.segment_sizes).tolist()
        self.gates = Gates(
            [
                SegmentGates(name, first, segment.clients, _required_gates(job, name))
                for (name, segment), first in zip(job.segments.items(), firsts, strict=True)
            ]
        )

    @property
    def size(self) -> int:
        return len(self.rows)

    def names(self) -> list[str]:
        """A lone client is named after its segment; others get a number within it."""
        return [
            name if size == 1 else f"{name}-{member}"
            for name, size in zip(self.segment_names, self.segment_sizes, strict=True)
            for member in range(size)
        ]

    def available(self, clients: Ints, number: int, attempt: Key) -> Bools:
        """The `availability` coin for one attempt to start a round, or a column of attempts."""
        if self._always_available:
            return np.ones(np.broadcast_shapes(np.shape(attempt), clients.shape), bool)
        return self._presence.uniform(number, attempt, clients) < self.availability[clients]

    def drops_out(self, clients: Ints, number: int) -> Bools:
        return self._silence.uniform(number, clients) < self._dropout[self.segment[clients]]

    def pace(self, clients: Ints) -> Pace:
        instant = np.zeros(len(clients))
        return Pace(instant, self.seconds_per_step[clients], instant)

    def by_segment(self, clients: Ints, values: Array | None = None) -> Array:
        """[segments] The sum of `values` over these clients, or their count."""
        return np.bincount(self.segment[clients], values, minlength=len(self.segment_names))


def _assigned_steps(local: Local, rows: Ints) -> Ints:
    if local.steps:
        return np.full(len(rows), local.steps)
    assert local.epochs
    batches = np.ones_like(rows) if local.batch_size == "all" else -(-rows // local.batch_size)
    return local.epochs * batches


def _required_gates(job: Job, name: str) -> dict[str, Process]:
    segment = job.segments[name]
    required = job.round.require if segment.require is None else segment.require
    return {
        gate: Habit(keys, segment.clients, segment.time_zone, Draws(job.seed, "gate", name, gate))
        for gate, keys in segment.gates.items()
        if required is None or gate in required
    }
