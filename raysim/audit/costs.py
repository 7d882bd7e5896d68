"""What each cause cost each segment: its Shapley value in the gap to the ideal twin."""

import math
from collections.abc import Mapping

import pandas as pd

from raysim.job.causes import CAUSES


def costs_of(audits: Mapping[frozenset[str], pd.DataFrame]) -> pd.DataFrame:
    """The rows of costs.parquet, in which harm is positive.

    `audits` has the audit table under each subset of the job's causes, with that subset lifted.
    """
    worth = {
        lifted: pd.DataFrame({"accuracy": each["test_accuracy"], "loss": -each["test_loss"]})
        for lifted, each in audits.items()
    }
    count, as_run = max(map(len, worth)), worth[frozenset()]
    parts = []
    for cause in CAUSES:
        part = (as_run * 0).abs()  # A score that the run lacks stays null.
        for lifted in worth:
            if cause in lifted:
                # Of all the orders of lifting, this part has just the others in the set first.
                orders = 1 / (len(lifted) * math.comb(count, len(lifted)))
                part += orders * (worth[lifted] - worth[lifted - {cause}])
        parts.append(part.assign(segment=audits[frozenset()]["segment"], cause=cause))
    table = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    return table[["segment", "cause", "accuracy", "loss"]]
