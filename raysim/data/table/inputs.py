"""The columns that the model sees: numbers as they are, and categories one-hot."""

import numpy as np
import pyarrow.compute as pc

from raysim.data.table.cells import Cells, Levels, are_amounts, levels_of, read_cells, refuse_mixed
from raysim.data.table.parts import Parts
from raysim.tabular.grid import check_size, folded
from raysim.util.arrays import Bools, Floats
from raysim.util.errors import InputError

MAX_LEVELS = 1000
MAX_UNLISTED_LEVELS = 100

Input = Cells | Levels


def read_input(parts: Parts, name: str) -> Input:
    cells = read_cells(parts, name)
    listed = {*map(folded, parts.keys.categories or []), *parts.completed, *parts.nominal}
    is_listed = folded(name) in listed
    if not (is_listed or cells.has_words):
        return cells
    if not is_listed:
        refuse_mixed(parts, cells, "list the column in data.categories or data.drop")
    _check_levels(parts, cells, is_listed)
    return levels_of(parts, cells)


def _check_levels(parts: Parts, cells: Cells, is_listed: bool) -> None:
    name, origin = cells.name, parts.each[0].grid.origin
    text = parts.text(name)
    count = len(pc.unique(text.filter(~cells.marked)))
    if count > MAX_LEVELS:
        raise InputError(
            f"{origin}: {name} has {count:,} different values, like an identifier. A category "
            f"has at most {MAX_LEVELS:,}. List it in data.drop."
        )
    if is_listed:
        return
    remedy = "List the column in data.drop, or in data.categories if it is one."
    if are_amounts(text.filter(cells.words)):
        row = np.argmax(cells.words)
        cell = text[row].as_py()[:80]
        raise parts.problem(row, f"{name} is {cell!r}, which is not a plain number. {remedy}")
    if count > min(MAX_UNLISTED_LEVELS, max(10, cells.words.sum() // 2)):
        raise InputError(
            f"{origin}: {name} has {count:,} different values in {parts.rows:,} rows, "
            f"like an identifier. {remedy}"
        )


def gaps_in(column: Input) -> Bools:
    return column.codes < 0 if isinstance(column, Levels) else np.isnan(column.numbers)


def matrix(inputs: list[Input], kept: Bools) -> tuple[Floats, list[str], Bools]:
    """[kept rows, features] with NaN for gaps, the features' names, and which are numbers."""
    inputs = [each.of(kept) if isinstance(each, Levels) else each for each in inputs]
    names = [
        [f"{each.name}={level}" for level in each.names]
        if isinstance(each, Levels)
        else [each.name]
        for each in inputs
    ]
    rows, width = int(kept.sum()), sum(map(len, names))
    check_size("data.categories: one-hot", rows, width)
    x, is_number, at = np.empty((width, rows)), np.zeros(width, bool), 0
    for each, own in zip(inputs, names, strict=True):
        if isinstance(each, Levels):
            x[at : at + len(own)] = np.arange(len(own))[:, None] == each.codes
            x[at : at + len(own), each.codes < 0] = np.nan
        else:
            x[at], is_number[at] = each.numbers[kept], True
        at += len(own)
    return np.ascontiguousarray(x.T), [name for own in names for name in own], is_number
