"""A round's deadline, and the clients that are slowed at random."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from raysim.fleet.compute_time import ComputeTime
from raysim.fleet.ticks import NEVER, SECOND, ticks
from raysim.job.schema.job import DeadlineRule, Job
from raysim.util.arrays import Ints
from raysim.util.draws import Draws


def deadline_for(
    rule: DeadlineRule | float | None, number: int, expected: Callable[[], Ints]
) -> int:
    """Ticks from the round's start, or NEVER. `expected` gives the cohort's times."""
    if isinstance(rule, DeadlineRule):
        if rule.percentile is not None:
            if not len(times := expected()):
                return NEVER
            return int(np.percentile(times, rule.percentile, method="inverted_cdf"))
        assert rule.from_round
        since = max((key for key in rule.from_round if int(key) <= number), key=int)
        seconds = rule.from_round[since]
        return NEVER if seconds == "none" else ticks(seconds)
    return ticks(rule) if rule else NEVER


def slowed(
    job: Job, compute_time: ComputeTime, number: int, cohort: Ints, steps: Ints, deadline: int
) -> ComputeTime:
    """The times once `round.slowed` of the cohort, drawn each round, have been held back."""
    rules = job.round
    if not rules.slowed or (deadline == NEVER and not rules.slowdown):
        return compute_time
    tickets = Draws(job.seed, "slowed").bits(number, cohort)
    chosen = np.zeros(len(cohort), bool)
    chosen[np.argsort(tickets)[: math.floor(rules.slowed * len(cohort) + 0.5)]] = True
    if rules.slowdown:
        return replace(
            compute_time,
            step=np.where(chosen, compute_time.step * rules.slowdown, compute_time.step),
        )

    # As in the FedProx experiment: by the deadline it manages from 1 to all but one of its epochs.
    # With a single epoch, or none, the same goes for its steps.
    units = job.local.epochs if (job.local.epochs or 1) > 1 else steps
    assert units is not None
    managed = 1 + np.floor(Draws(job.seed, "managed").uniform(number, cohort) * (units - 1))
    fitting = np.where(steps > 1, managed * steps / units, 0.5)
    step = (deadline / SECOND - compute_time.download - compute_time.upload) / fitting
    return replace(
        compute_time, step=np.where(chosen, np.maximum(step, compute_time.step), compute_time.step)
    )
