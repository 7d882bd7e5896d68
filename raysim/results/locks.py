"""One run at a time in a folder. The system frees a lock when its holder dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from raysim.util.errors import InputError

_DRIVER_SECONDS = 60


def sole_caller(folder: Path) -> contextlib.AbstractContextManager[None]:
    return _held(folder / ".caller.lock", 0)


def sole_sweep(folder: Path) -> contextlib.AbstractContextManager[None]:
    return _held(folder / ".sweep.lock", 0, "this sweep")


def sole_search(folder: Path) -> contextlib.AbstractContextManager[None]:
    return _held(folder / ".search.lock", 0, "this search")


def sole_driver(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Hold the driver's lock. A driver outlives a killed caller briefly, so the next one waits."""
    return _held(folder / ".driver.lock", _DRIVER_SECONDS)


@contextlib.contextmanager
def _held(file: Path, seconds: float, what: str = "a run") -> Iterator[None]:
    lock = filelock.FileLock(file, timeout=seconds)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{file.parent}: {what} is still going on there.") from None
    except NotImplementedError:
        pass  # This file system has no locks.
    try:
        yield
    finally:
        lock.release()
