"""The user's callbacks, which see each round's row in the calling process and can stop the run."""

import bdb
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from raysim.engine.messages import Callback, Row
from raysim.job.schema.values import listed
from raysim.job.user_code.tracebacks import described
from raysim.util.errors import CallbackError, InputError

Callbacks = Iterable[Callable[[Row], Any]] | Callable[[Row], Any] | None


def checked_callbacks(callbacks: Callbacks) -> list[Callable[[Row], Any]]:
    given: list[Any] = [] if callbacks is None else listed(callbacks)
    for each in given:
        if not callable(each):
            raise InputError(f"callbacks: must be functions of a row, not {type(each).__name__}.")
    return given


def as_one(
    callbacks: list[Callable[[Row], Any]], labels: Mapping[str, Any] | None = None
) -> Callback | None:
    """For one run. `labels` are added to each row, to say which of a sweep's runs it is."""
    last_round, stops = 0, False

    def call_all(row: Row) -> bool:
        nonlocal last_round, stops
        # After a fault, the rounds since the last checkpoint are played again.
        if row["round"] > last_round:
            last_round = row["round"]
            try:
                answers = [callback({**(labels or {}), **row}) for callback in callbacks]
            except bdb.BdbQuit:
                raise
            except Exception as error:
                raise CallbackError(
                    f"A callback failed in round {last_round}: {described(error)}"
                ) from error
            # Only True stops it: a callback that ends in `file.write(...)` returns a number.
            stops = any(isinstance(each, bool | np.bool_) and each for each in answers)
        return stops and row["round"] == last_round

    return call_all if callbacks else None
