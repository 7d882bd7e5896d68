"""The weights that a run began with, kept so that a resume begins with the same."""

from dataclasses import replace
from pathlib import Path

from raysim.experiment.prepare import Prepared
from raysim.models.spec import ModelSpec
from raysim.results import checkpoint
from raysim.results.folder import CHECKPOINT, FROZEN, MODEL, write_atomically
from raysim.util.errors import InputError


def keep_start(folder: Path, prepared: Prepared) -> None:
    """Those that train. One that is there already is the same, or has the frozen ones too."""
    start = folder / CHECKPOINT / checkpoint.START
    if (weights := prepared.model_spec.weights) and not start.exists():
        start.parent.mkdir(exist_ok=True)
        write_atomically(start, weights, durable=True)


def as_at_start(folder: Path, spec: ModelSpec, frozen_digest: str | None) -> ModelSpec:
    """With the weights that the run began with. `frozen_digest` is of those that were frozen."""
    start = folder / CHECKPOINT / checkpoint.START
    if not start.exists():
        return spec
    spec = replace(spec, weights=start.read_bytes())
    if not spec.frozen or frozen_digest == spec.frozen_digest:
        return spec
    from raysim.models.saved import frozen_in

    for file in (start, folder / FROZEN, folder / MODEL):
        if found := frozen_in(file, spec.frozen):
            return replace(spec, frozen=found)
    raise InputError(
        f"{folder}: the model's frozen weights are not those that the run began with, and its "
        "folder has no copy of them. Give the same base model, or start a new run."
    )
