"""Rows from Python objects, pooled or by client."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raysim.data.arrays import Pair, checked_pair, concatenated, from_arrays
from raysim.data.shards import Dataset, Owners
from raysim.data.sources.objects import Read, is_array, is_dataset, is_inputs, of_arrays, of_dataset
from raysim.job.schema.job import Job
from raysim.job.user_code.tracebacks import described
from raysim.util.errors import InputError, some_of

_FORMS = "(x, y), (x, y, x_test, y_test), a Dataset, or (training Dataset, test Dataset)"
_PAIRS = (("x", "y"), ("x_test", "y_test"))
_COLUMN_KEYS = ("target", "client_column", "segment_column", "text_column", "drop")


@dataclass(frozen=True)
class Shard:
    """One client's rows."""

    where: str
    train: Pair
    test: Pair | None  # if it sets any apart
    classes: list[str] | None
    notes: tuple[str, ...]


def read(given: Any, job: Job) -> Dataset:
    if given is None:
        raise InputError(
            'data.source: "python" stands for data that a job file cannot hold. '
            "Pass it from Python, as data=..."
        )
    given = _splits_of(given)
    if isinstance(given, list) and given and all(map(_is_one_clients, given)):
        given = {str(number): each for number, each in enumerate(given)}
    if isinstance(given, Mapping) and not _is_named_arrays(given):
        return _by_client(given, job)
    arrays, first = _named(given, "data", job)
    return replace(from_arrays(arrays, "data", job.model), classes=first.classes, notes=first.notes)


def shard_of(given: Any, where: str, job: Job) -> Shard | None:
    """`None` if the client has no training rows."""
    if isinstance(given, list | tuple) and not given:
        return None
    arrays, first = _named(_splits_of(given), where, job)
    if arrays.keys() not in ({"x", "y"}, {"x", "y", "x_test", "y_test"}):
        raise InputError(f"{where}: must hold x and y, and may add x_test and y_test.")
    if _is_empty(arrays["x"]) and _is_empty(arrays["y"]):
        return None
    train, test = checked_pair(arrays["x"], arrays["y"], where, job.model), None
    if "x_test" in arrays and _is_empty(arrays["x_test"]) and _is_empty(arrays["y_test"]):
        test = train[0][:0], train[1][:0]
    elif "x_test" in arrays:
        test = checked_pair(arrays["x_test"], arrays["y_test"], where, job.model, _PAIRS[1])
    return Shard(where, train, test, first.classes, first.notes)


def same_classes(named: Mapping[str, list[str] | None]) -> list[str] | None:
    """The classes' names, from every part that gives any. The keys say where each part is."""
    giving = {where: classes for where, classes in named.items() if classes}
    first = next(iter(giving), "")
    for where, classes in giving.items():
        if classes != giving[first]:
            raise InputError(
                f"{where}: its classes are {some_of(classes)}, and those of {first} are "
                f"{some_of(giving[first])}, so a label would mean two things. Number the classes "
                "before the rows are split."
            )
    return giving.get(first)


def _by_client(given: Mapping[Any, Any], job: Job) -> Dataset:
    names = [str(name) for name in given]
    if not names or len(set(names)) < len(names):
        raise InputError("data: needs at least one client, and a different name for each.")
    found = (shard_of(each, f"data[{name!r}]", job) for name, each in given.items())
    shards = {client: shard for client, shard in enumerate(found) if shard}
    if not shards:
        raise InputError("data: no client has a row to train on.")
    classes = same_classes({shard.where: shard.classes for shard in shards.values()})
    notes = tuple(dict.fromkeys(note for shard in shards.values() for note in shard.notes))

    # All the training rows, and after them all the test rows.
    tests = {client: shard.test for client, shard in shards.items() if shard.test}
    clients, pairs = [*shards, *tests], [*(each.train for each in shards.values()), *tests.values()]
    x, y, which = concatenated(pairs, [shards[client].where for client in clients], job.model)
    owners, cut = np.array(clients)[which], int((which < len(shards)).sum())
    if not tests:
        return Dataset(x, y, None, Owners(names, owners), notes, classes)
    owned = Owners(names, owners[:cut], owners[cut:])
    return Dataset(x[:cut], y[:cut], (x[cut:], y[cut:]), owned, notes, classes)


def _is_named_arrays(given: Mapping[Any, Any]) -> bool:
    """As in an .npz file, and not by client, although a client may be called x."""
    return is_array(given.get("x")) or (is_inputs(given.get("x")) and is_array(given.get("y")))


def _is_empty(rows: Any) -> bool:
    return bool(rows.shape[:1] == (0,))


def _is_one_clients(value: Any) -> bool:
    if isinstance(value, Mapping):  # Otherwise it is one row.
        return _is_named_arrays(value) and is_array(value.get("y"))
    return isinstance(value, tuple) or is_dataset(value)


def _splits_of(given: Any) -> Any:
    """A Hugging Face `DatasetDict` with a split called train, as training rows and test rows."""
    if not (type(given).__name__.endswith("DatasetDict") and "train" in given):
        return given
    tests = [given[name] for name in ("test", "validation", "valid", "dev") if name in given]
    labelled = (each for each in tests if not _hides_labels(each))
    return given["train"], *itertools.islice(labelled, 1)


def _hides_labels(split: Any) -> bool:
    """As GLUE's test sets do."""
    first: dict[str, Any] = next(iter(split.with_format(None)), {})
    return first.get("label") == -1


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
    first.classes = same_classes(
        dict(zip(_parts_of(where), (r.classes for r in reads), strict=False))
    )
    for key in _COLUMN_KEYS if reads and not first.has_columns and len(first.y) else ():
        if getattr(job.data, key):
            raise InputError(f"data.{key}: the rows of {where} have no named columns. Remove it.")
    return arrays | others, first


def _parts_of(where: str) -> tuple[str, str]:
    return where, f"{where}'s test set"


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
    if isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
        return {}, [of_dataset(given, where, job)]
    if len(parts) in (1, 2) and all(map(is_dataset, parts)):
        return {}, [of_dataset(*each, job) for each in zip(parts, _parts_of(where), strict=False)]
    if len(parts) == 2 and all(isinstance(part, tuple) for part in parts):
        parts = [*parts[0], *parts[1]]
    if len(parts) in (2, 4) and all(map(is_inputs, parts)):
        return {}, [
            of_arrays(x, y, where, job) for x, y in zip(parts[::2], parts[1::2], strict=True)
        ]
    raise InputError(f"{where}: must be {_FORMS}, not {type(given).__name__}.")
