"""A user's own classes, named as "file.py:Name".

The file's text travels inside the job, so an actor on any node can run it with no shared disk.
"""

import dataclasses
import functools
import hashlib
import linecache
import sys
import traceback
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from raysim.errors import InputError, suggest
from raysim.job.schema import Job
from raysim.job.values import is_reference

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


def where_in_users_code(error: BaseException) -> str:
    """Such as ` (mine.py, line 7)`, or nothing if the error did not pass through a user's file."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("raysim_user_")
    ]
    return f" ({Path(frames[-1][0]).name}, line {frames[-1][1]})" if frames else ""


def _class(job: Job, key: str, reference: str, base: type[T]) -> type[T]:
    path, _, name = reference.rpartition(":")
    try:
        module = _module(path, job.sources[path])
    except Exception as error:
        cause = f"{type(error).__name__}: {error}{where_in_users_code(error)}"
        raise InputError(f"{key}: {path} cannot be run: {cause}") from None
    kinds = {
        each: value
        for each, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if name not in kinds:
        raise InputError(
            f"{key}: {path} has no subclass of raysim.{base.__name__} called {name}. "
            f"{suggest(name, kinds) if kinds else ''}".rstrip()
        )
    return kinds[name]


@functools.cache
def _module(path: str, source: str) -> types.ModuleType:
    module = types.ModuleType(f"raysim_user_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), vars(module))
    return module
