"""The nearest donors, exactly.

One matrix product scores every pair, fast but rounded. Only the donors that rounding could have
kept from the top are then measured by `Space.distances`. scikit-learn's searches take no gaps, and
its imputer, which does, is far too slow for 100,000 rows.
"""

from collections.abc import Iterator

import numpy as np

from raysim.arrays import Array, Floats, Ints, offsets
from raysim.vertical.space import MISMATCH, Space

_SCORES = 2**23  # held at once
_MEASURED = 2**19  # cells of pairs, at once
_GROUP = 32  # donors whose best score stands for them all at first
_MOST_ONE_HOT = 24  # levels; with more, listing each level's donors is quicker than the product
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
    for start in range(0, len(people), scorer.at_once):
        rows = slice(start, start + scorer.at_once)
        some = people[rows]
        person, donor = scorer.shortlist(some)
        if scorer.is_rough and len(person) > len(some) * (2 * count + _LONG * len(donors)):
            # As when columns differ vastly in size, or a few values lie far from the rest.
            scorer = _Scorer(space, donors, people, count, is_rough=False)
            person, donor = scorer.shortlist(some)
        apart, step = np.empty(len(person)), max(1, _MEASURED // people.shape[1])
        for pairs in (slice(at, at + step) for at in range(0, len(person), step)):
            apart[pairs] = space.distances(some[person[pairs]], donors[donor[pairs]])
        order = np.lexsort((donor, apart, person))
        best = order[offsets(np.bincount(person))[:, None] + np.arange(count)]
        found[rows], distances[rows] = among[donor[best]], apart[best]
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
    for at, present in enumerate(patterns):
        some = np.flatnonzero(which.ravel() == at)
        own, theirs = own_keys[:, some][present].sum(axis=0), donor_keys[present].sum(axis=0)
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
        self._space, self._count, self._donors = space, count, len(donors)
        too_large = ((np.abs(self._centred(each)) > _LARGEST).any() for each in (people, donors))
        self.is_rough = is_rough and not any(too_large)
        self._type = np.float32 if self.is_rough else np.float64
        self._group = min(_GROUP, max(1, len(donors) // (8 * count)))
        padded = -(-len(donors) // self._group) * self._group

        numbers, (_, codes) = self._centred(donors), space.split(donors)
        factors = [np.nan_to_num(numbers), np.where(np.isnan(numbers), space.variance, numbers**2)]
        self._members: dict[int, list[Ints]] = {}
        for at, (column, shares) in enumerate(zip(codes.T, space.shares, strict=True)):
            factors.append(column[:, None] < 0)
            if len(shares) <= _MOST_ONE_HOT:
                factors.append(column[:, None] == np.arange(len(shares) - 1))
            else:
                order = np.argsort(column, kind="stable")
                starts = np.searchsorted(column[order], np.arange(len(shares)))
                self._members[at] = np.split(order, starts)[1:]
        self._right = np.zeros((sum(each.shape[1] for each in factors), padded), self._type)
        np.concatenate([each.T for each in factors], out=self._right[:, : len(donors)])
        self.at_once = min(len(people), max(1, _SCORES // max(padded, len(self._right))))
        self._scores = np.empty((self.at_once, padded), self._type)

    def shortlist(self, people: Floats) -> tuple[Ints, Ints]:
        """Pairs of a person and a donor, among which are each person's nearest."""
        numbers, (_, codes) = self._centred(people), self._space.split(people)
        grouped = self._scored(numbers, codes).reshape(len(people), self._group, -1)
        bests = grouped.min(axis=1)
        # So many groups hold a donor this good, so none that is wanted is worse.
        bar = np.partition(bests, self._count - 1, axis=1)[:, self._count - 1].astype(np.float64)
        # This bounds the sum of the sizes of a score's terms, for a donor near the bar.
        size = 9 * np.nansum(numbers**2, axis=1) + 4 * np.abs(bar) + 5 * MISMATCH * codes.shape[1]
        terms, limits = 2 * (numbers.shape[1] + codes.shape[1]), np.finfo(self._type)
        bar += (terms + 4) * (limits.eps * size + limits.tiny)
        limit = np.nextafter(bar.astype(self._type), np.inf)[:, None]
        person, group = np.divmod(np.flatnonzero(bests <= limit), bests.shape[1])
        pair, member = np.nonzero(grouped[person, :, group] <= limit[person])
        return person[pair], member * bests.shape[1] + group[pair]

    def _scored(self, numbers: Floats, codes: Ints) -> Array:
        factors = [-2 * np.nan_to_num(numbers), ~np.isnan(numbers)]
        for at, (column, shares) in enumerate(zip(codes.T, self._space.shares, strict=True)):
            factors.append(-MISMATCH * shares[column, None])  # A gap, -1, finds the share 0.
            if at not in self._members:
                factors.append(-MISMATCH * (column[:, None] == np.arange(len(shares) - 1)))
        scores = self._scores[: len(numbers)]
        np.matmul(np.hstack(factors, dtype=self._type), self._right, out=scores)
        for at, members in self._members.items():
            for row, code in zip(scores, codes[:, at].tolist(), strict=True):
                row[members[code]] -= MISMATCH  # The last level has no members.
        scores[:, self._donors :] = np.inf
        return scores

    def _centred(self, points: Floats) -> Floats:
        centred: Floats = (self._space.split(points)[0] - self._space.mean) / self._space.unit
        return centred
