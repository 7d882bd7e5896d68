"""Which runs can go beside others, and how much memory one needs. docs/sweeps.md has the rules."""

import math
from typing import Any, Literal

from raysim.cluster.placement import MODEL_COPIES
from raysim.engine.backends.memory import (
    CLIENT_BYTES,
    UPDATE_COPIES,
    check_state_fits,
    model_bytes,
    update_bytes,
)
from raysim.experiment.prepare import Prepared
from raysim.job.overrides import plain
from raysim.job.schema.cluster import Resources
from raysim.job.schema.job import Job
from raysim.job.schema.method import overrides
from raysim.job.user_code.methods import methods_of
from raysim.rules.compose import rules_for
from raysim.rules.rule import ON_ALL_UPLOADS, having
from raysim.util.errors import InputError
from raysim.util.machine import GIB

Parallel = int | Literal["auto"]

FEWEST_PLANS = 12  # Fewer are done before a Ray would have started.
OPEN_RUNS = 2  # for each worker: one at work, and one that waits for a twin that it shares
_PROCESS_BYTES = GIB // 2  # with Ray, torch, pandas and matplotlib loaded


def checked_parallel(given: Any) -> Parallel:
    value = int(given) if isinstance(given, str) and given.isdecimal() else plain(given)
    if value == "auto":
        return "auto"
    if type(value) is not int or value < 1:
        raise InputError(f'--parallel: must be "auto" or a whole number from 1, not {given!r}.')
    return value


def why_alone(job: Job, resources: Resources, trains: bool) -> str | None:
    """Why this job cannot go on a worker, which is one process on CPUs."""
    if resources.actors == 0:
        return "0 actors means that everything runs in this process"
    reasons = {
        "the number of actors is given": "actors" in resources.model_fields_set,
        "the actors have GPUs": resources.gpus_per_actor,
        "segments are pinned to nodes": resources.pin,
        "the wall clock measures real time": job.clock == "wall",
    }
    return next((reason for reason, holds in reasons.items() if holds and trains), None)


def follows_rounding(job: Job) -> bool:
    """Whether its timeline depends on what is learned, so that rounding could change it."""
    methods = [each.method for each in methods_of(job).all]
    reads_losses = any(each.reads_losses or overrides(each, "rows") for each in methods)
    return reads_losses or bool(job.evaluate.stop_at_target)


def held_bytes(prepared: Prepared) -> int:
    """What the caller's node holds for each worker: open runs' inputs, and a copy in transit."""
    inputs = prepared.shards.nbytes + prepared.model_spec.frozen_bytes
    return (OPEN_RUNS + 1) * inputs


def worker_bytes(prepared: Prepared, trains: bool) -> int:
    """An estimate for a worker that has this run. It includes `held_bytes`."""
    setup, job = prepared.setup(), prepared.job
    needed = _PROCESS_BYTES + job.clients * CLIENT_BYTES + held_bytes(prepared)
    if not trains:
        return needed
    update = update_bytes(setup)
    # The worker is both the server and the clients' host.
    needed += prepared.shards.nbytes + 2 * MODEL_COPIES * model_bytes(setup)
    keeps_old_models = methods_of(job).schedule.method.asynchronous or job.round.carries
    if keeps_old_models or having(rules_for(job), *ON_ALL_UPLOADS):
        needed += UPDATE_COPIES * min(job.clients, job.round.places) * update
    return needed + check_state_fits(job, update, math.inf)
