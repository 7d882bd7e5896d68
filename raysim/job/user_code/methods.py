"""From the names in a job to new rules, a selector and a schedule.

A name is a built-in's, "file.py:Name", or "python" for what was passed to `raysim.run`. Their base
classes lie in packages above this one, so they are typed `Any` here.
"""

import copy
from dataclasses import dataclass
from typing import Any

from raysim.job.schema.job import Job
from raysim.job.schema.method import overrides
from raysim.job.schema.registry import (
    ATTACKS,
    RULES,
    SELECTORS,
    STRAGGLERS,
    borrowed_by,
    built_in,
    fields_of,
)
from raysim.job.schema.values import GIVEN, is_reference
from raysim.job.user_code.plugins import argument_for, find, find_class
from raysim.job.user_code.slips import slip_in
from raysim.util.errors import InputError, suggest

_RULE, _SELECTOR = "rules.rule:Rule", "schedule.selection.selector:Selector"
_SCHEDULE, _ROUNDS = "schedule.schedule:Schedule", "schedule.schedule:Rounds"


@dataclass(frozen=True)
class Named:
    """A method, with the key or the argument that gave it, and what messages call it."""

    key: str
    name: str
    method: Any


@dataclass(frozen=True)
class Methods:
    weighting: Named
    algorithms: list[Named]
    selector: Named
    schedule: Named
    attacks: list[Named]
    stragglers: list[Named]

    @property
    def all(self) -> list[Named]:
        rules = [*self.attacks, *self.stragglers, *self.algorithms, self.weighting]
        return [*rules, self.selector, self.schedule]

    @property
    def personal(self) -> list[str]:
        """The names of the rules that keep a model for each client."""
        return [each.name for each in self.algorithms if overrides(each.method, "personal_models")]


def methods_of(job: Job, users: bool = True) -> Methods:
    """Without `users`, a user's own methods are left out, so that none of their code runs."""
    keys = job.algorithm
    of_segments: dict[str, dict[str, Any]] = {
        "widths": {name: each.width for name, each in job.segments.items() if each.width},
        "regions": {name: each.region or name for name, each in job.segments.items()},
        "attacks": {name: each.attack for name, each in job.segments.items() if each.attack},
    }
    parameters = keys.parameters()

    def borrowed(kind: type) -> dict[str, Any]:
        return {key: of_segments[key] for key in borrowed_by(kind) if key in of_segments}

    def named(key: str, name: str, registry: dict[str, str], base: str) -> list[Named]:
        """None for a user's that is left out; and "python" may stand for several rules."""
        is_rule = base == _RULE
        if name in registry:
            given = parameters | of_segments if is_rule else job.round.model_dump(exclude_none=True)
            return [Named(key, name, _made(key, built_in(registry[name]), given))]
        if not users:
            return []
        if name == GIVEN:
            objects, key = find(job, key, name), argument_for(key)
            made = [_copied(key, each, built_in(base)) for each in objects]
            for each in made:
                vars(each).update(borrowed(type(each)))
        else:
            kind = find_class(job, key, name, built_in(base))
            given = parameters | borrowed(kind) | (keys.args or {}) if is_rule else {}
            made = [_made(key, kind, given)]
        for each in made:
            _check_class(key, each, base)
        return [Named(key, str(each), each) for each in made]

    algorithms = [
        each for name in keys.name for each in named("algorithm.name", name, RULES, _RULE)
    ]
    if users:
        _check_args(job)
    (weighting,) = named("algorithm.weighting", keys.weighting, RULES, _RULE)
    selectors = named("round.selection", job.round.selection, SELECTORS, _SELECTOR)
    selectors = selectors or named("round.selection", "uniform", SELECTORS, _SELECTOR)
    schedules = [
        Named(each.key, each.name, each.method.own_schedule())
        for each in algorithms
        if overrides(each.method, "own_schedule")
    ]
    if job.round.schedule:
        schedules += named("round.schedule", job.round.schedule, {}, _SCHEDULE)
    if len(schedules) > 1:
        first, second, *_ = schedules
        raise InputError(f"{second.key}: {first.name} has a schedule already. Remove one.")
    schedule = schedules[0] if schedules else Named("round", "rounds", built_in(_ROUNDS)())
    if not isinstance(schedule.method, built_in(_SCHEDULE)):
        raise InputError(f"{schedule.name}.own_schedule must return a raysim.Schedule.")
    _check_class(schedule.key, schedule.method, _SCHEDULE)  # It may be a rule's own.
    if not overrides(schedule.method, "play"):
        raise InputError(f"{schedule.key}: {schedule.method} needs a method play(self, step).")
    attacked_by = {name: segment for segment, name in of_segments["attacks"].items()}
    attacks = [
        named(f"segments.{attacked_by[name]}.attack", name, ATTACKS, _RULE)[0]
        for name in ATTACKS
        if name in attacked_by
    ]
    late = job.round.stragglers
    stragglers = named("round.stragglers", late, STRAGGLERS, _RULE) if late in STRAGGLERS else []
    return Methods(weighting, algorithms, selectors[0], schedule, attacks, stragglers)


def key_of(job: Job, *rules: Any) -> str:
    """What a message about these rules begins with: the argument, if one came from Python."""
    given = {type(each) for each in job.given.get("algorithm.name", ())}
    return "rules" if given & set(map(type, rules)) else "algorithm.name"


def _check_class(key: str, method: Any, base: str) -> None:
    if slip := slip_in(method, built_in(base)):
        raise InputError(f"{key}: {method} {slip}")


def _made(key: str, kind: type, parameters: dict[str, Any]) -> Any:
    """An object of this class, given those of the parameters that it has fields for."""
    values = {
        field.name: parameters[written]
        for name, field in fields_of(kind).items()
        for written in (name, field.name)
        if written in parameters
    }
    try:
        return kind(**values)
    except Exception as error:
        raise InputError(f"{key}: {kind.__name__} cannot be made: {error}") from None


def _copied(key: str, method: Any, base: type) -> Any:
    """Every use starts from the object as it was passed, and the caller's is never changed."""
    if isinstance(method, type) and issubclass(method, base):
        raise InputError(f"{key}: {method.__name__} is a class. Pass {method.__name__}().")
    if not isinstance(method, base):
        raise InputError(f"{key}: must be a raysim.{base.__name__}, not {type(method).__name__}.")
    try:
        return copy.deepcopy(method)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{key}: {method} cannot be copied for the run: {error}") from None


def _check_args(job: Job) -> None:
    """Refuse a parameter beside the name that none of the user's classes has a field for."""
    names = [name for name in job.algorithm.name if is_reference(name)]
    kinds = [find_class(job, "algorithm.name", name, built_in(_RULE)) for name in names]
    known = [
        name for kind in kinds for key, each in fields_of(kind).items() for name in (key, each.name)
    ]
    for name in job.algorithm.args or {}:
        if name not in known:
            hint = suggest(name, known) if known else "Declare it as a field of a dataclass."
            raise InputError(f"algorithm.{name}: no rule takes it. {hint}")
