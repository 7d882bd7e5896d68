"""The keys that an asynchronous schedule, such as FedBuff's, cannot take."""

from raysim.job.schema.job import Job
from raysim.job.schema.values import KeyProblem

_TAKEN = {"clients", "require", "stragglers", "schedule"}


def check_no_rounds(job: Job, schedule: str) -> None:
    """Of `[round]`, it takes only a few keys and a fixed deadline for each client."""
    keys = job.round.model_dump(exclude_defaults=True, exclude=_TAKEN)
    unused = [
        f"round.{key}" for key in keys if not isinstance(keys[key], float) or key != "deadline"
    ]
    if job.round.carries:
        unused.insert(0, "round.stragglers")
    for name, segment in job.segments.items():
        if segment.dedicated:
            unused.append(f"segments.{name}.dedicated")
        if segment.relax and segment.relax.when == "lagging":
            unused.append(f"segments.{name}.relax")
        if key := segment.instant_speed():
            raise KeyProblem(
                f"segments.{name}.{key}",
                "at 0 a client would finish at once, again and again, and time would stand still "
                f"under {schedule}.",
            )
    if unused:
        key = unused[0]
        fix = f"Remove it, or --set {key}=none."
        fix = "Give one fixed deadline." if key == "round.deadline" else fix
        raise KeyProblem(key, f"{schedule} has no rounds for this to act on. {fix}")
    if job.compression and job.compression.error_feedback:
        raise KeyProblem(
            "compression.top_k",
            f"its error feedback assumes one update a round, and {schedule} has no rounds. "
            "Set compression.error_feedback = false.",
        )
