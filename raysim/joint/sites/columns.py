"""A site's columns as the numbers that a model takes. Only training people set the scales."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.data.table.inputs import MAX_LEVELS
from raysim.job.schema.joint import JointJob, Task
from raysim.tabular.grid import Column, check_size
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.errors import InputError
from raysim.vertical.neighbours.space import as_codes, as_floats, is_number


@dataclass(frozen=True)
class Inputs:
    """An input is (value − centre) ÷ spread, and 0 where the value is missing."""

    train: Array  # [training people, inputs], float32
    test: Array
    names: list[str]
    centre: list[float]
    spread: list[float]


@dataclass(frozen=True)
class Targets:
    train: Array  # [training people]: numbers of classes, or amounts in their own units
    test: Array
    classes: list[str] | None
    centre: float = 0.0  # The top model predicts (amount − centre) ÷ spread.
    spread: float = 1.0

    @property
    def width(self) -> int:
        return len(self.classes) if self.classes else 1


def inputs_of(values: pa.Table, train: Ints, test: Ints) -> Inputs:
    """Numbers are standardised, and categories are one-hot."""
    rows = np.concatenate([train, test])
    blocks: list[Array] = [np.empty((len(rows), 0), np.float32)]
    names, centres, spreads = list[str](), list[float](), list[float]()
    for name in values.column_names:
        column = values[name].take(rows)
        if is_number(column):
            numbers = as_floats(column)
            centre, spread = _scale(numbers[: len(train)])
            blocks.append(np.nan_to_num((numbers - centre) / spread)[:, None])
            own = [name]
        else:
            levels = _levels(column[: len(train)])
            check_size("categories: one-hot", len(rows), len(names) + len(levels))
            blocks.append(as_codes(column, levels)[:, None] == np.arange(len(levels)))
            own, centre, spread = [f"{name}={level}" for level in levels.to_pylist()], 0.0, 1.0
        names += own
        centres += [centre] * len(own)
        spreads += [spread] * len(own)
    x = np.concatenate(blocks, axis=1, dtype=np.float32)
    return Inputs(x[: len(train)], x[len(train) :], names, centres, spreads)


def task_of(job: JointJob, target: Column) -> Task:
    if not is_number(target):
        if job.task == "regression":
            raise InputError(
                f"task: regression needs numbers, and {job.target} holds words or is listed in "
                "categories. Remove task, or correct the column."
            )
        return "classification"
    values = _levels(target).to_numpy()
    if job.task == "classification" and len(values) > MAX_LEVELS:
        raise InputError(
            f"task: {job.target} has {len(values):,} classes, past the limit, {MAX_LEVELS:,}. For "
            'amounts, set task = "regression".'
        )
    if job.task:
        return job.task
    if len(values) <= 2:
        return "classification"
    if (values % 1).any():
        return "regression"
    raise InputError(
        f"task: is missing, and {job.target} holds {len(values):,} different whole numbers, which "
        'may be classes or amounts. Set task = "classification" or "regression".'
    )


def targets_of(job: JointJob, target: Column, train: Ints, test: Ints) -> Targets:
    if len(pc.unique(target.take(train))) < 2:
        raise InputError(
            f"target: all {len(train):,} training people have the same {job.target}, so there is "
            "nothing to learn."
        )
    if task_of(job, target) == "regression":
        amounts = as_floats(target)
        return Targets(amounts[train], amounts[test], None, *_scale(amounts[train]))
    levels = _levels(target)
    codes = pc.index_in(target, levels).fill_null(-1).to_numpy().astype(np.int64)
    return Targets(codes[train], codes[test], levels.cast(pa.string()).to_pylist())


def _levels(column: Column) -> Column:
    """Sorted, so that the order of a file changes nothing."""
    return pc.unique(column.drop_null()).sort()


def _scale(numbers: Floats) -> tuple[float, float]:
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return 0.0, 1.0
    return float(known.mean()), float(known.std()) if known.max() > known.min() else 1.0
