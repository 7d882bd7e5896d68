"""Rows from Python objects: arrays, tensors and torch Datasets, pooled or by client."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from raysim.data.arrays import checked_pair, from_arrays
from raysim.data.shards import Dataset, Owners
from raysim.job.schema.model import Model
from raysim.job.user_code.tracebacks import described
from raysim.util.arrays import Array
from raysim.util.errors import InputError

Pair = tuple[Array, Array]
_FORMS = (
    "(x, y), (x, y, x_test, y_test), a Dataset of (x, y) rows, or (training Dataset, test Dataset)"
)


def read(given: Any, model: Model) -> Dataset:
    if given is None:
        raise InputError(
            'data.source: "python" stands for data that a job file cannot hold. '
            "Pass it from Python, as data=..."
        )
    if isinstance(given, list) and given and all(map(_is_one_clients, given)):
        given = {str(number): each for number, each in enumerate(given)}
    if not isinstance(given, Mapping) or _is_array(given.get("x")):
        return from_arrays(_named(given, "data"), "data", model)
    names = [str(name) for name in given]
    if not names or len(set(names)) < len(names):
        raise InputError("data: needs at least one client, and a different name for each.")
    wheres = [f"data[{name!r}]" for name in given]
    parts = [
        shard_of(each, where, model) for each, where in zip(given.values(), wheres, strict=True)
    ]
    x, y, owners = concatenated([train for train, _ in parts], wheres)
    if all(test is None for _, test in parts):
        return Dataset(x, y, owners=Owners(names, owners))
    tests = [test or (x[:0], y[:0]) for _, test in parts]
    x_test, y_test, test_owners = concatenated([(x[:0], y[:0]), *tests], [wheres[0], *wheres])
    return Dataset(x, y, (x_test, y_test), Owners(names, owners, test_owners - 1))


def shard_of(given: Any, where: str, model: Model) -> tuple[Pair, Pair | None]:
    """One client's training rows, and its test rows if it sets any apart."""
    arrays = _named(given, where)
    if arrays.keys() not in ({"x", "y"}, {"x", "y", "x_test", "y_test"}):
        raise InputError(f"{where}: must hold x and y, and may add x_test and y_test.")
    train = checked_pair(arrays["x"], arrays["y"], where, model)
    if "x_test" not in arrays:
        return train, None
    if not (arrays["x_test"].size or arrays["y_test"].size):
        return train, (train[0][:0], train[1][:0])
    return train, checked_pair(
        arrays["x_test"], arrays["y_test"], where, model, ("x_test", "y_test")
    )


def concatenated(pairs: list[Pair], wheres: list[str]) -> tuple[Array, Array, Array]:
    """x, y, and the number of the pair that each row came from."""
    for pair, where in zip(pairs, wheres, strict=True):
        if form_of(pair) != form_of(pairs[0]):
            raise InputError(f"{where}: has {form_of(pair)}; {wheres[0]} has {form_of(pairs[0])}.")
    x, y = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
    return x, y, np.repeat(np.arange(len(pairs)), [len(each) for each, _ in pairs])


def form_of(pair: Pair) -> str:
    return " and ".join(
        f"{name} as {'integers' if each.dtype.kind == 'i' else 'floats'} {list(each.shape[1:])}"
        for name, each in zip("xy", pair, strict=True)
    )


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") or isinstance(value, list)


def _is_dataset(value: Any) -> bool:
    is_other = _is_array(value) or isinstance(value, str | bytes | tuple | Mapping)
    return not is_other and (hasattr(value, "__getitem__") or isinstance(value, Iterable))


def _is_one_clients(value: Any) -> bool:
    return isinstance(value, tuple | Mapping) or _is_dataset(value)


def _named(given: Any, where: str) -> dict[str, Array]:
    """The arrays under the names that an .npz file has them."""
    try:
        if isinstance(given, Mapping):
            return {str(name): _array(each) for name, each in given.items()}
        parts = list(given) if isinstance(given, tuple | list) else [given]
        if len(parts) in (1, 2) and all(map(_is_dataset, parts)):
            parts = [array for part in parts for array in _rows_of(part)]
        elif len(parts) == 2 and all(isinstance(part, tuple) for part in parts):
            parts = [*parts[0], *parts[1]]
        if len(parts) in (2, 4) and all(map(_is_array, parts)):
            return dict(zip(("x", "y", "x_test", "y_test"), map(_array, parts), strict=False))
    except Exception as error:
        raise InputError(f"{where}: cannot be read as rows: {described(error)}") from None
    raise InputError(f"{where}: must be {_FORMS}, not {type(given).__name__}.")


def _array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _rows_of(dataset: Any) -> list[Array]:
    if type(dataset).__name__ == "TensorDataset" and len(dataset.tensors) == 2:
        return [_array(each) for each in dataset.tensors]
    if hasattr(dataset, "batch_sampler"):
        raise TypeError("it is a DataLoader. Give its .dataset; local.batch_size makes the batches")
    is_indexed = isinstance(dataset, Sized) and not hasattr(dataset, "__iter__")
    rows = (dataset[at] for at in range(len(dataset))) if is_indexed else dataset
    pairs = []
    for row in rows:
        if isinstance(row, Mapping) or len(row) != 2:
            raise TypeError("each of its rows must be a pair, (x, y)")
        pairs.append((_array(row[0]), _array(row[1])))
    return [np.stack(each) for each in zip(*pairs, strict=True)] or [np.empty(0), np.empty(0)]
