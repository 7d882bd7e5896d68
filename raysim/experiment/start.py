"""The weights that a run began with, kept so that a resume begins with the same."""

from pathlib import Path

from raysim.experiment.prepare import Prepared
from raysim.results import checkpoint
from raysim.results.folder import CHECKPOINT, write_atomically


def keep_start(folder: Path, prepared: Prepared) -> None:
    if weights := prepared.model_spec.weights:
        (folder / CHECKPOINT).mkdir(exist_ok=True)
        write_atomically(folder / CHECKPOINT / checkpoint.START, weights, durable=True)
