"""How clients' own models do on everyone else's rows. The models travel, and the rows stay."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from raysim.data.records.records import Records
from raysim.data.shards import DataSummary
from raysim.engine.client.scorer import Scorer
from raysim.engine.client.shard_store import CLIENTS_AT_ONCE, ShardStore
from raysim.engine.evaluation.sample import rows_of_others
from raysim.engine.messages import OwnModels, Weights
from raysim.job.schema.job import Job
from raysim.training.reader import Reader
from raysim.util.arrays import Floats, Ints


class Comparer:
    """Scores models on this host's part of one sample of the fleet's test rows."""

    def __init__(
        self, job: Job, data_summary: DataSummary, clients: Ints, store: ShardStore, scorer: Scorer
    ) -> None:
        owners, places = rows_of_others(job, data_summary)
        is_here = np.isin(owners, clients)
        self._owners, places, self._scorer = owners[is_here], places[is_here], scorer
        xs, ys = [], []
        for first in range(0, len(places), CLIENTS_AT_ONCE):
            some = slice(first, first + CLIENTS_AT_ONCE)
            distinct, which = np.unique(self._owners[some], return_inverse=True)
            rows, x, y = store.fetch("test", distinct)
            own = places[some] % rows.counts[which]  # One quadratic row stands for them all.
            xs.append(x[rows.starts[which] + own])
            ys.append(y[rows.starts[which] + own])
        self._x, self._y = _joined(xs), _joined(ys)

    def sums(self, shared: Weights, own: OwnModels) -> Floats:
        """[clients, 5] Over the rows that are not the client's: how many there are, and the sums
        of the loss and the accuracy, under the shared model and then under its own.
        """
        everyone = np.arange(len(self._owners))
        of_all, sums = self._sums(shared, everyone), np.empty((len(own.clients), 5))
        for place, client in enumerate(own.clients.tolist()):
            is_own = self._owners == client
            of_others = of_all - self._sums(shared, everyone[is_own])
            sums[place] = (~is_own).sum(), *of_others, *self._sums(own[place], everyone[~is_own])
        return sums

    def _sums(self, model: Weights, index: Ints) -> Floats:
        if not len(index):
            return np.zeros(2)
        return self._scorer.sums(model, self._x, self._y, index, int(self._owners[index[0]]))


def _joined(parts: list[Any]) -> Any:
    if parts and isinstance(parts[0], Reader):
        return replace(parts[0], records=Records.joined([each.records for each in parts]))
    return torch.cat(parts) if parts else torch.empty(0)
