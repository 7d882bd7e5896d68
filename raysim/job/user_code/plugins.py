"""A user's own classes, named as "file.py:Name".

The file's text travels inside the job, so an actor on any node can run it with no shared disk.
"""

import types
from pathlib import Path
from typing import Any, TypeVar

from raysim.job.schema.job import Job
from raysim.job.schema.values import is_reference
from raysim.job.user_code.sources import import_from
from raysim.job.user_code.tracebacks import described
from raysim.util.errors import InputError, suggest

T = TypeVar("T")


_ARGUMENTS = {
    "model.kind": "model",
    "algorithm.name": "rules",
    "round.selection": "selector",
    "data.source": "data",
}


def argument_for(key: str) -> str:
    """The argument of `raysim.run` that takes a key's place."""
    return _ARGUMENTS.get(key, key.split(".")[1])


def find(job: Job, key: str, reference: str) -> Any:
    """The function or class that a key names, or the object that was given for it in Python."""
    if not is_reference(reference):
        if key not in job.given:
            raise InputError(
                f'{key}: "python" stands for an object that a job file cannot hold. '
                f"Pass it from Python, as {argument_for(key)}=..."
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


def find_class(job: Job, key: str, reference: str, base: type[T]) -> type[T]:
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
