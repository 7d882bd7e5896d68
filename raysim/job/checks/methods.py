"""A job held against what its methods declare: their parameters, conflicts and schedule."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from raysim.job.checks.asynchronous import check_no_rounds
from raysim.job.checks.personal import resolve_personalization
from raysim.job.checks.privacy import resolve_privacy
from raysim.job.checks.rates import resolve_rates
from raysim.job.explain import explain
from raysim.job.schema.job import Compression, Job, Local, Round, Server
from raysim.job.schema.registry import (
    SELECTORS,
    SERVER_OPTIMIZERS,
    WEIGHTINGS,
    algorithm_parameters,
    borrowed_by,
    built_in,
    fields_of,
)
from raysim.job.schema.values import KeyProblem, filled, is_reference
from raysim.job.user_code.methods import Methods, Named, methods_of
from raysim.util.errors import suggest


def resolve_methods(job: Job, users: bool) -> Job:
    """The job with what its methods fill in.

    It is called without `users` when the job is read, and with them before it runs: their files
    may import torch, and a bad job is to be refused at once.
    """
    if len(set(job.algorithm.name)) < len(job.algorithm.name):
        raise KeyProblem("algorithm.name", "names a rule twice. Keep one.")
    job = job.model_copy(update={"round": _round(job.round)})
    methods = methods_of(job, users)
    check_conflicts(methods, ["privacy"] if job.privacy else [])
    changes = {
        "algorithm": _algorithm(job, methods),
        "local": _local(job, methods),
        "round": _round(_with_own_selection(job.round, methods)),
        "server": _server(job.server),
        "compression": _compression(job.compression or Compression()),
    }
    job = resolve_rates(job.model_copy(update=changes))  # A rule may have set a rate.
    methods = methods_of(job, users)
    check_conflicts(methods, ["privacy"] if job.privacy else [])
    check_job(methods.all, job)
    if users or not job.has_users_methods:
        _check_segment_keys_are_used(job, methods)
    job = resolve_privacy(job, methods.schedule)
    if methods.schedule.method.asynchronous:
        check_no_rounds(job, methods.schedule.name)
    is_whole = users or not job.has_users_methods
    personalization = resolve_personalization(job, methods.personal, is_whole)
    return job.model_copy(update={"personalization": personalization})


def check_job(methods: Iterable[Named], job: Job) -> None:
    tables = job.as_dict()
    for each in methods:
        if reason := each.method.check_job(tables):
            raise KeyProblem(each.key, f"{each.name} {reason}")


def check_conflicts(methods: Methods, besides: Iterable[str]) -> None:
    """`besides` are the other things in use that a method's `conflicts` can name."""
    for each in methods.all:
        for other in (*(one.name for one in methods.all), *besides):
            if other != each.name and (reason := each.method.conflicts.get(other)):
                raise KeyProblem(each.key, f"{each.name} cannot go with {other}: {reason}.")


def _check_segment_keys_are_used(job: Job, methods: Methods) -> None:
    borrowed = [key for each in methods.algorithms for key in borrowed_by(type(each.method))]
    for key, needed in (
        ("width", "heterofl or fedrolex"),
        ("region", 'algorithm.name = "regions"'),
    ):
        for name, segment in job.segments.items():
            if getattr(segment, key) and f"{key}s" not in borrowed:
                raise KeyProblem(f"segments.{name}.{key}", f"needs {needed}. Remove it.")


def _algorithm(job: Job, methods: Methods) -> Any:
    keys = job.algorithm
    for each in methods.algorithms:
        if own := each.method.own_weighting:
            if not isinstance(own, str) or own not in WEIGHTINGS:
                hint = suggest(str(own), WEIGHTINGS)
                raise KeyProblem(each.key, f"{each.name}.own_weighting cannot be {own!r}. {hint}")
            if keys.weighting not in ("samples", own):
                raise KeyProblem(
                    "algorithm.weighting",
                    f"{each.name} has its own weights, {own}. Remove the key.",
                )
            keys = keys.model_copy(update={"weighting": own})
    if keys.args is not None and not any(map(is_reference, keys.name)):
        raise KeyProblem("algorithm.args", "unknown key. Write a parameter beside the name.")
    defaults = {}
    for key, parameter in algorithm_parameters().items():
        if owners := parameter.owners_in([*keys.name, keys.weighting]):
            defaults[key] = parameter.defaults[owners[0]]
        elif getattr(keys, key) is not None:
            raise KeyProblem(
                f"algorithm.{key}",
                f"belongs to {' and '.join(parameter.defaults)}, and this job uses "
                f"{' and '.join(keys.name)} with {keys.weighting} weights. Remove it.",
            )
    return filled(keys, defaults)


def _local(job: Job, methods: Methods) -> Local:
    local = filled(job.local, {"trainer": "stacked" if job.model.always_stacks else "auto"})
    for each in methods.algorithms:
        local = local.model_copy(update=_local_keys(each))
    if local.optimizer == "adam" and local.momentum:
        raise KeyProblem("local.momentum", "applies to sgd, not to adam. Remove it.")
    if local.steps and local.epochs:
        raise KeyProblem(
            "local.steps",
            "contradicts local.epochs. Keep one: --set local.epochs=none removes that key.",
        )
    return local if local.steps else filled(local, {"epochs": 1})


def _local_keys(rule: Named) -> dict[str, Any]:
    """The keys that a rule overrules, checked. Its steps or epochs replace both of the job's."""
    try:
        own = Local.model_validate(rule.method.local_keys)
    except ValidationError as error:
        key, problem = explain(error, Local)
        raise KeyProblem(rule.key, f"{rule.name}.local_keys: {key}: {problem}") from None
    keys = own.model_fields_set | ({"steps", "epochs"} if own.steps or own.epochs else set())
    return {key: getattr(own, key) for key in keys}


def _compression(keys: Compression) -> Compression | None:
    if keys.top_k is not None:
        return filled(keys, {"error_feedback": True})
    if keys.error_feedback is not None:
        raise KeyProblem("compression.error_feedback", "applies only to top_k. Remove it.")
    return keys if keys.bits else None


def _server(keys: Server) -> Server:
    fields = fields_of(built_in(SERVER_OPTIMIZERS[keys.optimizer]))
    for key in keys.model_dump(exclude_none=True, exclude={"optimizer", *fields}):
        raise KeyProblem(f"server.{key}", f"does not apply to {keys.optimizer}. Remove it.")
    return filled(keys, {key: field.default for key, field in fields.items()})


def _with_own_selection(keys: Round, methods: Methods) -> Round:
    for each in methods.algorithms:
        if own := each.method.own_selection:
            if not isinstance(own, str) or own not in SELECTORS:
                hint = suggest(str(own), SELECTORS)
                raise KeyProblem(each.key, f"{each.name}.own_selection cannot be {own!r}. {hint}")
            if keys.selection not in ("uniform", own):
                raise KeyProblem(
                    "round.selection", f"{each.name} has its own selection, {own}. Remove the key."
                )
            if keys.clients:  # Otherwise there is nothing to select.
                keys = keys.model_copy(update={"selection": own})
    return keys


def _round(keys: Round) -> Round:
    if keys.carries:
        keys = filled(keys, {"max_staleness": 5})
    elif keys.max_staleness:
        raise KeyProblem("round.max_staleness", 'applies only to stragglers = "carry". Remove it.')
    place = SELECTORS.get(keys.selection)
    if place and keys.selection != "uniform" and not keys.clients:
        raise KeyProblem(
            "round.selection",
            f"{keys.selection} needs round.clients; without it every eligible client is invited.",
        )
    if not (place and "candidates" in fields_of(built_in(place))):
        if keys.candidates:
            raise KeyProblem("round.candidates", "applies only to power-of-choice. Remove it.")
        return keys
    if keys.candidates and keys.candidates < keys.places:
        raise KeyProblem("round.candidates", f"must be at least the {keys.places} invited.")
    return filled(keys, {"candidates": 2 * keys.places})
