"""Which clients are scored, and how many others each stands for."""

import numpy as np

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.util.arrays import Floats, Ints, offsets
from raysim.util.draws import Draws


def scored_clients(job: Job, data_summary: DataSummary) -> Ints:
    """Rising. Those with test rows; or `evaluate.sample` of each segment's, the same every time."""
    able = np.flatnonzero(data_summary.test_rows)
    if not (most := job.evaluate.sample):
        return able
    firsts = offsets(np.array([segment.clients for segment in job.segments.values()]))
    chosen = [
        own[Draws(job.seed, "scored").smallest(most, own)] if len(own) > most else own
        for own in np.split(able, able.searchsorted(firsts[1:]))
    ]
    return np.sort(np.concatenate(chosen))


def stands_for(scored: Ints, test_rows: Ints, segment: Ints) -> Floats:
    """[segments] Each segment's test rows over those that are scored."""
    count = int(segment[-1]) + 1
    seen = np.bincount(segment[scored], test_rows[scored], count)
    return np.asarray(np.bincount(segment, test_rows, count) / np.maximum(seen, 1))


def rows_of_others(job: Job, data_summary: DataSummary) -> tuple[Ints, Ints]:
    """A sample of the fleet's test rows: whose each is, rising, and which of that client's."""
    assert job.personalization
    total = int(data_summary.test_rows.sum())
    count = min(total, job.personalization.rows_of_others or total)
    chosen = np.sort(Draws(job.seed, "others").generator().choice(total, count, replace=False))
    owners = np.cumsum(data_summary.test_rows).searchsorted(chosen, "right")
    return owners, chosen - offsets(data_summary.test_rows)[owners]
