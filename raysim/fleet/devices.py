"""Each client's speed: at computing a step, and at moving the model down and its update up."""

from dataclasses import dataclass

import numpy as np

from raysim.fleet.client_values import ClientValues
from raysim.fleet.traces.capacities import Capacities
from raysim.job.schema.job import Job
from raysim.util.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class ModelCost:
    size: int = 0  # bytes of the parameters that are shared
    flops: float = 0.0  # to train on one row
    vectors_down: int = 1  # of that size, for each client in a round
    vectors_up: int = 1
    buffers: int = 0  # bytes, which go both ways
    update: int | None = None  # bytes of the first vector up, if it is compressed

    def bytes_down(self, share: Floats | float = 1.0) -> Array:
        """For a client that holds this share of the parameters."""
        return np.asarray(self.vectors_down * np.rint(self.size * share) + self.buffers, np.int64)

    def bytes_up(self, share: Floats | float = 1.0) -> Array:
        size = np.rint(self.size * share)
        first = self.update or size
        return np.asarray(first + (self.vectors_up - 1) * size + self.buffers, np.int64)


@dataclass(frozen=True)
class Devices:
    """Expected seconds. Arrays are [clients]."""

    step: Floats
    download: Floats
    upload: Floats
    latency: Floats  # the part of each of those two that does not depend on the bytes


def needs_model_cost(job: Job) -> bool:
    keys = ("flops_per_second", "bandwidth", "upload_bandwidth", "capacity")
    return any(getattr(segment, key) for segment in job.segments.values() for key in keys)


def devices_of(
    job: Job, rows: Ints, cost: ModelCost, tables: dict[str, Capacities], values: list[ClientValues]
) -> Devices:
    size = job.local.batch_size
    # The mean over an epoch, so that a short last batch costs only its own rows.
    batch = rows / (1 if size == "all" else -(-rows // size))
    ends = np.cumsum([segment.clients for segment in job.segments.values()])
    parts = [
        _segment(job, each, own, cost, tables.get(each.segment))
        for each, own in zip(values, np.split(batch, ends[:-1]), strict=True)
    ]
    return Devices(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def _segment(
    job: Job, values: ClientValues, batch: Floats, cost: ModelCost, table: Capacities | None
) -> tuple[Floats, ...]:
    segment = job.segments[values.segment]

    def drawn(key: str, purpose: str) -> Floats:
        return values.numbers(getattr(segment, key), purpose)

    if table:
        step = batch * table.seconds_per_row * job.model.cost
    elif segment.seconds_per_row is not None:
        step = batch * drawn("seconds_per_row", "speed") * job.model.cost
    elif segment.flops_per_second is not None:
        step = batch * cost.flops / drawn("flops_per_second", "speed")
    else:
        step = drawn("seconds_per_step", "speed")

    down = table.bandwidth if table else np.full(segment.clients, np.inf)
    if segment.bandwidth is not None:
        down = drawn("bandwidth", "bandwidth")
    up = down if segment.upload_bandwidth is None else drawn("upload_bandwidth", "bandwidth")
    latency = drawn("latency", "latency")
    return (
        step,
        latency + int(cost.bytes_down()) * 8 / 1e6 / down,
        latency + int(cost.bytes_up()) * 8 / 1e6 / up,
        latency,
    )
