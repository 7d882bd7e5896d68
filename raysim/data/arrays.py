"""A user's arrays, from a file or from Python, checked and put into the types that raysim keeps."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from raysim.data.records.form import IGNORED
from raysim.data.records.records import Records
from raysim.data.records.scan import MAX_CLASSES, check_model_takes, scanned
from raysim.data.records.sources import Columns
from raysim.data.shards import Dataset, Inputs, Owners
from raysim.job.schema.model import Model
from raysim.util.arrays import Array, Ints
from raysim.util.errors import InputError

MAX_TOKENS = 10_000_000
Pair = tuple[Inputs, Array]
# Each optional array, and those that it makes no sense without.
_NEEDS = {
    "x_test": ("y_test",),
    "y_test": ("x_test",),
    "client": (),
    "client_test": ("client", "x_test"),
    "segment": ("client",),
}


def from_arrays(arrays: Mapping[str, Any], where: str, model: Model) -> Dataset:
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
        (x, y), test = _alike((x, y), test, where, model)
    return Dataset(x, y, test, _owners(arrays, where) if "client" in arrays else None)


def _alike(train: Pair, test: Pair, where: str, model: Model) -> tuple[Pair, Pair]:
    """Training and test rows, as one kind of thing."""
    if isinstance(train[0], Records) or isinstance(test[0], Records):
        x, y, _ = concatenated([train, test], [where, f"{where}'s test set"], model)
        cut = len(train[1])
        return (x[:cut], y[:cut]), (x[cut:], y[cut:])
    for name, one, other in (("x", train[0], test[0]), ("y", train[1], test[1])):
        if (one.shape[1:], one.dtype.kind) != (other.shape[1:], other.dtype.kind):
            raise InputError(f"{where}: {name}_test differs from {name} in a row's shape or type.")
    wider = np.result_type(train[0], test[0])
    return (train[0].astype(wider, copy=False), train[1]), (
        test[0].astype(wider, copy=False),
        test[1],
    )


def checked_pair(
    x: Any, y: Any, where: str, model: Model, names: tuple[str, str] = ("x", "y")
) -> Pair:
    """x as float32 or tokens. y as labels, [rows] or [rows, *positions], or as float targets."""
    if isinstance(x, Records):
        return x, y
    x, y = numbers_in(x, f"{where}: {names[0]}"), numbers_in(y, f"{where}: {names[1]}")
    if len(x) != len(y):
        raise InputError(f"{where}: {names[0]} has {len(x):,} rows and {names[1]} has {len(y):,}.")
    return _features(x, f"{where}: {names[0]}", model), _targets(y, f"{where}: {names[1]}", model)


def concatenated(pairs: list[Pair], wheres: list[str], model: Model) -> tuple[Inputs, Array, Ints]:
    """x, y, and the number of the pair that each row came from."""
    which = np.repeat(np.arange(len(pairs)), [len(y) for _, y in pairs])
    filled = [(pair, where) for pair, where in zip(pairs, wheres, strict=True) if len(pair[1])]
    if any(isinstance(x, Records) for x, _ in pairs):
        filled = [(_as_records(*pair, where, model), where) for pair, where in filled]
    first, first_where = filled[0]
    for pair, where in filled:
        if _form_of(*pair) != _form_of(*first):
            raise InputError(
                f"{where}: has {_form_of(*pair)}; {first_where} has {_form_of(*first)}."
            )
    xs: list[Any] = [x for (x, _), _ in filled]
    x = Records.joined(xs) if isinstance(xs[0], Records) else np.concatenate(xs)
    if isinstance(x, Records):
        check_model_takes(x.form, first_where, model)
    return x, np.concatenate([y for (_, y), _ in filled]), which


def with_targets(x: Inputs, y: Array, are_classes: bool, where: str) -> Pair:
    """With float targets as [rows, values], or else taken as classes."""
    if y.dtype.kind != "f":
        return x, y
    if not are_classes:
        return x, y.reshape(len(y), math.prod(y.shape[1:]))
    if len(bad := y[(y % 1 != 0) | (y < 0) | (y >= MAX_CLASSES)]):
        raise InputError(
            f"data.task: {where} has the target {bad[0]:g}, and classes are whole numbers from 0 "
            f"to {MAX_CLASSES - 1:,}."
        )
    labels = y[:, 0].astype(np.int64) if y.shape[1:] == (1,) else _as_positions(y)
    if not isinstance(x, Records):
        return x, labels
    form = replace(x.form, targets="label" if labels.ndim == 1 else "positions")
    return replace(x, form=form), labels


def _as_positions(y: Array) -> Array:
    """Masks often come with an axis for their one channel."""
    return (y[:, 0] if y.ndim > 3 and y.shape[1] == 1 else y).astype(np.int64)


def _as_records(x: Inputs, y: Array, where: str, model: Model) -> Pair:
    return (x, y) if isinstance(x, Records) else scanned(Columns(x, y), where, model)


def _form_of(x: Inputs, y: Array) -> str:
    if isinstance(x, Records):
        return f"{x.form} {list(y.shape[1:])}" if y.dtype.kind == "f" else str(x.form)
    return " and ".join(
        f"{name} as {'integers' if each.dtype.kind == 'i' else 'floats'} {list(each.shape[1:])}"
        for name, each in (("x", x), ("y", y))
    )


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
        raise InputError(f"{what} has no rows.")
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
    if model.is_external and x.dtype.kind == "i":
        return narrowest(x)
    return np.ascontiguousarray(x, np.float32)


def _targets(y: Array, what: str, model: Model) -> Array:
    if y.dtype.kind == "f":
        return (y[:, None] if y.ndim == 1 else y).astype(np.float32)
    by_position = y.size > len(y)
    if by_position and model.is_external:
        labels = y[y != IGNORED] if y.dtype.kind == "i" else y
        if not labels.size or labels.min() < 0 or int(labels.max()) >= MAX_CLASSES:
            raise InputError(
                f"{what} must hold labels from 0 to {MAX_CLASSES - 1:,}, with {IGNORED} at the "
                "positions to ignore."
            )
        return _as_positions(y)
    if y.size == len(y) and set(np.unique(y).tolist()) == {-1, 1}:
        raise InputError(f"{what} holds -1 and 1. Classes count from 0, so make them 0 and 1.")
    if y.size != len(y) or y.min() < 0 or int(y.max()) >= MAX_CLASSES:
        hint = " A label for each position needs a model of your own." if by_position else ""
        raise InputError(
            f"{what} holds integers, so it must be one label a row, from 0 to "
            f"{MAX_CLASSES - 1:,}. Save values, or several labels a row, as floats.{hint}"
        )
    return y.ravel().astype(np.int64)


def _owners(arrays: Mapping[str, Array], where: str) -> Owners:
    names, train = _names(arrays, "client", "x", where)
    test = segments = None
    if "client_test" in arrays:
        tested, rows = _names(arrays, "client_test", "x_test", where)
        numbers = {name: at for at, name in enumerate(dict.fromkeys([*names, *tested]))}
        test = np.array([numbers[name] for name in tested])[rows]
        if "segment" in arrays and len(numbers) > len(names):
            raise InputError(
                f"{where}: client_test names {[*numbers][-1]!r}, which has no training row and so "
                "no segment. Give it one, or remove its test rows."
            )
        names = [*numbers]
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
