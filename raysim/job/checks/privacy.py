"""What a private job may not contain, as it would void the stated ε."""

from raysim.job.schema.job import Job
from raysim.job.schema.method import declares_privacy
from raysim.job.schema.values import KeyProblem, filled
from raysim.job.user_code.methods import Named

_SWAYS_OTHERS = "lets one client change which others are accepted, which voids privacy's ε"


def resolve_privacy(job: Job, schedule: Named) -> Job:
    """The job with privacy's defaults and weights. `rules/checks.py` checks its rules."""
    keys = job.privacy
    if keys is None:
        return job
    if keys.noise_multiplier is None:
        if keys.epsilon is None:
            raise KeyProblem(
                "privacy.noise_multiplier", "is missing. Give it, or privacy.epsilon to aim for."
            )
        if not job.rounds:
            raise KeyProblem(
                "privacy.epsilon",
                "needs rounds to choose the noise for. Give rounds, or privacy.noise_multiplier.",
            )
    if job.data.pooled:
        raise KeyProblem("data.pooled", "cannot go with privacy, which hides one client of many.")
    _check_schedule(schedule)
    _check_round(job)
    weighted = job.algorithm.model_copy(update={"weighting": "equal"})
    return job.model_copy(update={"privacy": filled(keys, {"delta": 1e-5}), "algorithm": weighted})


def is_capped(job: Job) -> bool:
    """Whether a client can take another's place."""
    return (job.round.clients or job.clients) < job.clients


def divisor(job: Job) -> float:
    """Of the sum of the updates. It does not depend on who came."""
    assert job.privacy
    rate, size = job.privacy.sampling_rate, max(1, job.clients)  # It is 0 until the data is read.
    return rate * size if rate else job.round.clients or size


def timetable_matters(job: Job) -> bool:
    """Whether a round's start decides who is eligible for it, or whether it is held at all."""
    return bool(job.duration) or any(
        (segment.gates or segment.trace) and job.required_gates(name) != []
        for name, segment in job.segments.items()
    )


def check_feedback_is_private(job: Job) -> None:
    """Whether a job is capped shows only once the fleet's size is known."""
    if job.privacy and is_capped(job) and job.compression and job.compression.error_feedback:
        raise KeyProblem(
            "compression.top_k",
            "error feedback cannot go with both privacy and round.clients: one client can take "
            "another's place in a round, which changes all of the other's later updates. Use "
            "privacy.sampling_rate in place of round.clients, or set compression.error_feedback = "
            "false.",
        )


def _check_schedule(schedule: Named) -> None:
    refused = f"{schedule.name} cannot go with privacy"
    if schedule.method.asynchronous:
        raise KeyProblem(schedule.key, f"{refused}: ε is counted only for synchronous rounds.")
    if not declares_privacy(schedule.method):
        raise KeyProblem(
            schedule.key,
            f"{refused}: a schedule can let one client change which others are accepted, which "
            "voids ε. If you have shown that it does not, set keeps_privacy = True in its class.",
        )


def _check_round(job: Job) -> None:
    rules = job.round
    if rules.min_clients > 1:
        raise KeyProblem(
            "round.min_clients",
            "cannot go with privacy: an unchanged model would reveal that a client was absent. "
            "Remove it.",
        )
    swaying = {
        "round.selection": rules.selection != "uniform",
        "round.deadline.percentile": getattr(rules.deadline, "percentile", None),
        "round.slowed": rules.slowed,
    }
    for name, segment in job.segments.items():
        swaying[f"segments.{name}.dedicated"] = segment.dedicated
        swaying[f"segments.{name}.relax.when"] = segment.relax and segment.relax.when == "lagging"
    for key, sways in swaying.items():
        if sways:
            raise KeyProblem(key, f"{_SWAYS_OTHERS}. Remove it.")
