"""Estimating a block of columns from the nearest people who have it."""

import math

import numpy as np
import pyarrow as pa

from raysim.tabular.grid import Column, flags
from raysim.util.arrays import Array, Bools, Floats, Ints
from raysim.vertical.messages import Answer
from raysim.vertical.neighbours.search import equals, nearest
from raysim.vertical.neighbours.space import Space, as_codes, as_floats, is_number, levels_in

_NEIGHBOURS = 2**20  # held at once
_SPARSE = 0.05  # A column that fewer donors have is searched among them alone.


class Donors:
    """One site's people. Of two that are equally near, the earlier row is taken."""

    def __init__(self, shared: pa.Table, block: pa.Table, neighbours: int, scale: bool) -> None:
        self._space, self._neighbours = Space(shared, scale), neighbours
        self._everyone = np.arange(block.num_rows)
        self._columns = {name: _Values(block[name]) for name in block.column_names}
        alike: dict[bytes, list[str]] = {}
        for name, column in self._columns.items():
            if column.known.any():
                alike.setdefault(column.known.tobytes(), []).append(name)
        self._with_same_gaps = list(alike.values())
        shares = [column.known.mean() for column in self._columns.values()]
        least = min((share for share in shares if share >= _SPARSE), default=1)
        # Enough that most people find their neighbours for every column in one search.
        wanted = neighbours if least == 1 else (neighbours + 3 * math.sqrt(neighbours)) / least
        self._searched = min(block.num_rows, math.ceil(wanted))

    def estimate(self, people: pa.Table) -> Answer:
        """Estimate the block. With no shared value, one gets the mean or commonest category."""
        points, copies = _distinct(self._space.points(people))
        placed = np.flatnonzero(~np.isnan(points).all(axis=1))
        values = {name: np.full(len(points), each.usual) for name, each in self._columns.items()}
        distances, step = np.full(len(points), np.nan), max(1, _NEIGHBOURS // self._searched)
        is_crowded = np.zeros(len(points), bool)
        for rows in (placed[at : at + step] for at in range(0, len(placed), step)):
            found, apart = nearest(self._space, points[rows], self._everyone, self._searched)
            is_crowded[rows] = (apart == 0).sum(axis=1) >= self._neighbours
            for names in self._with_same_gaps:
                known = self._columns[names[0]].known
                donors, own = self._nearest_with(known, points[rows], found, apart)
                weights, distances[rows] = _weights(own), np.fmin(distances[rows], own[:, 0])
                for name in names:
                    values[name][rows] = self._columns[name].blend(donors, weights)
        crowded = np.flatnonzero(is_crowded & (self._neighbours > 1))  # One neighbour is a copy.
        for some, person, donors in equals(points[crowded], self._space.donors):
            for name, column in self._columns.items():
                blends, counts = column.blend_groups(donors, person, len(some))
                is_many = counts > self._neighbours
                values[name][crowded[some[is_many]]] = blends[is_many]
        columns = {name: self._columns[name].column(values[name][copies]) for name in values}
        return Answer(pa.table(columns), distances[copies])

    def usual(self, name: str, count: int) -> Column:
        """The mean or the commonest category, this many times."""
        return self._columns[name].column(np.full(count, self._columns[name].usual))

    def _nearest_with(
        self, known: Bools, points: Floats, found: Ints, apart: Floats
    ) -> tuple[Ints, Floats]:
        """The nearest donors that have a value: from those found, or else by a search of theirs."""
        count, has = min(self._neighbours, int(known.sum())), known[found]
        first = np.argsort(~has, axis=1, kind="stable")[:, :count]
        found, apart = np.take_along_axis(found, first, 1), np.take_along_axis(apart, first, 1)
        if (short := has.sum(axis=1) < count).any():
            among = np.flatnonzero(known)
            found[short], apart[short] = nearest(self._space, points[short], among, count)
        return found, apart


class _Values:
    """One of the donors' columns, as numbers or as codes."""

    def __init__(self, column: Column) -> None:
        self.known = flags(column.is_valid())
        self._levels = None if is_number(column) else levels_in(column)
        self._cells: Array
        if self._levels is None:
            self._cells = as_floats(column)
            self.usual = self._cells[self.known].mean() if self.known.any() else np.nan
        else:
            self._cells = as_codes(column, self._levels)
            self.usual = np.bincount(self._cells[self.known]).argmax() if self.known.any() else -1

    def blend(self, donors: Ints, weights: Floats) -> Array:
        """The weighted mean or vote, from [people, neighbours]. The nearer wins a tied vote."""
        cells = self._cells[donors]
        if self._levels is None:
            # About the nearest value, so that neighbours who agree give exactly theirs.
            mean: Floats = cells[:, 0] + (weights * (cells - cells[:, :1])).sum(axis=1)
            return mean
        rows = np.arange(len(cells))
        _, ballots = np.unique(rows[:, None] * len(self._levels) + cells, return_inverse=True)
        votes = np.bincount(ballots.ravel(), weights.ravel())[ballots.reshape(cells.shape)]
        winners: Ints = cells[rows, votes.argmax(axis=1)]
        return winners

    def blend_groups(self, donors: Ints, group: Ints, groups: int) -> tuple[Array, Ints]:
        """Each group's mean or commonest category, and how many of its donors have a value."""
        has = self.known[donors]
        group, cells = group[has], self._cells[donors[has]]
        counts, blends = np.bincount(group, minlength=groups), np.zeros(groups, cells.dtype)
        if self._levels is None:
            blends[group] = cells  # About one of the values, as in `blend`.
            blends += np.bincount(group, cells - blends[group], groups) / counts.clip(min=1)
        else:
            ballots, votes = np.unique(group * len(self._levels) + cells, return_counts=True)
            owners, levels = np.divmod(
                ballots[np.argsort(-votes, kind="stable")], len(self._levels)
            )
            owners, firsts = np.unique(owners, return_index=True)
            blends[owners] = levels[firsts]
        return blends, counts

    def column(self, cells: Array) -> Column:
        if self._levels is None:
            return pa.array(cells, from_pandas=True)
        return self._levels.take(pa.array(cells, mask=cells < 0))


def _weights(distances: Floats) -> Floats:
    """Weights by inverse distance. Donors at no distance share all the weight."""
    weights = np.divide(distances[:, :1], distances, np.ones_like(distances), where=distances > 0)
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares


def _distinct(points: Floats) -> tuple[Floats, Ints]:
    """Equal points once, and which each was. Coarse columns make thousands alike."""
    if not points.size:
        return points, np.arange(len(points))
    points = np.ascontiguousarray(points + 0.0)  # -0 is 0
    rows = points.view(np.dtype((np.void, points.itemsize * points.shape[1]))).ravel()
    _, firsts, copies = np.unique(rows, return_index=True, return_inverse=True)
    return points[firsts], copies
