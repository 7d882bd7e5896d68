"""What `raysim check` prints: the fleet that a job describes."""

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY, SECOND, describe
from raysim.job.schema.job import Job
from raysim.report.terminal.console import console, count, print_table
from raysim.schedule.stragglers import deadline_for

_LOOKS = 2_000_000  # clients × moments at which the gates are read


def print_fleet(job: Job, fleet: Fleet, notes: tuple[str, ...]) -> None:
    everyone = np.arange(fleet.size)
    expected = fleet.expected_ticks(everyone)
    deadline = deadline_for(job.round.deadline, 1, lambda: expected)
    moments = int(np.clip(_LOOKS // (fleet.size + 1000 * len(job.segments)), 5, 337))
    times = np.linspace(0, 7 * DAY, moments, endpoint=False).astype(np.int64).tolist()
    eligible = fleet.eligible_share(times).mean(axis=0)
    rows = []
    for index, name in enumerate(fleet.segment_names):
        own = fleet.segment == index
        in_time = np.mean(expected[own] <= deadline)
        rows.append(
            (
                name,
                f"{own.sum():,}",
                f"{fleet.rows[own].sum():,}",
                f"{fleet.fair_share[own].sum():.1%}",
                f"{eligible[index]:.1%}",
                describe(float(np.median(expected[own])) / SECOND),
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
    for note in notes:
        out.print(f"Note: {note}")
