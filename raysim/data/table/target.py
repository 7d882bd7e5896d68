"""The column to predict, as classes or as numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysim.data.table.cells import Cells, Levels, are_amounts, levels_of, read_cells, refuse_mixed
from raysim.data.table.parts import Parts
from raysim.job.schema.data import Data
from raysim.tabular.grid import folded
from raysim.util.arrays import Array, Bools, Floats
from raysim.util.errors import InputError

MAX_CLASSES = 10_000
_MOST_INFERRED = 20  # classes, where the labels are numbers


@dataclass(frozen=True)
class Target:
    y: Array  # [rows] int64 labels, or [rows, 1] float32
    classes: list[str] | None
    note: str


def read_target(data: Data, parts: Parts) -> Cells | Levels:
    assert data.target is not None
    cells = read_cells(parts, parts.called(data.target))
    is_declared = folded(cells.name) in parts.nominal and not data.task and data.threshold is None
    if is_declared:
        return levels_of(parts, cells)
    if not cells.has_words:
        return cells
    if data.task == "regression" or data.threshold is not None:
        row = np.argmax(cells.words)
        needs = "regression" if data.threshold is None else "data.threshold"
        raise parts.problem(
            row,
            f"{cells.name} is {parts.text(cells.name)[row].as_py()[:80]!r}, and {needs} needs a "
            "number. Correct it, or list it in data.missing.",
        )
    if data.task is None:
        refuse_mixed(parts, cells, 'set data.task = "classification"')
    levels = levels_of(parts, cells)
    # Classes such as <50 and >50 are no amounts.
    is_bound = any(name.startswith(("<", ">", "(", "'")) for name in levels.names)
    if data.task is None and not is_bound and are_amounts(pa.array(levels.names)):
        raise parts.problem(
            np.argmax(levels.codes == 0),
            f"{cells.name} is {levels.names[0][:80]!r}, which is not a plain number. "
            'Write it as one, or set data.task = "classification".',
        )
    return levels


def target_of(data: Data, parts: Parts, column: Cells | Levels, kept: Bools) -> Target:
    name = column.name
    if isinstance(column, Levels):
        why = "the file declares its classes" if folded(name) in parts.nominal else "it holds words"
        return _classes(column.of(kept), "" if data.task else f", as {why}")
    numbers = column.numbers[kept]
    if data.threshold is not None:
        sides = [f"{name} {sign} {data.threshold:.15g}" for sign in ("<=", ">")]
        above = (column.numbers > data.threshold).astype(np.int64)
        return _classes(Levels(name, above, sides).of(kept), "")
    task, reason = (data.task, "") if data.task else _inferred(name, numbers)
    if task == "regression":
        y = numbers.astype(np.float32)[:, None]
        return Target(y, None, f"Regression on {name}, in its own units{reason}.")
    return _classes(levels_of(parts, column).of(kept), reason)


def _inferred(name: str, numbers: Floats) -> tuple[str, str]:
    values = np.unique(numbers)
    if len(values) <= 2:
        return "classification", ", as it has two values"
    if (values % 1).any():
        return "regression", ", as it holds fractions"
    low, high = int(values[0]), int(values[-1])
    is_numbering = low in (0, 1) and high - low + 1 == len(values)
    if is_numbering and len(values) <= min(_MOST_INFERRED, len(numbers) // 2):
        return "classification", f", as it counts from {low} to {high} (data.task changes that)"
    raise InputError(
        f"data.task: is missing, and {name} holds {len(values):,} whole numbers from {low:,} to "
        f'{high:,}, which may be classes or amounts. Set "classification" or "regression".'
    )


def _classes(levels: Levels, reason: str) -> Target:
    name, names = levels.name, levels.names
    if len(names) == 1:
        raise InputError(
            f"data.target: every row has one class, {names[0]!r}. At least two are needed."
        )
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"data.target: {name} has {len(names):,} classes, past the limit, {MAX_CLASSES:,}. "
            'For amounts, set data.task = "regression".'
        )
    listed = ", ".join(f"{at} is {each!r}" for at, each in enumerate(names[:10]))
    more = f", and so on to {len(names) - 1:,}" if len(names) > 10 else ""
    note = f"Classification of {name}{reason}: class {listed}{more}."
    return Target(levels.codes.astype(np.int64), names, note)
