"""The tables by class, which are written when a run ends."""

import numpy as np
import pandas as pd

from raysim.audit.labels import by_label
from raysim.engine.setup import Setup
from raysim.fleet.fleet import Fleet
from raysim.results.tables import CLIENT_LABELS, LABELS, write_parquet, write_table
from raysim.util.arrays import Floats


def write_labels(setup: Setup, fleet: Fleet, effective: Floats, accuracy: Floats) -> None:
    """`effective` is [clients] and `accuracy` is [classes]. Data with no classes has no rows."""
    summary, folder = setup.data_summary, setup.folder
    if summary.labels is None:
        write_parquet(folder / "labels.parquet", LABELS.empty_table())
        write_parquet(folder / "client_labels.parquet", CLIENT_LABELS.empty_table())
        return
    counts = {name: getattr(summary.labels, name) for name in CLIENT_LABELS.names}
    shares = pd.DataFrame({"fair_share": fleet.fair_share, "effective_share": effective})
    labels = np.arange(summary.outputs)
    sums = by_label(shares, pd.DataFrame(counts)).reindex(labels, fill_value=0)
    columns = {str(name): each.to_numpy() / (each.sum() or 1) for name, each in sums.items()}
    names = (summary.classes or [*map(str, labels)])[: len(labels)]
    columns |= {"label": labels, "name": names, "test_accuracy": accuracy}
    write_table(folder / "labels.parquet", LABELS, columns, [])
    write_table(folder / "client_labels.parquet", CLIENT_LABELS, counts, [])


def label_notes(setup: Setup) -> list[str]:
    labels = setup.data_summary.labels
    if not (labels and labels.is_sample):
        return []
    return [f"The classes' shares are from a sample of {len(np.unique(labels.client)):,} clients."]
