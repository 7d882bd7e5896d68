"""From tables to a `Dataset`, with notes on every choice that was made."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from raysim.data.shards import Dataset, Owners
from raysim.data.table.cells import Levels
from raysim.data.table.clients import owners_of
from raysim.data.table.inputs import gaps_in, matrix, read_input
from raysim.data.table.parts import ColumnKeys, Parts
from raysim.data.table.scaling import Scaling
from raysim.data.table.target import read_target, target_of
from raysim.data.table.texts import of_texts
from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.tabular.grid import Grid
from raysim.util.arrays import Bools
from raysim.util.errors import InputError, each_or_all_errors, refuse_all

_LISTED = 20  # columns, in a note


def build(data: Data, model: Model, grids: list[Grid], names: list[str] | None) -> Dataset:
    """The data set in these grids. If each grid is a client, `names` has their names."""
    written = sum(len(grid.rows) for grid in grids)
    if data.no_client and data.client_column:
        # A table with a short row stays whole, so that the row is refused where it stands.
        grids = [
            grid.with_a_value_in(data.client_column) if grid.short_row is None else grid
            for grid in grids
        ]
    parts = Parts(ColumnKeys.of(data), grids)
    if dropped := written - parts.rows:
        parts.notes.append(f"Dropped {dropped:,} of {written:,} rows with no {data.client_column}.")
    if data.text_column:
        return of_texts(data, model, parts, names)
    readers: list[Callable[[], Any]] = [
        partial(owners_of, parts, names),
        partial(read_target, data, parts),
        *(partial(read_input, parts, name) for name in parts.inputs),
    ]
    owners, column, *inputs = each_or_all_errors(operator.call, readers)

    gaps = {each.name: gaps_in(each) for each in inputs}
    fills = data.fill in ("mean", "zero")
    fatal = {column.name: gaps_in(column)} | ({} if fills else gaps)
    kept = ~reduce(np.logical_or, fatal.values())
    emptied = _emptied(parts, owners, kept, fatal, column.name)
    refuse_all(
        InputError(f"{grids[0].origin}: {name} has no value in any row. List it in data.drop.")
        for name, rows in gaps.items()
        if rows[kept].all()
    )

    target = target_of(data, parts, column, kept)
    x, features, is_number = matrix(inputs, kept)
    if data.fill == "zero":
        np.nan_to_num(x, copy=False)
    notes = [target.note, f"The inputs are {_some(parts.inputs)}.", *parts.notes]
    if not kept.all():
        notes.append(
            f"Dropped {(~kept).sum():,} of {parts.rows:,} rows with missing values: "
            f"{_counted(fatal)}."
        )
    notes += emptied
    filled = {name: rows & kept for name, rows in gaps.items()}
    if total := sum(int(rows.sum()) for rows in filled.values()):
        value = "0" if data.fill == "zero" else "the mean of the training rows"
        notes.append(f"Filled {total:,} missing values with {value}: {_counted(filled)}.")
    if categories := [each.name for each in inputs if isinstance(each, Levels)]:
        notes.append(f"One-hot: {_some(categories)}. That makes {len(features):,} features.")
    return Dataset(
        x,
        target.y,
        owners=replace(owners, train=owners.train[kept]) if owners else None,
        notes=tuple(notes),
        classes=target.classes,
        features=features,
        fitted=Scaling(is_number & (data.scale is not False)),
    )


def _emptied(
    parts: Parts, owners: Owners | None, kept: Bools, gaps: dict[str, Bools], target: str
) -> list[str]:
    """A note on the first client that loses all its rows. A table that does is refused."""
    whose = owners.train if owners else np.zeros(parts.rows, np.int64)
    has_no_rows = np.bincount(whose, weights=kept) == 0
    if not has_no_rows.any():
        return []
    client = np.argmax(has_no_rows)
    own = {name: rows[whose == client] for name, rows in gaps.items()}
    who = f"Client {owners.names[client]!r}" if owners and kept.any() else "the table"
    remedy = (
        f"Give it a {target}, or remove its rows."
        if own[target].all()
        else 'Set data.fill = "mean", or list such columns in data.drop.'
    )
    said = (
        f"{who} has no row left once those with missing values are dropped: {_counted(own)}. "
        + remedy
    )
    if not kept.any():
        raise parts.problem(np.argmax(whose == client), said)
    return [said]


def _counted(gaps: dict[str, Bools]) -> str:
    counts = sorted(((int(rows.sum()), name) for name, rows in gaps.items()), key=lambda c: -c[0])
    return _some([f"{count:,} in {name}" for count, name in counts if count])


def _some(words: list[str]) -> str:
    more = f" and {len(words) - _LISTED:,} more columns" if len(words) > _LISTED else ""
    return ", ".join(words[:_LISTED]) + more
