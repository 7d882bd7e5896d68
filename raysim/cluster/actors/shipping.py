"""A job's objects, packed for actors that may not be able to import their code.

A user's own modules go whole. The files that a job names go as text, as they do in the job. An
installed package goes by name, with the folder in which it was found.
"""

import contextlib
import io
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ray import cloudpickle

from raysim.job.user_code import sources
from raysim.job.user_code.pickling import reduced
from raysim.job.user_code.tracebacks import is_on_every_path, is_users_file
from raysim.util.errors import InputError


class Parcel:
    """Ray pickles it in place of the value, and an actor is handed the value itself."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        # A module that holds a lock, say, cannot go whole. An actor may yet be able to import it.
        with contextlib.suppress(Exception):
            return self._packed(whole=_users_modules())
        try:
            return self._packed(whole={})
        except Exception as error:
            raise InputError(
                f"What was given to raysim.run cannot be sent to an actor: {error}. Pass a "
                "function that makes it, or use actors=0."
            ) from None

    def _packed(self, whole: dict[str, types.ModuleType]) -> tuple[Any, ...]:
        # Arrays stay out of the pickle, so that actors read them in Ray's store with no copy.
        file, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
        pickler = _Pickler(file, arrays)
        with _by_value(whole):
            pickler.dump(self._value)  # type: ignore[no-untyped-call]
        pickled = pickle.PickleBuffer(file.getbuffer())
        return _opened, (_folders(whole), sources.packages_of(pickler.modules), pickled, arrays)


class _Pickler(cloudpickle.CloudPickler):
    def __init__(self, file: io.BytesIO, arrays: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, protocol=5, buffer_callback=arrays.append)  # type: ignore[no-untyped-call]
        self.modules: set[str] = set()  # that its classes and functions come from

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType):
            self.modules.add(str(obj.__module__))
        own = reduced(obj)
        return super().reducer_override(obj) if own is NotImplemented else own  # type: ignore[no-untyped-call]


def _opened(folders: list[str], packages: sources.Packages, pickled: Any, arrays: Any) -> Any:
    sources.add_packages(packages)
    # After the standard library, which a user's statistics.py must not hide.
    installed = sysconfig.get_path("purelib")
    at = sys.path.index(installed) if installed in sys.path else len(sys.path)
    sys.path[at:at] = [folder for folder in folders if folder not in sys.path]
    try:
        return pickle.loads(pickled, buffers=arrays)
    except ModuleNotFoundError as error:
        raise InputError(
            f"An actor cannot import {error.name}, which the job's objects need. "
            "Install it on every node."
        ) from None


def _loaded() -> Iterator[tuple[str, types.ModuleType, str]]:
    """Each module that was imported from a file, with its name and that file."""
    for name, module in list(sys.modules.items()):
        own = getattr(module, "__dict__", {})
        file, is_carried = own.get("__file__"), name.startswith(sources.PREFIX)
        if isinstance(file, str) and own.get("__name__") == name and not is_carried:
            yield name, module, file


def _users_modules() -> dict[str, types.ModuleType]:
    return {
        name: module
        for name, module, file in _loaded()
        if file.endswith(".py") and is_users_file(file)
    }


def _folders(whole: dict[str, types.ModuleType]) -> list[str]:
    """The entries of `sys.path` that an actor lacks, and needs for the modules that go by name."""
    files = [
        Path(file).resolve()
        for name, _, file in _loaded()
        if name not in whole and not is_on_every_path(file)
    ]
    folders = (Path(entry).resolve() for entry in sys.path)
    return [str(each) for each in folders if any(file.is_relative_to(each) for file in files)]


@contextlib.contextmanager
def _by_value(modules: dict[str, types.ModuleType]) -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    added = [module for name, module in modules.items() if name not in already]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
