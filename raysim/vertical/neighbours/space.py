"""The distance from a person to a donor, over the shared columns.

It is Euclidean, with categories one-hot. A column that the person lacks is left out, and the rest
are scaled up for it. Where the donor lacks it, it counts as the mean squared difference from the
donors who have it. Left out too, it would make the donors with the most gaps everyone's nearest.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.tabular.grid import Column
from raysim.util.arrays import Floats, Ints
from raysim.vertical.codes import as_compared

_ROUNDING = 1e-14  # A column that varies by less, for its size, is not scaled up.
MISMATCH = 2.0  # squared: two one-hot rows differ in two places


def is_number(column: Column) -> bool:
    return bool(pa.types.is_floating(column.type))


def as_floats(column: Column) -> Floats:
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)


def as_codes(column: Column, levels: Column) -> Ints:
    """Each cell's place among the levels, or -1."""
    return np.asarray(pc.fill_null(pc.index_in(column, levels), -1).to_numpy(), np.int64)


def levels_in(column: Column) -> Column:
    return pc.unique(column).drop_null()


def unfamiliar(people: pa.Table, donors: pa.Table) -> list[str]:
    """The categories in which most of these people have a value that no donor has."""
    names = []
    for name in (name for name in donors.column_names if not is_number(donors[name])):
        known = _spellings(donors[name])
        counts = pc.value_counts(people[name].drop_null()).to_pylist()
        strange = sum(each["counts"] for each in counts if as_compared(each["values"]) not in known)
        if 2 * strange > sum(each["counts"] for each in counts):
            names.append(name)
    return names


def _spellings(column: Column) -> dict[str, None]:
    return dict.fromkeys(map(as_compared, levels_in(column).to_pylist()))


class Space:
    """Coordinates fitted to the donors. A point is numbers, then level codes; NaN is a gap."""

    def __init__(self, donors: pa.Table, scale: bool) -> None:
        # A constant tells no donor from another, and has no deviation to scale by.
        used = [name for name in donors.column_names if len(levels_in(donors[name])) > int(scale)]
        self._numbers = [name for name in used if is_number(donors[name])]
        self._levels = {
            name: {each: at for at, each in enumerate(_spellings(donors[name]))}
            for name in used
            if name not in self._numbers
        }
        self.donors = self.points(donors)
        numbers, codes = self.split(self.donors)
        self.mean, deviation = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
        self.unit = np.where(scale & (deviation > _ROUNDING * np.abs(self.mean)), deviation, 1.0)
        self.variance = np.square(deviation / self.unit)
        # Each level's share of the donors. The last stands for any that no donor has.
        counts = [np.append(np.bincount(column[column >= 0]), 0) for column in codes.T]
        self.shares = [each / each.sum() for each in counts]

    def points(self, people: pa.Table) -> Floats:
        """People as points, [people, columns]."""
        points = np.empty((people.num_rows, len(self._numbers) + len(self._levels)))
        for at, name in enumerate(self._numbers):
            points[:, at] = as_floats(people[name])
        for at, (name, known) in enumerate(self._levels.items(), len(self._numbers)):
            own = levels_in(people[name])
            codes = [known.get(as_compared(each), len(known)) for each in own.to_pylist()]
            points[:, at] = np.array([*codes, np.nan])[as_codes(people[name], own)]
        return points

    def split(self, points: Floats) -> tuple[Floats, Ints]:
        """The numbers, and the codes with -1 for a gap."""
        numbers, codes = np.hsplit(points, [len(self._numbers)])
        return numbers, np.where(np.isnan(codes), -1, codes).astype(np.int64)

    def distances(self, people: Floats, donors: Floats) -> Floats:
        """The distances between two sets of points, row by row. Every person has some value."""
        (own, own_codes), (other, other_codes) = self.split(people), self.split(donors)
        gaps = np.isnan(other)
        squares = np.square((own - np.where(gaps, self.mean, other)) / self.unit)
        total = np.nansum(squares + gaps * self.variance, axis=1)
        for mine, theirs, shares in zip(own_codes.T, other_codes.T, self.shares, strict=True):
            alike = np.where(theirs < 0, shares[mine], mine == theirs)
            total += MISMATCH * (1 - alike) * (mine >= 0)
        distances: Floats = np.sqrt(total * (people.shape[1] / (~np.isnan(people)).sum(axis=1)))
        return distances
