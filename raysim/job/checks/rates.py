"""The defaults of a learning rate's schedule, which depend on the job's length."""

from typing import TypeVar

from raysim.job.schema.job import Job, Local, Server
from raysim.job.schema.rates import RateSchedule
from raysim.job.schema.values import KeyProblem, filled

T = TypeVar("T", Local, Server)


def resolve_rates(job: Job) -> Job:
    if isinstance(job.local.lr, RateSchedule) and job.local.lr_decay != 1:
        raise KeyProblem("local.lr_decay", "contradicts the schedule in local.lr. Keep one.")
    local, server = _filled(job.local, "local", job), _filled(job.server, "server", job)
    return job.model_copy(update={"local": local, "server": server})


def _filled(table: T, name: str, job: Job) -> T:
    rate = table.lr
    if not isinstance(rate, RateSchedule):
        return table
    if rate.schedule == "step":
        return table.model_copy(update={"lr": filled(rate, {"factor": 0.1})})
    rate = filled(rate, {"length": job.rounds, "final": 0.0})
    if not rate.length:
        raise KeyProblem(f"{name}.lr.length", "is missing, and the job has no rounds. Give one.")
    if rate.warmup >= rate.length:
        raise KeyProblem(
            f"{name}.lr.warmup", f"must be below the schedule's length, {rate.length:,} rounds."
        )
    return table.model_copy(update={"lr": rate})
