"""Checks that span several keys, and the defaults that depend on other keys."""

from pathlib import Path
from typing import Any

from raysim.errors import suggest
from raysim.job.methods import resolve_methods
from raysim.job.presets import COMPUTE_KEYS
from raysim.job.schema import DeadlineRule, Job
from raysim.job.segment import Segment
from raysim.job.text import read_text
from raysim.job.values import Distribution, KeyProblem, Table, filled, is_reference

MAX_CLIENTS = 10_000_000
MAX_SOURCE_BYTES = 2**24
MAX_SEGMENTS = 1000
MAX_WALL_COHORT = 2000


# The keys of [data] that each source and partition takes, with their defaults.
_DEALT = {"partition": "iid", "label_skew": 1.0, "test_fraction": 0.2}
_IDX = _DEALT | {"path": None, "test_fraction": None}
_SYNTHETIC = {"partition": None, "test_fraction": 0.2, "features": 60, "classes": 10}
_SOURCE_KEYS: dict[str, dict[str, Any]] = {
    "digits": _DEALT,
    "fashion-mnist": _IDX,
    "mnist": _IDX,
    "npz": _IDX,
    "synthetic": _SYNTHETIC,
    "quadratic": {"test_fraction": None},
}
_PARTITION_KEYS: dict[str, dict[str, Any]] = {
    "iid": {},
    "dirichlet": {"alpha": 0.5},
    "labels": {"labels_per_client": 2},
}


def resolve(job: Job) -> Job:
    """The job with every default filled in. Raises `KeyProblem` where keys contradict."""
    _check_fleet(job)
    _check_round(job)
    _check_gates(job)
    _check_length(job)
    _check_model_cost(job)
    resolved = job.model_copy(
        update={
            "data": _data(job),
            "model": _model(job),
            **resolve_methods(job),
            "segments": _segments(job),
        }
    )
    for reference in filter(is_reference, [*job.algorithm.name, job.round.selection]):
        path = reference.rpartition(":")[0]
        resolved.sources[path] = read_text(Path(path), MAX_SOURCE_BYTES)
    return resolved


def _data(job: Job) -> Table:
    data = job.data
    keys = _SOURCE_KEYS[data.source]
    chosen = f'source "{data.source}"'
    if not data.generated:
        keys = keys | _PARTITION_KEYS[data.partition or "iid"]
        chosen += f' with partition "{data.partition or "iid"}"'
    elif data.source == "synthetic":
        if data.partition not in (None, "iid"):
            raise KeyProblem(
                "data.partition",
                'synthetic clients differ through data.alpha and data.beta. Remove it, or use "iid"'
                " to make them alike.",
            )
        keys = keys if data.partition else keys | {"alpha": 1.0, "beta": 1.0}
        chosen += ' with partition "iid"' if data.partition else ""
    for key in data.model_dump(exclude_none=True, exclude={"source", "pooled", *keys}):
        owners = [name for name, taken in _PARTITION_KEYS.items() if key in taken]
        fix = f', or set data.partition = "{owners[0]}"' if owners and not data.generated else ""
        raise KeyProblem(f"data.{key}", f"does not apply to {chosen}. Remove it{fix}.")
    if data.source == "npz" and data.path is None:
        raise KeyProblem("data.path", "is missing. Name the .npz file.")
    if data.partition == "dirichlet" and data.alpha == 0:
        raise KeyProblem("data.alpha", "must be above 0 for a Dirichlet partition.")
    return filled(data, keys)


def _model(job: Job) -> Table:
    model, source = job.model, job.data.source
    if model.hidden and model.kind != "mlp":
        raise KeyProblem("model.hidden", 'applies only to model.kind = "mlp". Remove it.')
    if source == "quadratic":
        if model.kind:
            raise KeyProblem("model.kind", "quadratic data has its own model, w. Remove it.")
        return model
    if model.kind == "lenet" and source in ("digits", "synthetic"):
        raise KeyProblem(
            "model.kind", f'lenet needs images, and {source} rows are flat. Use "mlp" or "linear".'
        )
    return filled(model, {"hidden": [200, 200]} if model.kind == "mlp" else {"kind": "linear"})


def _segments(job: Job) -> dict[str, Table]:
    source = job.data.source
    applies = {
        "rows": job.data.generated,
        "target": source == "quadratic",
        "labels": not job.data.generated,
        "amount": not job.data.generated,
        "shift": source != "quadratic",
        "scale": source != "quadratic",
    }
    for name, segment in job.segments.items():
        for key, allowed in applies.items():
            if not allowed and getattr(segment, key) is not None:
                fix = {"rows": "Use amount.", "amount": "Use rows."}.get(key, "Remove it.")
                raise KeyProblem(
                    f"segments.{name}.{key}", f'does not apply to source "{source}". {fix}'
                )
        if source not in ("npz", "quadratic") and max(segment.labels or [0]) > 9:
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
    if job.clients > MAX_CLIENTS:
        largest = max(job.segments, key=lambda name: job.segments[name].clients)
        raise KeyProblem(
            f"segments.{largest}.clients",
            f"a fleet of {job.clients:,} clients is past the limit, {MAX_CLIENTS:,}.",
        )


def _check_round(job: Job) -> None:
    rules = job.round
    for key, value in (("min_clients", rules.min_clients), ("clients", rules.clients or 0)):
        if value > job.clients:
            raise KeyProblem(
                f"round.{key}", f"must be at most the fleet's {job.clients} clients, not {value}."
            )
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
    cohort = min(job.clients, (rules.clients or job.clients) * rules.over_select)
    if job.clock == "wall" and cohort > MAX_WALL_COHORT:
        raise KeyProblem(
            "round.clients",
            f"the wall clock invites at most {MAX_WALL_COHORT:,} clients a round. "
            'Lower it, or use clock = "virtual".',
        )
    stages = rules.deadline.from_round if isinstance(rules.deadline, DeadlineRule) else None
    always_limited = rules.deadline and "none" not in (stages or {}).values()
    if rules.slowed and not (rules.slowdown or always_limited):
        raise KeyProblem("round.slowed", "needs a round.deadline to miss, or a round.slowdown.")


def _check_gates(job: Job) -> None:
    if any(segment.trace for segment in job.segments.values()):
        return  # Checked once the traces have been read.
    rules = job.round
    gates = sorted({gate for segment in job.segments.values() for gate in segment.gates})
    for gate in rules.require or []:
        if gate not in gates:
            hint = suggest(gate, gates) if gates else "Add it under [segments.NAME.gates]."
            raise KeyProblem("round.require", f"no segment has a gate {gate!r}. {hint}")


def _check_length(job: Job) -> None:
    is_buffered = "fedbuff" in job.algorithm.name
    if job.rounds and not is_buffered:
        return
    if not (job.rounds or job.duration):
        raise KeyProblem("rounds", 'is missing. Give rounds = 100, or duration = "7d", or both.')
    for name, segment in job.segments.items():
        key = "seconds_per_step" if segment.seconds_per_row is None else "seconds_per_row"
        speed = getattr(segment, key)
        if isinstance(speed, Distribution):
            speed = speed.median or speed.high or 0.0
        if not job.round.interval and (min(speed) if isinstance(speed, list) else speed) == 0:
            raise KeyProblem(
                f"segments.{name}.{key}",
                "at 0 a client would take every turn of fedbuff, and time would stand still."
                if is_buffered
                else "at 0 a round can take no time, so duration may never pass. "
                "Set rounds or round.interval too.",
            )


def _check_model_cost(job: Job) -> None:
    by_row = (each.capacity or each.seconds_per_row is not None for each in job.segments.values())
    if job.model.cost != 1 and not any(by_row):
        raise KeyProblem(
            "model.cost", "scales seconds_per_row and capacity, and no segment has them. Remove it."
        )
