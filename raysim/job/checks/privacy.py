"""What a private job may not contain, as it would void the stated ε."""

from typing import Any

from raysim.job.schema.job import Job
from raysim.job.schema.values import KeyProblem, filled

_UNSOUND = {
    "scaffold": "its controls would be sent unclipped",
    "fednova": "it scales updates past the clip",
    "fedbuff": "one client changes what model every later one starts from",
    **dict.fromkeys(("mifa", "fedvarp", "fedstale"), "it uses an update again, with no new noise"),
}
_SWAYS_OTHERS = "lets one client change which others are heard, which voids privacy's ε"


def resolve_privacy(job: Job) -> dict[str, Any]:
    """The job's tables that privacy changes."""
    keys = job.privacy
    if keys is None:
        return {}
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
    _check_algorithm(job)
    _check_round(job)
    return {
        "privacy": filled(keys, {"delta": 1e-5}),
        "algorithm": job.algorithm.model_copy(update={"weighting": "equal"}),
    }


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


def _check_algorithm(job: Job) -> None:
    for name in job.algorithm.name:
        if name in _UNSOUND:
            raise KeyProblem("algorithm.name", f"{name} cannot go with privacy: {_UNSOUND[name]}.")
    if job.algorithm.weighting not in ("samples", "equal"):
        raise KeyProblem(
            "algorithm.weighting",
            f"{job.algorithm.weighting} cannot go with privacy: it can weigh an update above the "
            "bound that the noise hides. Remove it.",
        )


def _check_round(job: Job) -> None:
    rules = job.round
    if rules.min_clients > 1:
        raise KeyProblem(
            "round.min_clients",
            "cannot go with privacy: an unchanged model would give an absence away. Remove it.",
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
