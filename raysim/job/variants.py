"""Jobs that differ from one another: a job's named variants, and its two twins."""

import json
from collections.abc import Iterator
from typing import Any

from raysim.job.schema.job import Job, Round
from raysim.job.schema.registry import algorithm_parameters
from raysim.job.schema.segment import Segment
from raysim.job.user_code.methods import methods_of


def as_overrides(variant: dict[str, Any]) -> dict[str, Any]:
    """`[variants.NAME]` as dotted keys. A key that was written in quotes is dotted already."""
    return {key: leaf for first, value in variant.items() for key, leaf in _leaves(first, value)}


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_table = isinstance(value, dict) and not value.keys() & {"distribution", "by_label"}
    is_table = is_table and not (key.endswith(".lr") and "schedule" in value)
    # Other tables are merged key by key. `gates = {}` has no keys, and means no gates.
    if not is_table or key == "round.deadline" or (not value and key.endswith(".gates")):
        yield key, value
        return
    for name, inner in value.items():
        part = json.dumps(name, ensure_ascii=False) if set(name) & set(".'") else name
        yield from _leaves(f"{key}.{part}", inner)


def ideal_twin(job: Job, rounds: int) -> Job:
    """The job for this many rounds on a fleet where all are eligible, and none late or lost."""
    present = {"availability": 1.0, "dropout": 0.0, "gates": {}, "trace": None, "require": None}
    present |= {"relax": None, "dedicated": None}
    rules, schedule = job.round, methods_of(job).schedule
    may_set_deadlines = schedule.key != "round" and not schedule.method.asynchronous
    changes = {
        "rounds": rounds,
        "duration": None,
        "clock": "virtual",
        "privacy": job.privacy and job.privacy.model_copy(update={"epsilon": None}),
        "evaluate": job.evaluate.model_copy(update={"stop_at_target": None}),
        "audit": job.audit.model_copy(update={"twins": []}),
        "round": Round(
            clients=rules.clients,
            interval=rules.interval,
            selection=rules.selection,
            candidates=rules.candidates,
            schedule=rules.schedule,
            ignore_schedule_deadline=may_set_deadlines or None,
        ),
        "segments": {name: each.model_copy(update=present) for name, each in job.segments.items()},
    }
    return job.model_copy(update=changes)


def pooled_twin(job: Job, rounds: int) -> Job:
    """The job on all rows as one client. It keeps its segments, which decide the rows."""
    twin = ideal_twin(job, rounds)
    personal = methods_of(job, users=False).personal
    shared = [name for name in job.algorithm.name if name not in personal] or ["fedavg"]
    unused = [key for key, each in algorithm_parameters().items() if each.owners_in(personal)]
    changes = {
        "data": job.data.model_copy(update={"pooled": True}),
        "algorithm": job.algorithm.model_copy(update={"name": shared, **dict.fromkeys(unused)}),
        "segments": {
            name: each.model_copy(update={"attack": None}) for name, each in twin.segments.items()
        },
        # Pooled rows have nothing to hide, to upload or to keep apart.
        **dict.fromkeys(("privacy", "compression", "personalization")),
    }
    return twin.model_copy(update=changes)


def as_one_client(job: Job) -> Job:
    """What a pooled job is to everything but the data: one client at the defaults."""
    local = job.local
    if job.data.source == "quadratic":
        local = local.model_copy(update={"batch_size": "all"})
    changes = {
        "local": local,
        "round": Round(interval=job.round.interval),
        "segments": {"all": Segment(clients=1, seconds_per_step=1.0)},
    }
    return job.model_copy(update=changes)
