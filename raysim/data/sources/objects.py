"""One set of rows from Python objects, as arrays where they can be and else as records."""

import copy
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysim.data.records.form import as_array
from raysim.data.records.scan import generator_states, scanned
from raysim.data.records.sources import Columns, Mapped, Pairs, Source
from raysim.job.schema.job import Job
from raysim.util.errors import InputError

_NO_ROWS = np.empty(0), np.empty(0)


@dataclass
class Read:
    x: Any  # an array that is yet to be checked, or `Records`
    y: Any
    owners: dict[str, list[Any]] = field(default_factory=dict)  # "client" and "segment", by row
    classes: list[str] | None = None
    notes: tuple[str, ...] = ()
    has_columns: bool = False


def is_array(value: Any) -> bool:
    return (hasattr(value, "shape") or isinstance(value, list)) and not _is_hugging_faces(value)


def is_inputs(value: Any) -> bool:
    """Whether it can be `x`: an array, or a dictionary of them."""
    is_named = isinstance(value, Mapping) and value and all(map(is_array, value.values()))
    return bool(is_named) or is_array(value)


def is_dataset(value: Any) -> bool:
    is_other = is_array(value) or isinstance(value, str | bytes | tuple | Mapping)
    return not is_other and (hasattr(value, "__getitem__") or isinstance(value, Iterable))


def of_arrays(x: Any, y: Any, where: str, job: Job) -> Read:
    stays = job.data.in_memory is not True
    y = _column(y, stays=False)
    if isinstance(x, Mapping):
        x = columns = {str(name): _column(each, stays) for name, each in x.items()}
    else:
        columns = {"x": (x := _column(x, stays))}
        if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
            return Read(x, y)
    for name, column in columns.items():
        if len(column) != len(y):
            raise InputError(f"{where}: {name} has {len(column):,} rows and y has {len(y):,}.")
    return _records(Columns(x, y), where, job)


def of_dataset(dataset: Any, where: str, job: Job) -> Read:
    if type(dataset).__name__ == "TensorDataset" and len(dataset.tensors) == 2:
        return of_arrays(dataset.tensors[0], dataset.tensors[1], where, job)
    if hasattr(dataset, "batch_sampler"):
        raise TypeError("it is a DataLoader. Give its .dataset; local.batch_size makes the batches")
    is_indexed = isinstance(dataset, Sized) and not hasattr(dataset, "__iter__")
    if not (is_indexed or (_is_hugging_faces(dataset) and isinstance(dataset, Sized))):
        return _of_rows([*dataset], where, job)
    if not len(dataset):
        return Read(*_NO_ROWS)
    every_row = (dataset[at] for at in range(len(dataset)))
    if job.data.in_memory:
        return _of_rows([*every_row], where, job)
    before, rows = generator_states(), [next(every_row)]
    if isinstance(rows[0], Mapping):
        return _of_named_columns(dataset, where, job)
    if job.data.in_memory is False:
        return _records(Pairs(dataset), where, job)
    if generator_states() == before:
        rows += every_row
    if generator_states() == before:  # A later row may be the first to draw.
        return _of_rows(rows, where, job)
    try:
        return _records(Pairs(copy.deepcopy(dataset)), where, job)
    except TypeError as error:  # An open file or a lock cannot go to an actor either.
        read = _of_rows([*rows, *every_row], where, job)
        read.notes += (f"The Dataset's random transforms were drawn only once: {error}.",)
        return read


def _of_rows(rows: list[Any], where: str, job: Job) -> Read:
    if not rows:
        return Read(*_NO_ROWS)
    if isinstance(rows[0], Mapping):
        return _of_named_columns(rows, where, job)
    if any(len(row) != 2 for row in rows):
        raise TypeError("each of its rows must be a pair, (x, y), or a dictionary")
    x, y = ([row[at] for row in rows] for at in (0, 1))
    if isinstance(x[0], Mapping):
        return _records(Columns(x, y), where, job)
    return of_arrays(x, y, where, job)


def _of_named_columns(dataset: Any, where: str, job: Job) -> Read:
    from raysim.data.sources.named_columns import NamedColumns  # which loads Pillow

    source, keys = NamedColumns.of(dataset, job.data, where), job.data
    read = _records(source, where, job)
    named = {"client": keys.client_column, "segment": keys.segment_column}
    read.owners = {role: source.column(name) for role, name in named.items() if name}
    read.classes, read.notes, read.has_columns = source.classes, (source.note,), True
    return read


def _records(source: Source, where: str, job: Job) -> Read:
    return Read(*scanned(source, where, job.model)) if len(source) else Read(*_NO_ROWS)


def _column(values: Any, stays: bool) -> Any:
    """An array; a list, if its rows differ in shape; or a mapped file, if that `stays` on disk."""
    if stays and (mapped := Mapped.of(values)):
        return mapped
    is_objects = getattr(values, "dtype", None) == np.dtype(object) and values.ndim == 1
    if not (is_objects or isinstance(values, list)):
        return as_array(values)
    rows = [as_array(row) for row in values]
    if len({row.shape for row in rows}) > 1:
        return rows
    # Among numbers, NumPy would make text of all for one word, and the word could not be named.
    is_numbers = rows and all(row.dtype.kind in "biuf" for row in rows)
    return np.stack(rows) if is_numbers else np.asarray(values, object)


def _is_hugging_faces(value: Any) -> bool:
    return hasattr(value, "column_names") and hasattr(value, "with_format")
