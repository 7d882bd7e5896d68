"""AUC, sensitivity and specificity of groups, from counts that add up across clients."""

from dataclasses import dataclass

import numpy as np

from raysim.models.spec import BINARY
from raysim.util.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class Ranking:
    """How many rows of each class got each score. Arrays are [distinct groups and scores]."""

    group: Ints
    margin: Array  # above 0 where the model predicts the second class
    positives: Floats
    negatives: Floats

    def by(self, group: Ints) -> "Ranking":
        """Sorted, and merged within these groups, of which there is one for each entry."""
        order = np.lexsort((self.margin, group))
        group, margin = group[order], self.margin[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (group[1:] != group[:-1]) | (margin[1:] != margin[:-1])
        place = np.cumsum(is_new) - 1
        counts = (
            np.bincount(place, each[order]).astype(float)
            for each in (self.positives, self.negatives)
        )
        return Ranking(group[is_new], margin[is_new], *counts)

    def rates(self, groups: int) -> dict[str, Floats]:
        """[groups] for each. NaN where a class that it needs is absent."""
        own = self.by(self.group)

        def total(values: Floats) -> Floats:
            return np.bincount(own.group, values, groups).astype(float)

        positives, negatives = total(own.positives), total(own.negatives)
        earlier = (np.cumsum(negatives) - negatives)[own.group]
        beaten = np.cumsum(own.negatives) - earlier - own.negatives / 2  # A tie counts as half.
        with np.errstate(invalid="ignore"):
            rates = (
                total(own.positives * beaten) / (positives * negatives),
                total(own.positives * (own.margin > 0)) / positives,
                total(own.negatives * (own.margin <= 0)) / negatives,
            )
        return dict(zip(BINARY, rates, strict=True))
