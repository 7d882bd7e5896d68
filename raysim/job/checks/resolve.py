"""Checks that span several keys, and the defaults that depend on other keys."""

from pathlib import Path

from raysim.job.checks.methods import resolve_methods
from raysim.job.checks.rates import resolve_rates
from raysim.job.schema.data import resolve_data
from raysim.job.schema.job import DeadlineRule, Job
from raysim.job.schema.model import resolve_model
from raysim.job.schema.presets import COMPUTE_KEYS
from raysim.job.schema.segment import Segment, is_listed_by_client
from raysim.job.schema.values import KeyProblem, Table, filled, is_reference
from raysim.job.user_code.sources import gather
from raysim.util.errors import InputError, suggest

MAX_CLIENTS = 10_000_000
MAX_SEGMENTS = 1000
MAX_WALL_COHORT = 2000


def resolve(job: Job) -> Job:
    """The job with every default filled in. Raises `KeyProblem` where keys contradict."""
    if is_reference(job.data.source):
        job = job.model_copy(update={"segments": counted(job.segments)})
    if not job.data.may_name_clients:
        _check_fleet(job)
    _check_round(job)
    _check_gates(job)
    _check_length(job)
    _check_relaxed_gates(job)
    _check_model_cost(job)
    data = resolve_data(job.data, job.model.pretrained)
    job = job.model_copy(update={"data": data, "model": resolve_model(job.model, job.data.source)})
    job = resolve_methods(resolve_rates(job), users=False)
    resolved = job.model_copy(update={"segments": _segments(job)})
    model = job.model
    code = [model.kind, model.loss, *(model.metrics or {}).values(), job.data.source]
    for reference in filter(is_reference, [*job.method_names, *code]):
        gather(Path(str(reference).rpartition(":")[0]), resolved.sources)
    return resolved


def counted(segments: dict[str, Segment]) -> dict[str, Segment]:
    """For a user's function, which is told its clients' names, and gives none."""
    return {
        name: each.model_copy(update={"clients": each.clients or len(each.members or [])})
        for name, each in segments.items()
    }


def with_segments(job: Job, segments: dict[str, Segment]) -> Job:
    """The job once its data has been read, with the checks that had to wait for that."""
    job = job.model_copy(update={"segments": {n: _timed(each) for n, each in segments.items()}})
    try:
        _check_fleet(job)
    except KeyProblem as problem:
        raise InputError(f"{problem.key}: {problem}") from None
    return job


def _segments(job: Job) -> dict[str, Table]:
    source = job.data.source
    applies = {
        "rows": job.data.generated,
        "target": source == "quadratic",
        "labels": job.data.label_skew is not None,
        "amount": job.data.label_skew is not None,
        "members": job.data.may_name_clients or is_reference(source),
        "shift": source != "quadratic",
        "scale": source != "quadratic",
    }
    for name, segment in job.segments.items():
        for key, allowed in applies.items():
            if not allowed and getattr(segment, key) is not None:
                other = {"rows": "amount", "amount": "rows", "members": "clients"}.get(key)
                fix = f"Use {other}." if other and applies.get(other, True) else "Remove it."
                raise KeyProblem(
                    f"segments.{name}.{key}", f'does not apply to source "{source}". {fix}'
                )
        if not job.data.may_name_clients and max(segment.labels or [0]) > 9:
            raise KeyProblem(f"segments.{name}.labels", f"the labels of {source} are 0 to 9.")
    defaults = {"rows": 100, "target": 0.0} if source == "quadratic" else {}
    return {name: _timed(filled(segment, defaults)) for name, segment in job.segments.items()}


def _timed(segment: Segment) -> Segment:
    has_speed = any(getattr(segment, key) is not None for key in COMPUTE_KEYS)
    return segment if has_speed else filled(segment, {"seconds_per_step": 1.0})


def _check_fleet(job: Job) -> None:
    if not job.segments:
        raise KeyProblem("segments", "is missing. Add [segments.all] with clients = 10, say.")
    if len(job.segments) > MAX_SEGMENTS:
        raise KeyProblem("segments", f"{len(job.segments):,} is past the limit, {MAX_SEGMENTS:,}.")
    if any(not name.strip() for name in job.segments):
        raise KeyProblem("segments", "a segment's name is empty. Give it one.")
    for name, segment in job.segments.items():
        _check_segment(name, segment)
    if job.clients > MAX_CLIENTS:
        largest = max(job.segments, key=lambda name: job.segments[name].clients)
        raise KeyProblem(
            f"segments.{largest}.clients",
            f"a fleet of {job.clients:,} clients is past the limit, {MAX_CLIENTS:,}.",
        )
    rules = job.round
    for key, value in (("min_clients", rules.min_clients), ("clients", rules.clients or 0)):
        if value > job.clients:
            raise KeyProblem(
                f"round.{key}", f"must be at most the fleet's {job.clients} clients, not {value}."
            )
    for name, segment in job.segments.items():
        if segment.dedicated and segment.clients < rules.min_clients:
            raise KeyProblem(
                f"segments.{name}.dedicated",
                f"its {segment.clients} clients can never meet round.min_clients. Lower that.",
            )
    sampled = job.clients * ((job.privacy and job.privacy.sampling_rate) or 1)
    cohort = min(sampled, (rules.clients or job.clients) * rules.over_select)
    if job.clock == "wall" and cohort > MAX_WALL_COHORT:
        raise KeyProblem(
            "round.clients",
            f"the wall clock invites at most {MAX_WALL_COHORT:,} clients a round. "
            'Lower it, or use clock = "virtual".',
        )


def _check_segment(name: str, segment: Segment) -> None:
    if not segment.clients:
        raise KeyProblem(
            f"segments.{name}.clients", "is missing. Give a number: this data names no clients."
        )
    for key, value in segment.keys_with_gates().items():
        if is_listed_by_client(key, value) and len(value) != segment.clients:
            raise KeyProblem(
                f"segments.{name}.{key}",
                f"lists {len(value)} values for {segment.clients} clients. "
                "Give one per client, or a single number.",
            )


def _check_round(job: Job) -> None:
    rules = job.round
    if rules.clients and rules.min_clients > rules.clients:
        raise KeyProblem(
            "round.min_clients",
            f"must be at most round.clients, {rules.clients}, or every round is abandoned.",
        )
    if rules.over_select > 1 and not rules.clients:
        raise KeyProblem(
            "round.over_select",
            "needs round.clients; without it every eligible client is invited already.",
        )
    stages = rules.deadline.from_round if isinstance(rules.deadline, DeadlineRule) else None
    always_limited = rules.deadline and "none" not in (stages or {}).values()
    if rules.slowed and not (rules.slowdown or always_limited):
        raise KeyProblem(
            "round.slowed", "needs a round.deadline that clients can miss, or a round.slowdown."
        )


def _check_gates(job: Job) -> None:
    if any(segment.trace for segment in job.segments.values()):
        return  # Checked once the traces have been read.
    rules = job.round
    gates = sorted({gate for segment in job.segments.values() for gate in segment.gates})
    for gate in rules.require or []:
        if gate not in gates:
            hint = suggest(gate, gates) if gates else "Add it under [segments.NAME.gates]."
            raise KeyProblem("round.require", f"no segment has a gate {gate!r}. {hint}")


def _check_relaxed_gates(job: Job) -> None:
    for name, segment in job.segments.items():
        required = job.required_gates(name)
        for gate in segment.relax.gates if segment.relax and required is not None else []:
            if gate not in (required or []):
                raise KeyProblem(f"segments.{name}.relax.gates", f"{gate} is not required anyway.")


def _check_length(job: Job) -> None:
    if not (job.rounds or job.duration):
        raise KeyProblem("rounds", 'is missing. Give rounds = 100, or duration = "7d", or both.')
    if job.rounds or job.round.interval:
        return
    for name, segment in job.segments.items():
        if key := segment.instant_speed():
            raise KeyProblem(
                f"segments.{name}.{key}",
                "at 0 a round can take no time, so duration may never pass. "
                "Set rounds or round.interval too.",
            )


def _check_model_cost(job: Job) -> None:
    by_row = (each.capacity or each.seconds_per_row is not None for each in job.segments.values())
    if job.model.cost != 1 and not any(by_row):
        raise KeyProblem(
            "model.cost", "scales seconds_per_row and capacity, and no segment has them. Remove it."
        )
