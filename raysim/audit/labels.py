"""Shares by class: each client's share, split among its classes by their rows."""

import numpy as np
import pandas as pd


def by_label(of_clients: pd.DataFrame, client_labels: pd.DataFrame) -> pd.DataFrame:
    """The sums for each class that has rows. A column with a ² goes with the part's square."""
    client, rows = client_labels["client"].to_numpy(), client_labels["rows"].to_numpy()
    part, label = rows / np.bincount(client, rows)[client], client_labels["label"].to_numpy()
    sums = {
        name: np.bincount(label, each.to_numpy()[client] * part ** (2 if "²" in str(name) else 1))
        for name, each in of_clients.items()
    }
    return pd.DataFrame(sums).loc[np.unique(label)]
