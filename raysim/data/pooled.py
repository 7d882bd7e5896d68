"""Every client's rows as one client's."""

import math
from dataclasses import replace

import numpy as np

from raysim.data.shards import DataSummary, LabelCounts, Part, Rows, Shards, StoredShards


def pooled_bytes(data_summary: DataSummary, shards: Shards) -> int:
    """An upper bound on the memory that the pooled rows take."""
    if isinstance(shards, StoredShards):
        return shards.nbytes
    rows = int(data_summary.train_rows.sum() + data_summary.test_rows.sum())
    return rows * (4 * math.prod(data_summary.shape) + 12)


def pool(data_summary: DataSummary, shards: Shards) -> tuple[DataSummary, StoredShards]:
    def everything(part: Part) -> Rows:
        rows = shards.rows(part, np.arange(len(data_summary.train_rows))).copied()
        x, y = rows.x, rows.y
        if data_summary.task == "quadratic":
            x = y = np.repeat(y, data_summary.train_rows, axis=0)
        return Rows.packed(x, y, np.array([len(y)]))

    train, test = everything("train"), everything("test")
    pooled = replace(
        data_summary,
        train_rows=train.counts,
        test_rows=test.counts,
        notes=(),
        names=None,
        left_out=(),
    )
    return pooled.with_labels(LabelCounts.of(train)), StoredShards(np.arange(1), train, test)
