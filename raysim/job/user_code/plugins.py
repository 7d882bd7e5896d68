"""A user's own classes, named as "file.py:Name".

The file's text travels inside the job, so an actor on any node can run it with no shared disk.
"""

import dataclasses
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from raysim.job.schema.job import Job
from raysim.job.schema.values import is_reference
from raysim.job.user_code.sources import import_from
from raysim.job.user_code.tracebacks import described
from raysim.util.errors import InputError, suggest

T = TypeVar("T")


def instantiate(
    job: Job, key: str, names: Iterable[str], parameters: dict[str, Any], base: type[T]
) -> list[T]:
    """An object for each of `names` that is a reference, given the parameters that it declares."""
    kinds = [_class(job, key, name, base) for name in names if is_reference(name)]
    fields = [
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        for kind in kinds
    ]
    known = [name for own in fields for name in own]
    section = key.partition(".")[0]
    for name in (parameters.keys() & (job.algorithm.args or {}).keys()) - set(known):
        hint = suggest(name, known) if known else "Declare it as a field of a dataclass."
        raise InputError(f"{section}.{name}: no rule takes it. {hint}")
    made = []
    for kind, own in zip(kinds, fields, strict=True):
        try:
            made.append(kind(**{name: parameters[name] for name in own if name in parameters}))
        except Exception as error:
            raise InputError(f"{key}: {kind.__name__} cannot be made: {error}") from None
    return made


def find(job: Job, key: str, reference: str) -> Any:
    """The function or class that a key names, or the object that was given for it in Python."""
    if not is_reference(reference):
        if key not in job.given:
            argument = "model" if key == "model.kind" else key.split(".")[1]
            raise InputError(
                f'{key}: "python" stands for an object that a job file cannot hold. '
                f"Pass it from Python, as {argument}=..."
            )
        return job.given[key]
    path, _, name = reference.rpartition(":")
    module = _module(job, key, path)
    if not callable(found := getattr(module, name, None)):
        own = [
            each
            for each, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise InputError(f"{key}: {path} has no function or class {name}. {suggest(name, own)}")
    return found


def _class(job: Job, key: str, reference: str, base: type[T]) -> type[T]:
    path, _, name = reference.rpartition(":")
    kinds = {
        each: value
        for each, value in vars(_module(job, key, path)).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if name not in kinds:
        raise InputError(
            f"{key}: {path} has no subclass of raysim.{base.__name__} called {name}. "
            f"{suggest(name, kinds) if kinds else ''}".rstrip()
        )
    return kinds[name]


def _module(job: Job, key: str, path: str) -> types.ModuleType:
    try:
        return import_from(job.sources, Path(path))
    except (Exception, SystemExit) as error:
        raise InputError(f"{key}: {path} cannot be run: {described(error)}") from None
