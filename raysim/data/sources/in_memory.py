"""Rows from Python objects, pooled or by client."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from raysim.data.arrays import Pair, checked_pair, concatenated, from_arrays
from raysim.data.shards import Dataset, Owners
from raysim.data.sources.objects import Read, is_dataset, is_inputs, of_arrays, of_dataset
from raysim.job.schema.job import Job
from raysim.job.user_code.tracebacks import described
from raysim.util.errors import InputError

_FORMS = "(x, y), (x, y, x_test, y_test), a Dataset, or (training Dataset, test Dataset)"
_PAIRS = (("x", "y"), ("x_test", "y_test"))
_COLUMN_KEYS = ("target", "client_column", "segment_column", "text_column", "drop")


def read(given: Any, job: Job) -> Dataset:
    if given is None:
        raise InputError(
            'data.source: "python" stands for data that a job file cannot hold. '
            "Pass it from Python, as data=..."
        )
    given = _splits_of(given)
    if isinstance(given, list) and given and all(map(_is_one_clients, given)):
        given = {str(number): each for number, each in enumerate(given)}
    if not isinstance(given, Mapping) or is_inputs(given.get("x")):
        arrays, first = _named(given, "data", job)
        dataset = from_arrays(arrays, "data", job.model)
        return replace(dataset, classes=first.classes, notes=first.notes)
    names = [str(name) for name in given]
    if not names or len(set(names)) < len(names):
        raise InputError("data: needs at least one client, and a different name for each.")
    shards = {}
    for number, (name, each) in enumerate(given.items()):
        if shard := shard_of(each, where := f"data[{name!r}]", job):
            shards[number] = (*shard, where)
    if not shards:
        raise InputError("data: no client has a row to train on.")
    trains, tests, reads, wheres = map(list, zip(*shards.values(), strict=True))
    tested = [at for at, test in enumerate(tests) if test and len(test[1])]
    x, y, which = concatenated(
        [*trains, *(tests[at] for at in tested)],
        [*wheres, *(wheres[at] for at in tested)],
        job.model,
    )
    owners, cut = (
        np.array([*shards])[[*range(len(trains)), *tested]][which],
        sum(len(y) for _, y in trains),
    )
    notes = tuple(dict.fromkeys(note for each in reads for note in each.notes))
    dataset = Dataset(x, y, None, Owners(names, owners), notes, reads[0].classes)
    if all(test is None for test in tests):
        return dataset
    owned = Owners(names, owners[:cut], owners[cut:])
    return replace(dataset, x=x[:cut], y=y[:cut], test=(x[cut:], y[cut:]), owners=owned)


def shard_of(given: Any, where: str, job: Job) -> tuple[Pair, Pair | None, Read] | None:
    """One client's training rows, and its test rows if it sets any apart; `None` if it has none."""
    arrays, first = _named(_splits_of(given), where, job)
    if arrays.keys() not in ({"x", "y"}, {"x", "y", "x_test", "y_test"}):
        raise InputError(f"{where}: must hold x and y, and may add x_test and y_test.")
    if _is_empty(arrays["x"]) and _is_empty(arrays["y"]):
        return None
    train = checked_pair(arrays["x"], arrays["y"], where, job.model)
    if "x_test" not in arrays:
        return train, None, first
    if _is_empty(arrays["x_test"]) and _is_empty(arrays["y_test"]):
        return train, (train[0][:0], train[1][:0]), first
    return (
        train,
        checked_pair(arrays["x_test"], arrays["y_test"], where, job.model, _PAIRS[1]),
        first,
    )


def _is_empty(rows: Any) -> bool:
    return bool(rows.shape[:1] == (0,))


def _is_one_clients(value: Any) -> bool:
    return isinstance(value, tuple | Mapping) or is_dataset(value)


def _splits_of(given: Any) -> Any:
    """A Hugging Face `DatasetDict` with a split called train, as training rows and test rows."""
    if not (type(given).__name__.endswith("DatasetDict") and "train" in given):
        return given
    return given["train"], *[given[name] for name in ("test", "validation") if name in given][:1]


def _named(given: Any, where: str, job: Job) -> tuple[dict[str, Any], Read]:
    """The rows under the names that an .npz file has them, and what the training rows came with."""
    try:
        others, reads = _read(given, where, job)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{where}: cannot be read as rows: {described(error)}") from None
    arrays: dict[str, Any] = {}
    for (x, y), each, suffix in zip(_PAIRS, reads, ("", "_test"), strict=False):
        owners = {role + suffix: names for role, names in each.owners.items()}
        arrays |= {x: each.x, y: each.y} | owners
    arrays.pop("segment_test", None)
    first = reads[0] if reads else Read(None, None)
    for key in _COLUMN_KEYS if reads and not first.has_columns and len(first.y) else ():
        if getattr(job.data, key):
            raise InputError(f"data.{key}: the rows of {where} have no named columns. Remove it.")
    return arrays | others, first


def _read(given: Any, where: str, job: Job) -> tuple[dict[str, Any], list[Read]]:
    """The arrays that are no x or y; and the training rows, and then any test rows."""
    if isinstance(given, Mapping):
        others, reads = {str(name): each for name, each in given.items()}, list[Read]()
        for x, y in _PAIRS:
            if not {x, y} <= others.keys():
                break
            reads.append(of_arrays(others.pop(x), others.pop(y), where, job))
        return others, reads
    parts = list(given) if isinstance(given, tuple | list) else [given]
    if len(parts) in (1, 2) and all(map(is_dataset, parts)):
        return {}, [of_dataset(part, where, job) for part in parts]
    if len(parts) == 2 and all(isinstance(part, tuple) for part in parts):
        parts = [*parts[0], *parts[1]]
    if len(parts) in (2, 4) and all(map(is_inputs, parts)):
        return {}, [
            of_arrays(x, y, where, job) for x, y in zip(parts[::2], parts[1::2], strict=True)
        ]
    raise InputError(f"{where}: must be {_FORMS}, not {type(given).__name__}.")
