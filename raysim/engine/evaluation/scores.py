"""Clients' test scores, combined."""

import math

import numpy as np

from raysim.engine.evaluation.binary import Ranking
from raysim.engine.evaluation.label_hits import merged
from raysim.engine.evaluation.sample import scored_clients, stands_for
from raysim.engine.messages import Scores
from raysim.engine.setup import Setup
from raysim.util.arrays import Array, Floats, Ints, end_to_end


def joined(parts: list[Scores]) -> Scores:
    """In the order of the clients, so that sums do not depend on how they were hosted."""
    clients = np.concatenate([part.clients for part in parts])
    order = np.argsort(clients)
    means = {
        name: np.concatenate([part.means[name] for part in parts])[order] for name in parts[0].means
    }
    rankings = [part.ranking for part in parts if part.ranking]
    hits = merged([part.label_hits for part in parts if part.label_hits is not None])
    return Scores(clients[order], means, end_to_end(rankings) if rankings else None, hits)


class Scoreboard:
    """The latest scores, as columns. They are NaN where nothing was scored."""

    def __init__(
        self, setup: Setup, segment: Ints, prefix: str = "test_", names: list[str] | None = None
    ) -> None:
        self._prefix = prefix
        self.columns = [prefix + name for name in names or ("loss", "accuracy", *setup.score_names)]
        self.scores: Scores | None = None
        self._own = [*(setup.job.model.metrics or {})]  # They replace any score of the same name.
        self._test_rows, self._segment = setup.data_summary.test_rows, segment
        self._scored = scored_clients(setup.job, setup.data_summary)
        self._stands_for = stands_for(self._scored, self._test_rows, segment)

    def notes(self) -> list[str]:
        if not self.scores or (self._stands_for <= 1).all():
            return []
        return [
            f"Scores are from a fixed sample of each segment, {len(self._scored):,} clients; "
            "see evaluate.sample."
        ]

    def of_clients(self) -> dict[str, Floats]:
        return self.means(np.arange(len(self._segment)), len(self._segment))

    def of_segments(self) -> dict[str, Floats]:
        count = int(self._segment[-1]) + 1
        return self.means(self._segment, count) | self._rates(np.arange(count))

    def of_all(self) -> dict[str, float]:
        alike = np.zeros(int(self._segment[-1]) + 1, np.int64)
        columns = self.means(np.zeros_like(self._segment), 1) | self._rates(alike)
        return {name: float(values[0]) for name, values in columns.items()}

    def of_labels(self, classes: int) -> Floats:
        """[classes] The accuracy on each class's test rows."""
        if self.scores is None or self.scores.label_hits is None:
            return np.full(classes, np.nan)
        segment, label, *counts = self.scores.label_hits.T
        rows, right = (np.bincount(label, self._stands_for[segment] * n, classes) for n in counts)
        return np.asarray(right / np.where(rows > 0, rows, np.nan))[:classes]

    def worst(self) -> dict[str, float]:
        """The lowest accuracy of a scored client, and the mean over the lowest tenth of them."""
        accuracy = self.scores.means.get("accuracy", np.empty(0)) if self.scores else np.empty(0)
        rising = np.sort(accuracy[~np.isnan(accuracy)])
        tenth = rising[: math.ceil(len(rising) / 10)] if len(rising) else np.full(1, np.nan)
        return {
            "worst_client_accuracy": float(tenth[0]),
            "worst_tenth_accuracy": float(tenth.mean()),
        }

    def means(self, group: Array, groups: int) -> dict[str, Floats]:
        """[groups] The clients' scores by their test rows, given [clients] group numbers."""
        columns = dict.fromkeys(self.columns, np.full(groups, np.nan))
        if scores := self.scores:
            owner, segment = group[scores.clients], self._segment[scores.clients]
            rows = self._test_rows[scores.clients] * self._stands_for[segment]
            for name, values in scores.means.items():
                # A metric may have no value on some clients. A loss of NaN is a finding.
                known = ~np.isnan(values) if name in self._own else np.ones(len(values), bool)
                totals = np.bincount(owner[known], rows[known], groups)
                sums = np.bincount(owner[known], (rows * values)[known], groups)
                columns[self._prefix + name] = sums / np.where(totals > 0, totals, np.nan)
        return columns

    def _rates(self, of_segment: Ints) -> dict[str, Floats]:
        if not (self.scores and (ranking := self.scores.ranking)):
            return {}
        more = self._stands_for[ranking.group]
        counts = more * ranking.positives, more * ranking.negatives
        groups = int(of_segment[-1]) + 1
        rates = Ranking(of_segment[ranking.group], ranking.margin, *counts).rates(groups)
        return {self._prefix + name: each for name, each in rates.items() if name not in self._own}
