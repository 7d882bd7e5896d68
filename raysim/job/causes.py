"""The causes that the ideal twin removes, and the job with only some of them removed."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from raysim.job.schema.job import Job, Round
from raysim.job.schema.segment import Segment
from raysim.job.variants import ideal_twin

CAUSES = ("gates", "dropout", "over-selection", "deadline")

# The keys behind each cause. The ideal twin has them at their defaults.
_OF_THE_ROUND = {
    "gates": ["require"],
    "over-selection": ["over_select"],
    "deadline": ["deadline", "stragglers", "slowed", "slowdown", "ignore_schedule_deadline"],
}
_OF_CARRYING = ("stragglers", "max_staleness")
_OF_A_SEGMENT = {
    "gates": ["availability", "gates", "trace", "require", "relax", "dedicated"],
    "dropout": ["dropout"],
}


def causes_of(job: Job) -> list[str]:
    """Those that the job has. Removing any other would change nothing."""
    keys, segments = job.round, job.segments.values()
    is_gated = any(
        each.availability != 1
        or each.dedicated
        or ((each.gates or each.trace) and job.required_gates(name) != [])
        for name, each in job.segments.items()
    )
    has_schedules_deadline = ideal_twin(job, 1).round.ignore_schedule_deadline
    has = {
        "gates": is_gated,
        "dropout": any(each.dropout != 0 for each in segments),
        "over-selection": keys.over_select > 1,
        "deadline": keys.deadline
        or keys.slowed
        or (has_schedules_deadline and not keys.ignore_schedule_deadline)
        or any(each.dedicated and each.dedicated.deadline for each in segments),
    }
    return [cause for cause in CAUSES if has[cause]]


def without(job: Job, lifted: Collection[str], rounds: int) -> Job:
    """The ideal twin, but for the causes that are not lifted."""
    ideal, kept = ideal_twin(job, rounds), [cause for cause in CAUSES if cause not in lifted]

    def of_the_job(table: Round | Segment, keys: dict[str, list[str]]) -> dict[str, Any]:
        return {key: getattr(table, key) for cause in kept for key in keys.get(cause, [])}

    def segment(name: str) -> Segment:
        keys = of_the_job(job.segments[name], _OF_A_SEGMENT)
        if keys.get("dedicated") and "deadline" in lifted:
            keys["dedicated"] = keys["dedicated"].model_copy(update={"deadline": None})
        return ideal.segments[name].model_copy(update=keys)

    # A quorum bites only while some cause keeps clients away, so it goes with the last of them.
    keys = of_the_job(job.round, _OF_THE_ROUND) | {"min_clients": job.round.min_clients}
    if job.round.carries and {"deadline", "over-selection"} & {*kept}:  # It softens them both.
        keys |= {key: getattr(job.round, key) for key in _OF_CARRYING}
    changes = {
        "round": ideal.round.model_copy(update=keys),
        "segments": {name: segment(name) for name in job.segments},
    }
    return ideal.model_copy(update=changes)


def twins_by_cause(job: Job) -> Iterator[tuple[frozenset[str], str]]:
    """Each set of the job's causes that is to be lifted, with the name of its twin."""
    causes = causes_of(job)
    for size in range(1, len(causes) + 1):
        for lifted in itertools.combinations(causes, size):
            is_all = size == len(causes)
            yield frozenset(lifted), "ideal" if is_all else f"without-{'+'.join(lifted)}"
