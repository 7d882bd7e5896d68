"""What `raysim check` prints: the fleet that a job describes, and the job with its defaults."""

import numpy as np

from raysim.arrays import Floats
from raysim.data.shards import Census
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY, SECOND, describe
from raysim.job.schema import Job
from raysim.report.terminal import console, count, print_table

_LOOKS = 2_000_000  # clients × moments at which the gates are read


def print_check(job: Job, census: Census) -> None:
    fleet = Fleet(job, census.train_rows)
    everyone = np.arange(fleet.size)
    seconds = fleet.pace(everyone).ticks_for(fleet.steps) / SECOND
    eligible = _eligible(fleet)
    rows = []
    for index, name in enumerate(fleet.segment_names):
        own = fleet.segment == index
        in_time = np.mean(seconds[own] <= (job.round.deadline or np.inf))
        rows.append(
            (
                name,
                f"{own.sum():,}",
                f"{fleet.rows[own].sum():,}",
                f"{fleet.fair_share[own].sum():.1%}",
                f"{eligible[own].mean():.1%}",
                describe(float(np.median(seconds[own]))),
                f"{in_time:.0%}",
            )
        )
    out = console()
    out.print(
        f"The job is valid: {count(fleet.size, 'client')}, {fleet.rows.sum():,} training rows."
    )
    print_table(
        ("segment", "clients", "rows", "fair share", "eligible", "median work", "in time"), rows
    )
    for note in census.notes:
        out.print(f"Note: {note}")
    print(f"# The resolved job\n{job.as_toml()}", end="")


def _eligible(fleet: Fleet) -> Floats:
    """[clients] The share of the first week for which each is eligible."""
    moments = int(np.clip(_LOOKS // fleet.size, 5, 337))
    times = np.linspace(0, 7 * DAY, moments, endpoint=False).astype(np.int64).tolist()
    share: Floats = fleet.availability * np.mean([fleet.gates.open_at(t) for t in times], axis=0)
    return share
