"""The handwritten digits that ship with scikit-learn."""

import importlib.util
from pathlib import Path

import numpy as np

from raysim.data.shards import Dataset


def read() -> Dataset:
    # Its file is read directly where it can be found, as importing it takes over a second.
    package = importlib.util.find_spec("sklearn")
    assert package
    file = Path(package.origin or "").parent / "datasets" / "data" / "digits.csv.gz"
    if file.exists():
        table = np.loadtxt(file, delimiter=",")
        pixels, labels = table[:, :-1], table[:, -1]
    else:
        pixels, labels = importlib.import_module("sklearn.datasets").load_digits(return_X_y=True)
    return Dataset((pixels / 16).astype(np.float32), labels.astype(np.int64))
