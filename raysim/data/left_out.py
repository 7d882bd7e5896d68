"""Clients with no training rows, which are left out of the fleet."""

from typing import Any

import numpy as np

from raysim.job.checks.resolve import with_segments
from raysim.job.schema.job import Job
from raysim.job.schema.segment import Segment, is_listed_by_client
from raysim.util.errors import some_of


def without(job: Job, left_out: tuple[int, ...]) -> Job:
    """The job with these clients taken out of its segments, and any segment that they emptied."""
    if not left_out:
        return job
    segments, first = {}, 0
    for name, segment in job.segments.items():
        stays = ~np.isin(first + np.arange(segment.clients), left_out)
        first += segment.clients
        if stays.any():
            segments[name] = _trimmed(segment, stays.tolist())
    return with_segments(job, segments)


def note_on(names: list[str]) -> tuple[str, ...]:
    if not names:
        return ()
    return (f"Clients left out, as they have no training rows: {len(names):,} ({some_of(names)}).",)


def _trimmed(segment: Segment, stays: list[bool]) -> Segment:
    def kept(table: Any) -> Any:
        lists = {
            key: [each for each, keep in zip(value, stays, strict=True) if keep]
            for key, value in table
            if is_listed_by_client(key, value) and len(value) == len(stays)
        }
        return table.model_copy(update=lists)

    gates = {name: kept(gate) for name, gate in segment.gates.items()}
    trimmed: Segment = kept(segment).model_copy(update={"clients": sum(stays), "gates": gates})
    return trimmed
