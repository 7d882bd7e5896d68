"""Which parameters each method takes, and which methods cannot go together, and why."""

from typing import Any

from raysim.job.schema.job import (
    ALGORITHM_KEYS,
    KEEPERS,
    Algorithm,
    Compression,
    Job,
    Local,
    Round,
    Server,
)
from raysim.job.schema.values import KeyProblem, filled, is_reference

_ADAPTIVE = {"lr": 0.01, "momentum": 0.9, "beta2": 0.99, "tau": 0.001}
_SERVER_KEYS: dict[str, dict[str, Any]] = {
    "sgd": {"lr": 1.0},
    "momentum": {"lr": 1.0, "momentum": 0.9},
    "adam": _ADAPTIVE,
    "yogi": _ADAPTIVE,
}
_OWN_WEIGHTING = {"mifa": "population", "fedstale": "fedau"}
_MEMORIES = ("mifa", "fedvarp", "fedstale")
_UNSOUND = [
    (_MEMORIES, _MEMORIES, "each keeps the clients' last updates in its own way"),
    (_MEMORIES, ["scaffold"], "both stand in for absent clients, who would count twice"),
    (_MEMORIES, ["fednova"], "the remembered updates would not be normalised"),
    (["fedsgd"], ["fedprox", "fedbss", "fednova"], "with a single step the other changes nothing"),
    (["fednova"], ["population", "fedau", "segments"], "its τ_eff needs weights that sum to 1"),
    (
        ["fedbuff"],
        [*_MEMORIES, *KEEPERS, "scaffold"],
        "a client's state assumes one update a round",
    ),
    (["fedbuff"], ["fednova", "fedbss", "fedau", "segments"], "it is defined for whole rounds"),
    (["ditto"], ["fedper"], "each keeps a client's own model in its own way"),
    (["fedper"], ["fedprox", "scaffold"], "the client's own layers would be steered too"),
    (["fednova"], ["local Adam"], "its normalisation holds for SGD only"),
    (["scaffold option 2"], ["local Adam"], "an Adam update is no sum of gradients; use option 1"),
    (["scaffold option 2"], ["fedprox"], "the pull would leak into the controls; use option 1"),
]


def resolve_methods(job: Job) -> dict[str, Any]:
    """The job's tables that the choice of methods fills in."""
    algorithm = _algorithm(job.algorithm)
    _check_together(job, algorithm)
    _check_operations(job)
    if "fedbuff" in algorithm.name:
        _check_no_rounds(job)
    return {
        "algorithm": algorithm,
        "local": _local(job),
        "server": _server(job.server),
        "round": _round(job.round),
        "compression": _compression(job),
    }


def _algorithm(keys: Algorithm) -> Algorithm:
    if len(set(keys.name)) < len(keys.name):
        raise KeyProblem("algorithm.name", "names a rule twice. Keep one.")
    for name in set(keys.name) & set(_OWN_WEIGHTING):
        own = _OWN_WEIGHTING[name]
        if keys.weighting not in ("samples", own) and len(set(keys.name) & set(_MEMORIES)) == 1:
            raise KeyProblem(
                "algorithm.weighting", f"{name} has its own weights, {own}. Remove it."
            )
        keys = keys.model_copy(update={"weighting": own})
    taken = {
        k: v
        for name in (*keys.name, keys.weighting)
        for k, v in ALGORITHM_KEYS.get(name, {}).items()
    }
    has_own_rules = any(map(is_reference, keys.name))
    if keys.args is not None and not has_own_rules:
        raise KeyProblem("algorithm.args", "unknown key. Write a parameter beside the name.")
    for owner, own_keys in ALGORITHM_KEYS.items():
        for key in own_keys:
            if key not in taken and getattr(keys, key) is not None:
                raise KeyProblem(
                    f"algorithm.{key}",
                    f"belongs to {owner}, and this job uses {' and '.join(keys.name)} with "
                    f"{keys.weighting} weights. Remove it.",
                )
    return filled(keys, taken)


def _check_together(job: Job, keys: Algorithm) -> None:
    used = [*keys.name, keys.weighting]
    used += ["local Adam"] * (job.local.optimizer == "adam") + ["scaffold option 2"] * (
        keys.option == 2
    )
    for firsts, seconds, reason in _UNSOUND:
        for first in (name for name in used if name in firsts):
            for second in (name for name in used if name in seconds and name != first):
                raise KeyProblem("algorithm.name", f"{first} cannot go with {second}: {reason}.")
    if {"fednova", "fedprox"} <= set(used):
        if job.local.momentum:
            raise KeyProblem("local.momentum", "fednova with fedprox is derived without it.")
        if job.local.lr * (keys.mu or 0) > 1:
            raise KeyProblem("algorithm.mu", "with fednova, local.lr × mu must be at most 1.")
    if "fedbss" in used and job.local.steps:
        raise KeyProblem("local.steps", "fedbss chooses rows by epoch. Use local.epochs.")
    if "fedbss" in used and job.data.source == "quadratic":
        raise KeyProblem("algorithm.name", "fedbss needs classes, and quadratic data has none.")


def _check_operations(job: Job) -> None:
    for name, segment in job.segments.items():
        required = job.required_gates(name)
        for gate in segment.relax.gates if segment.relax and required is not None else []:
            if gate not in (required or []):
                raise KeyProblem(f"segments.{name}.relax.gates", f"{gate} is not required anyway.")


def _check_no_rounds(job: Job) -> None:
    """FedBuff's `round` keys are `clients`, `require`, and a fixed deadline for each client."""
    keys = job.round.model_dump(exclude_defaults=True, exclude={"clients", "require", "stragglers"})
    unused = [
        f"round.{key}" for key in keys if not isinstance(keys[key], float) or key != "deadline"
    ]
    for name, segment in job.segments.items():
        unused += [f"segments.{name}.dedicated"] * bool(segment.dedicated)
        unused += [f"segments.{name}.relax"] * bool(
            segment.relax and segment.relax.when == "lagging"
        )
    for key in unused:
        fix = (
            "Give one fixed deadline."
            if key == "round.deadline"
            else f"Remove it, or --set {key}=none."
        )
        raise KeyProblem(key, f"fedbuff has no rounds for this to act on. {fix}")


def _local(job: Job) -> Local:
    local = filled(job.local, {"trainer": "stacked" if job.model.always_stacks else "auto"})
    if local.optimizer == "adam" and local.momentum:
        raise KeyProblem("local.momentum", "applies to sgd, not to adam. Remove it.")
    if "fedsgd" in job.algorithm.name:
        return local.model_copy(update={"steps": 1, "epochs": None, "batch_size": "all"})
    if local.steps and local.epochs:
        raise KeyProblem(
            "local.steps",
            "contradicts local.epochs. Keep one: --set local.epochs=none removes that key.",
        )
    return local if local.steps else filled(local, {"epochs": 1})


def _compression(job: Job) -> Compression | None:
    keys = job.compression or Compression()
    if keys.top_k is None:
        if keys.error_feedback is not None:
            raise KeyProblem("compression.error_feedback", "applies only to top_k. Remove it.")
        return keys if keys.bits else None
    keys = filled(keys, {"error_feedback": True})
    if keys.error_feedback and "fedbuff" in job.algorithm.name:
        raise KeyProblem(
            "compression.top_k",
            "its error feedback assumes one update a round, and fedbuff has no rounds. "
            "Set compression.error_feedback = false.",
        )
    return keys


def _server(keys: Server) -> Server:
    taken = _SERVER_KEYS[keys.optimizer]
    for key in keys.model_dump(exclude_none=True, exclude={"optimizer", *taken}):
        raise KeyProblem(f"server.{key}", f"does not apply to {keys.optimizer}. Remove it.")
    return filled(keys, taken)


def _round(keys: Round) -> Round:
    if keys.selection != "uniform" and not is_reference(keys.selection) and not keys.clients:
        raise KeyProblem(
            "round.selection",
            f"{keys.selection} needs round.clients; without it every eligible client is invited.",
        )
    if keys.selection != "power-of-choice":
        if keys.candidates:
            raise KeyProblem("round.candidates", "applies only to power-of-choice. Remove it.")
        return keys
    if keys.candidates and keys.candidates < keys.places:
        raise KeyProblem("round.candidates", f"must be at least the {keys.places} invited.")
    return filled(keys, {"candidates": 2 * keys.places})
