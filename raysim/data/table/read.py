"""Read the `table` source, from the files of `data.path` or from DataFrames."""

import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from raysim.data.files import files_of
from raysim.data.shards import Dataset
from raysim.data.table.build import build
from raysim.data.table.parts import layout_of
from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.tabular.grid import MAX_CELLS, Grid
from raysim.tabular.read import read_grid
from raysim.tabular.typed import read_frame
from raysim.util.errors import InputError, NoRows, refuse_all

SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".parquet", ".xlsx", ".xlsm", ".xls")


def from_files(data: Data, model: Model) -> Dataset:
    if data.path is None:
        raise InputError(
            "data.path: is missing. Name the table's file, folder or glob: --set data.path=PATH."
        )
    layout, paths = layout_of(data), files_of(data.path, (*SUFFIXES, ".arff"))
    if Path(data.path).is_dir():  # Data sets often come with an ARFF copy of each table.
        paths = [path for path in paths if path.suffix.lower() in SUFFIXES] or paths
    names = _client_names(paths) if len(paths) > 1 and not data.client_column else None
    return _of_several(data, model, [partial(read_grid, path, layout) for path in paths], names)


def from_frames(data: Data, model: Model, given: Any) -> Dataset:
    """One DataFrame, or a mapping from each client's name to its DataFrame."""
    import pandas as pd

    layout = layout_of(data)
    if isinstance(given, pd.DataFrame):
        return build(data, model, [read_frame("the DataFrame", given, layout)], None)
    is_frames = isinstance(given, Mapping) and given
    if not (is_frames and all(isinstance(each, pd.DataFrame) for each in given.values())):
        raise InputError(
            'data: source "table" takes a DataFrame, or a dict of DataFrames by client name, '
            f"not this {type(given).__name__}."
        )
    names = [str(name).strip() for name in given]
    if len(set(names)) < len(names) or not all(names):
        raise InputError("data: as text, a client's name is empty or the same as another's.")
    readers = [
        partial(read_frame, f"the DataFrame {n!r}", each, layout) for n, each in given.items()
    ]
    return _of_several(data, model, readers, None if data.client_column else names)


def _of_several(
    data: Data, model: Model, readers: Sequence[Callable[[], Grid]], names: list[str] | None
) -> Dataset:
    """An empty table is left out. If it stands for a client, that client has no rows."""
    grids, empty, errors, cells = {}, {}, [], 0
    for at, reader in enumerate(readers):
        try:
            grids[at] = reader()
        except NoRows as error:
            empty[at] = error
            continue
        except InputError as error:
            errors.append(error)
            continue
        cells += len(grids[at].rows) * len(grids[at].columns)
        if cells > MAX_CELLS:
            raise InputError(f"data.path: the files are past the limit, {MAX_CELLS:,} cells.")
    refuse_all(errors)
    if not grids:
        raise empty[0]
    dataset = build(data, model, [*grids.values()], names and [names[at] for at in grids])
    if names and dataset.owners and not dataset.owners.segments:
        everyone = [*dataset.owners.names, *(names[at] for at in empty)]
        return replace(dataset, owners=replace(dataset.owners, names=everyone))
    return replace(
        dataset, notes=(*dataset.notes, *(f"Left out: {each}" for each in empty.values()))
    )


def _client_names(paths: list[Path]) -> list[str]:
    """The files' stems. Where those repeat, as in north/data.csv, the folders tell them apart."""
    root = os.path.commonpath([path.parent for path in paths])
    stems = [unicodedata.normalize("NFC", path.stem.strip()) for path in paths]
    if len(set(stems)) == len(paths):
        return stems
    inner = [path.relative_to(root) for path in paths]
    names = [(each.parent if len(set(stems)) == 1 else each.with_suffix("")) for each in inner]
    seen: dict[Path, Path] = {}
    for name, path in zip(names, paths, strict=True):
        if seen.setdefault(name, path) != path:
            raise InputError(
                f"data.path: {seen[name]} and {path.name} would be the same client. "
                f"Choose one kind with a glob, such as *{path.suffix}."
            )
    return [name.as_posix() for name in names]
