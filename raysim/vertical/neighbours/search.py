"""The nearest donors, exactly.

Matrix products score every pair, fast but rounded. Only the donors that rounding could have
kept from the top are then measured by `Space.distances`. scikit-learn's searches take no gaps, and
its imputer, which does, is far too slow for 100,000 rows.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from raysim.util.arrays import Array, Floats, Ints, offsets
from raysim.vertical.neighbours.space import MISMATCH, Space

_SCORES = 2**23  # held at once
_CACHED = 2**17  # scores of one product: few enough to stay in a core's cache
_MEASURED = 2**19  # cells of pairs, at once
_TILE = 256  # donors in one product
_MOST_ONE_HOT = 24  # levels; with more, looking up a table is quicker than the product
_LARGEST = 1e15  # for float32, which must hold a sum of its squares
_LONG = 0.002  # of the donors: measuring more takes longer than scoring all in float64


def nearest(space: Space, people: Floats, among: Ints, count: int) -> tuple[Ints, Floats]:
    """Donors and distances, [people, count], nearest first. Of equals, the earlier donor wins.

    `among` rises, and has at least `count` donors.
    """
    donors = space.donors[among]
    scorer = _Scorer(space, donors, people, count, is_rough=True)
    found = np.empty((len(people), count), np.int64)
    distances = np.empty((len(people), count))
    done = 0
    while done < len(people):
        some, listed = people[done : done + scorer.at_once], 0
        for size, person, donor in scorer.shortlists(some):
            listed += len(person)
            if scorer.is_rough and listed > len(some) * (2 * count + _LONG * len(donors)):
                # As when columns differ vastly in size, or a few values lie far from the rest.
                scorer = _Scorer(space, donors, people, count, is_rough=False)
                break
            rows = slice(done, done + size)
            apart, step = np.empty(len(person)), max(1, _MEASURED // people.shape[1])
            for pairs in (slice(at, at + step) for at in range(0, len(person), step)):
                apart[pairs] = space.distances(people[rows][person[pairs]], donors[donor[pairs]])
            order = np.lexsort((donor, apart, person))
            best = order[offsets(np.bincount(person))[:, None] + np.arange(count)]
            found[rows], distances[rows] = among[donor[best]], apart[best]
            done += size
    return found, distances


def equals(people: Floats, donors: Floats) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Every donor who has all of a person's values. No two people are the same.

    It yields the people with one pattern of gaps, and pairs of a place among them and a donor.
    """
    if not len(people):
        return
    # Each value gets a random key, so equal rows have equal sums of keys.
    rng, keys = np.random.default_rng(0), []
    for column in np.vstack([people, donors]).T:
        values, which = np.unique(column, return_inverse=True)
        keys.append(rng.integers(2**64, size=len(values), dtype=np.uint64)[which])
    own_keys, donor_keys = np.hsplit(np.array(keys), [len(people)])
    patterns, which = np.unique(~np.isnan(people), axis=0, return_inverse=True)
    whole = donor_keys.sum(axis=0)
    for at, present in enumerate(patterns):
        some = np.flatnonzero(which.ravel() == at)
        own = own_keys[:, some][present].sum(axis=0)
        theirs = whole - donor_keys[~present].sum(axis=0)
        order = np.argsort(own)
        places = order[own[order].searchsorted(theirs).clip(max=len(own) - 1)]
        donor = np.flatnonzero(own[places] == theirs)
        is_equal = (people[some[places[donor]]] == donors[donor])[:, present].all(axis=1)
        yield some, places[donor[is_equal]], donor[is_equal]


class _Scorer:
    """A score is the sum of squared differences, less what is the same for all of one's donors."""

    def __init__(
        self, space: Space, donors: Floats, people: Floats, count: int, is_rough: bool
    ) -> None:
        self._space, self._count = space, count
        too_large = ((np.abs(self._centred(each)) > _LARGEST).any() for each in (people, donors))
        self.is_rough = is_rough and not any(too_large)
        self._type = np.float32 if self.is_rough else np.float64
        # A group's best score stands for all its donors at first. A tile holds whole groups.
        self._group = min(_TILE, max(1, len(donors) // (8 * count)))
        self._tile = min(_TILE, len(donors)) // self._group * self._group
        self._starts = range(0, len(donors), self._tile)

        numbers, (_, codes) = self._centred(donors), space.split(donors)
        factors = [np.nan_to_num(numbers), np.where(np.isnan(numbers), space.variance, numbers**2)]
        self._wide: dict[int, Ints] = {}  # the donors' codes, where there are many levels
        for at, (column, shares) in enumerate(zip(codes.T, space.shares, strict=True)):
            if len(shares) <= _MOST_ONE_HOT:
                factors.append(column[:, None] == np.arange(len(shares) - 1))
            else:
                self._wide[at] = column.copy()
        self._factors = np.ascontiguousarray(np.hstack(factors, dtype=self._type))
        most = _CACHED // self._tile
        looked_up = sum(min(most, len(space.shares[at])) for at in self._wide)
        held = len(donors) // self._group + self._factors.shape[1] + looked_up  # for each person
        self.at_once = max(1, min(most, _SCORES // held))
        # Arrow's memory begins on a cache line, where the product is a fifth quicker.
        room = pa.allocate_buffer(2 * self._tile * self.at_once * self._factors.itemsize)
        self._room = np.frombuffer(room, self._type).reshape(2, -1)

    def shortlists(self, people: Floats) -> Iterator[tuple[int, Ints, Ints]]:
        """For this many more of the people: pairs of one and a donor, which include their nearest.

        Keeping every score would take longer than scoring the few tiles that matter again.
        """
        numbers, (_, codes) = self._centred(people), self._space.split(people)
        factors = self._factors_of(numbers, codes)
        lookups = [self._lookup(at, codes[:, at]) for at in self._wide]
        bests = self._bests(factors, lookups)
        limit = self._limit(bests.reshape(-1, len(people)), numbers, codes)
        matters = bests.min(axis=1) <= limit
        chunk_of = matters.sum(axis=0).cumsum() * self._tile // _SCORES
        for chunk in np.split(np.arange(len(people)), np.flatnonzero(np.diff(chunk_of)) + 1):
            pairs = []
            for tile in np.flatnonzero(matters[:, chunk].any(axis=1)).tolist():
                some, start = chunk[matters[tile, chunk]], self._starts[tile]
                donors = slice(start, start + self._tile)
                scores = self._factors[donors] @ factors.take(some, axis=1)
                for rows, table in lookups:
                    scores += table.take(rows[donors, None] * len(people) + some)
                member, person = np.divmod(np.flatnonzero(scores <= limit[some]), len(some))
                pairs.append((some[person] - chunk[0], start + member))
            person, donor = map(np.concatenate, zip(*pairs, strict=True))
            yield len(chunk), person, donor

    def _bests(self, factors: Array, lookups: list[tuple[Ints, Array]]) -> Array:
        """The best score in each group of donors, as [tiles, a tile's groups, people]."""
        people = factors.shape[1]
        scores, spare = self._room[:, : self._tile * people].reshape(2, -1, people)
        bests = np.empty((len(self._starts), self._tile // self._group, people), self._type)
        for start, best in zip(self._starts, bests, strict=True):
            donors, size = slice(start, start + self._tile), len(self._factors) - start
            np.matmul(self._factors[donors], factors, out=scores[:size])
            for rows, table in lookups:  # The default mode would copy.
                scores[:size] += table.take(rows[donors], axis=0, out=spare[:size], mode="clip")
            scores[size:] = np.inf
            scores.reshape(-1, self._group, people).min(axis=1, out=best)
        return bests

    def _limit(self, bests: Array, numbers: Floats, codes: Ints) -> Array:
        """The worst score that rounding can give one of a person's nearest donors."""
        # So many groups hold a donor this good, so none that is wanted is worse.
        bar = np.partition(bests, self._count - 1, axis=0)[self._count - 1].astype(np.float64)
        # This bounds the sum of the sizes of a score's terms, for a donor near the bar.
        size = 9 * np.nansum(numbers**2, axis=1) + 4 * np.abs(bar) + 5 * MISMATCH * codes.shape[1]
        terms, limits = 2 * (numbers.shape[1] + codes.shape[1]), np.finfo(self._type)
        bar += (terms + 4) * (limits.eps * size + limits.tiny)
        limit: Array = np.nextafter(bar.astype(self._type), np.inf)
        return limit

    def _factors_of(self, numbers: Floats, codes: Ints) -> Array:
        """The people's side of the product that gives scores, as [factors, people]."""
        factors = [-2 * np.nan_to_num(numbers.T), ~np.isnan(numbers.T)]
        for at, (column, shares) in enumerate(zip(codes.T, self._space.shares, strict=True)):
            if at not in self._wide:
                factors.append(_mismatches(np.arange(len(shares) - 1), column, shares))
        return np.ascontiguousarray(np.vstack(factors, dtype=self._type))

    def _lookup(self, at: int, column: Ints) -> tuple[Ints, Array]:
        """Each donor's row of a table of scores, [rows, people], for the levels that they have."""
        shares, levels = self._space.shares[at], np.unique(column[column >= 0])
        another = len(shares)  # It stands for every level that none of these people has.
        table = _mismatches(np.append(levels, another), column, shares)
        rows = np.full(len(shares) + 1, len(levels))
        rows[levels], rows[-1] = np.arange(len(levels)), len(table)
        return rows[self._wide[at]], np.vstack([table, np.zeros(len(column))], dtype=self._type)

    def _centred(self, points: Floats) -> Floats:
        centred: Floats = (self._space.split(points)[0] - self._space.mean) / self._space.unit
        return centred


def _mismatches(levels: Ints, people: Ints, shares: Floats) -> Floats:
    """[levels, people] What a donor's level adds, less what a donor's gap would."""
    added: Floats = MISMATCH * (shares[people] - (levels[:, None] == people))
    return added  # A person's gap, -1, finds the share 0 and no level.
