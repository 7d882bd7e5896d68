"""A number for each client of a segment, from any of the forms that a key can take."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raysim.job.schema.by_label import ByLabel, PerClient
from raysim.job.schema.job import Job
from raysim.job.schema.values import per_client
from raysim.util.arrays import Floats, Ints, offsets
from raysim.util.draws import Draws

if TYPE_CHECKING:
    from raysim.data.shards import LabelCounts


@dataclass(frozen=True)
class ClientValues:
    """For one segment. A `purpose` keys the draws of a distribution. Results are [members]."""

    seed: int
    segment: str
    first: int  # the number of its first client
    size: int
    labels: "LabelCounts | None"

    @staticmethod
    def of(job: Job, labels: "LabelCounts | None") -> "list[ClientValues]":
        sizes = [segment.clients for segment in job.segments.values()]
        return [
            ClientValues(job.seed, name, first, size, labels)
            for name, first, size in zip(
                job.segments, offsets(np.array(sizes)).tolist(), sizes, strict=True
            )
        ]

    def numbers(self, value: PerClient, *purpose: str) -> Floats:
        if not isinstance(value, ByLabel):
            return per_client(value, self.size, Draws(self.seed, *purpose, self.segment))
        values, weights, firsts = self._held(value)
        mean = np.add.reduceat(values * weights, firsts)
        # Rounding must not move a client whose classes all have the same value.
        least, most = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
        return np.asarray(mean.clip(least, most))

    def shares(self, value: PerClient, *purpose: str) -> Floats:
        """A draw above 1 counts as 1."""
        return np.minimum(self.numbers(value, *purpose), 1)

    def hours(self, value: PerClient, *purpose: str) -> Floats:
        """Hours are averaged round the clock, so that the mean of 23 and 1 is 0."""
        if not isinstance(value, ByLabel):
            return self.numbers(value, *purpose) % 24
        values, weights, firsts = self._held(value)
        hand = np.add.reduceat(weights * np.exp(2j * np.pi * values / 24), firsts)
        least, most = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
        # Hours that cancel have no mean, and the earliest stands for them.
        has_mean = (least < most) & (np.abs(hand) > 1e-9)
        return np.asarray(np.where(has_mean, np.angle(hand) * 24 / (2 * np.pi), least) % 24)

    def _held(self, tie: ByLabel) -> tuple[Floats, Floats, Ints]:
        """For the classes of each member in turn: their values, and their shares of its rows.

        The last array says where each member's classes begin.
        """
        labels = self.labels
        assert labels, "a key is tied to labels, and the fleet was given none"
        assert not labels.is_sample
        edges = labels.client.searchsorted(self.first + np.arange(self.size + 1))
        span, firsts = slice(edges[0], edges[-1]), edges[:-1] - edges[0]
        rows = labels.rows[span]
        weights = rows / np.repeat(np.add.reduceat(rows, firsts), np.diff(edges))
        return tie.of_classes(labels.classes, labels.names)[labels.label[span]], weights, firsts
