"""A user's arrays, from a file or from Python, checked and put into the types that raysim keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raysim.data.shards import Dataset, Owners
from raysim.job.schema.model import Model
from raysim.util.arrays import Array, Ints
from raysim.util.errors import InputError

MAX_CLASSES = 100_000
MAX_TOKENS = 10_000_000
IGNORED = -100  # as a position's label; the default of torch's losses
# Each optional array, and those that it makes no sense without.
_NEEDS = {
    "x_test": ("y_test",),
    "y_test": ("x_test",),
    "client": (),
    "client_test": ("client", "x_test"),
    "segment": ("client",),
}


def from_arrays(arrays: Mapping[str, Array], where: str, model: Model) -> Dataset:
    """A data set from named arrays. `where`, a path or an argument, starts every message."""
    if not {"x", "y"} <= set(arrays) <= {"x", "y", *_NEEDS}:
        raise InputError(
            f"{where}: holds {', '.join(map(str, arrays)) or 'nothing'}. It must hold x and y, "
            "and may add x_test and y_test, and client, client_test and segment."
        )
    for name in arrays:
        for needed in _NEEDS.get(name, ()):
            if needed not in arrays:
                raise InputError(
                    f"{where}: holds {name} without {needed}. Add it, or remove {name}."
                )
    x, y = checked_pair(arrays["x"], arrays["y"], where, model)
    test = None
    if "x_test" in arrays:
        test = checked_pair(arrays["x_test"], arrays["y_test"], where, model, ("x_test", "y_test"))
        for name, train, held_out in zip("xy", (x, y), test, strict=True):
            if (train.shape[1:], train.dtype.kind) != (held_out.shape[1:], held_out.dtype.kind):
                raise InputError(
                    f"{where}: {name}_test differs from {name} in a row's shape or type."
                )
        wider = np.result_type(x, test[0])
        x, test = x.astype(wider, copy=False), (test[0].astype(wider, copy=False), test[1])
    return Dataset(x, y, test, _owners(arrays, where) if "client" in arrays else None)


def checked_pair(
    x: Any, y: Any, where: str, model: Model, names: tuple[str, str] = ("x", "y")
) -> tuple[Array, Array]:
    """x as float32 or tokens. y as labels, [rows] or [rows, positions], or as float targets."""
    x, y = numbers_in(x, f"{where}: {names[0]}"), numbers_in(y, f"{where}: {names[1]}")
    if len(x) != len(y):
        raise InputError(f"{where}: {names[0]} has {len(x):,} rows and {names[1]} has {len(y):,}.")
    return _features(x, f"{where}: {names[0]}", model), _targets(y, f"{where}: {names[1]}", model)


def narrowest(whole: Array) -> Array:
    """Whole numbers in the smallest signed type that holds them, from int16."""
    low, high = int(whole.min(initial=0)), int(whole.max(initial=0))
    fitting = (t for t in (np.int16, np.int32) if np.iinfo(t).min <= low <= high <= np.iinfo(t).max)
    return np.ascontiguousarray(whole, next(fitting, np.int64))


def numbers_in(values: Any, what: str) -> Array:
    try:
        array: Array = np.asarray(values)
    except ValueError:
        raise InputError(f"{what} has rows of different shapes. Pad them to one.") from None
    if array.ndim and not len(array):
        raise InputError(f"{what} has no rows. Every client needs one to train on.")
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        cells = np.ndenumerate(np.asarray(values, object)) if array.dtype.kind in "OU" else ()
        odd = (
            f" Its row {place[0]} holds {value!r:.40}."
            for place, value in cells
            if place and not isinstance(value, int | float | np.number)
        )
        raise InputError(f"{what} must hold numbers, with a row for each example.{next(odd, '')}")
    largest = np.finfo(np.float32).max
    if not -largest <= array.min() <= array.max() <= largest:
        usable = np.abs(array.reshape(len(array), -1)) <= largest
        row = np.flatnonzero(~usable.all(axis=1))[0]
        raise InputError(f"{what}[{row}] is not finite. Drop or fill such rows.")
    return array


def _features(x: Array, what: str, model: Model) -> Array:
    x = x[:, None] if x.ndim == 1 else x
    if model.kind == "lstm" and x.dtype.kind in "iu":
        if x.min() < 0 or x.max() >= MAX_TOKENS:
            raise InputError(
                f"{what} holds {x.min() if x.min() < 0 else x.max():,}, and the lstm's tokens are "
                f"from 0 to {MAX_TOKENS - 1:,}. Pad on the left with 0."
            )
        return narrowest(x)
    if model.is_users and x.dtype.kind == "i":
        return narrowest(x)
    return np.ascontiguousarray(x, np.float32)


def _targets(y: Array, what: str, model: Model) -> Array:
    if y.dtype.kind == "f":
        return y.reshape(len(y), -1).astype(np.float32)
    by_position = y.ndim == 2 and y.shape[1] > 1
    if by_position and model.is_users:
        labels = y[y != IGNORED] if y.dtype.kind == "i" else y
        if not labels.size or labels.min() < 0 or int(labels.max()) >= MAX_CLASSES:
            raise InputError(
                f"{what} must hold labels from 0 to {MAX_CLASSES - 1:,}, with {IGNORED} at the "
                "positions to ignore."
            )
        return y.astype(np.int64)
    if y.size == len(y) and set(np.unique(y).tolist()) == {-1, 1}:
        raise InputError(f"{what} holds -1 and 1. Classes count from 0, so make them 0 and 1.")
    if y.size != len(y) or y.min() < 0 or int(y.max()) >= MAX_CLASSES:
        hint = " A label for each position needs a model of your own." if by_position else ""
        raise InputError(
            f"{what} holds integers, so it must be one label a row, from 0 to "
            f"{MAX_CLASSES - 1:,}. Save it as floats for regression.{hint}"
        )
    return y.ravel().astype(np.int64)


def _owners(arrays: Mapping[str, Array], where: str) -> Owners:
    names, train = _names(arrays, "client", "x", where)
    test = segments = None
    if "client_test" in arrays:
        numbers = {name: number for number, name in enumerate(names)}
        tested, rows = _names(arrays, "client_test", "x_test", where)
        for name in tested:
            if name not in numbers:
                raise InputError(
                    f"{where}: client_test names {name!r}, which has no training row in client. "
                    "Give it one, or remove its test rows."
                )
        test = np.array([numbers[name] for name in tested])[rows]
    if "segment" in arrays:
        homes, rows = _names(arrays, "segment", "x", where)
        home = rows[np.unique(train, return_index=True)[1]]
        elsewhere = rows != home[train]
        if elsewhere.any():
            row = np.argmax(elsewhere)
            raise InputError(
                f"{where}: segment[{row}] puts client {names[train[row]]!r} in "
                f"{homes[rows[row]]!r}, and an earlier row in {homes[home[train[row]]]!r}. "
                "A client is in one segment."
            )
        segments = [homes[each] for each in home]
    return Owners(names, train, test, segments)


def _names(arrays: Mapping[str, Array], key: str, of: str, where: str) -> tuple[list[str], Ints]:
    """The distinct names, and each row's place among them."""
    values, rows = np.asarray(arrays[key]), len(arrays[of])
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{where}: {key} must hold a name for each of the {rows:,} rows of {of}, and its "
            f"shape is {list(values.shape)}."
        )
    places: dict[str, int] = {}
    found = np.empty(rows, np.int64)
    for row, value in enumerate(values.ravel().tolist()):
        text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        name = str(text).strip() if isinstance(text, str | int | np.integer) else ""
        if not name:
            raise InputError(f"{where}: {key}[{row}] is {value!r}. A name is text or an integer.")
        found[row] = places.setdefault(name, len(places))
    return list(places), found
