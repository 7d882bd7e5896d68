"""What the audit cannot read from the tables: whether clients' data and traces set them apart."""

from typing import Literal

import numpy as np

from raysim.data.shards import DataSummary
from raysim.fleet.traces.assign import Recorded
from raysim.fleet.traces.trace import Replay
from raysim.job.schema.job import Job


def data_likeness(job: Job, data_summary: DataSummary) -> Literal["equal", "iid", "different"]:
    """By the job's keys. Data that says whose each row is counts as different."""
    segments = job.segments.values()
    if job.data.source == "quadratic":
        first, *others = (each.target or 0.0 for each in segments)
        is_equal = isinstance(first, float) and all(each == first for each in others)
        return "equal" if is_equal else "different"
    is_dealt_evenly = job.data.partition == "iid" and data_summary.names is None
    is_skewed = any(each.labels or each.shift or each.scale not in (None, 1) for each in segments)
    return "iid" if is_dealt_evenly and not is_skewed else "different"


def traces_differ(job: Job, recorded: Recorded) -> bool:
    """Whether any two clients replay other spells, or the same ones at other times."""
    seen: set[frozenset[tuple[str, bytes]]] = set()
    for name in job.segments:
        gates = recorded.gates.get(name, {})
        devices = np.unique(next(iter(gates.values())).devices) if gates else [0]
        for device in devices:
            seen.add(frozenset((gate, _spells(each, device)) for gate, each in gates.items()))
            if len(seen) > 1:
                return True
    return False


def _spells(replay: Replay, device: int) -> bytes:
    edges, trace = replay.edges, replay.trace
    times = edges.times[edges.firsts[device] :][: edges.counts[device]]
    return np.append(times, [trace.begins[device] - replay.ahead, trace.periods[device]]).tobytes()
