"""A run's personal models: a safetensors file for each client, named by its number.

Torch is loaded only by safetensors, when a model is read.
"""

import contextlib
import shutil
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from raysim.results.folder import PERSONAL
from raysim.util.errors import InputError, some_of, suggest

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor, nn

_PARTIAL = f".{PERSONAL}.partial"
_MOST_SUGGESTED = 20


def file_in(folder: Path, client: int) -> Path:
    return folder / f"{client}.safetensors"


@contextlib.contextmanager
def writing(run: Path) -> Iterator[Path]:
    """A folder to fill. It appears in the run's whole, or not at all."""
    partial = run / _PARTIAL
    partial.mkdir()
    try:
        yield partial
        partial.rename(run / PERSONAL)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove(run: Path) -> None:
    """When a run goes on, as they belong to its earlier end."""
    if (partial := run / _PARTIAL).exists():
        shutil.rmtree(partial)
    if exist(run):
        shutil.rmtree((run / PERSONAL).rename(partial))


def exist(run: Path) -> bool:
    return (run / PERSONAL).is_dir()


def file_of(run: Path, clients: "pd.DataFrame", client: int | str) -> Path:
    """Text is a client's name, and an integer its number."""
    if isinstance(client, bool) or not isinstance(client, str | Integral):
        raise InputError(f"client: must be a name or a number, not {type(client).__name__}.")
    found = clients[clients["name" if isinstance(client, str) else "client"] == client]
    if found.empty:
        hint = f"The numbers are 0 to {len(clients) - 1}, and run.clients lists the names."
        if isinstance(client, str) and len(clients) <= _MOST_SUGGESTED:
            hint = suggest(client, clients["name"])
        raise InputError(f"client: the run has no client {client!r}. {hint}")
    file = file_in(run / PERSONAL, found["client"].iloc[0])
    if not file.exists() and found["personal_loss"].isna().all():
        has_rows = found["test_rows"].any()
        why = "lies outside evaluate.sample" if has_rows else "has no test rows"
        raise InputError(f"client: {client!r} has no personal model, as it {why}.")
    return file


def read(file: Path) -> "dict[str, Tensor]":
    with _opened(file) as saved:
        return dict(saved.get_tensors())


def load_into(module: "nn.Module", file: Path, shared_file: Path) -> None:
    """What a personal model leaves out, such as frozen weights, is taken from the shared one."""
    own, wanted = read(file), module.state_dict()
    with _opened(shared_file) as saved:
        shared = {name: saved.get_tensor(name) for name in {*saved.keys()} - own.keys()}
    both, fix = shared | own, "Pass a module like the one that the run trained."
    if lacking := [name for name in both if name not in wanted]:
        raise InputError(f"module: lacks {some_of(sorted(lacking))}. {fix}")
    trains = (name for name, each in module.named_parameters() if each.requires_grad)
    if extra := [name for name in trains if name not in both]:
        raise InputError(f"module: has {some_of(extra)}, which the run's model has not. {fix}")
    for name, tensor in both.items():
        if tensor.shape != wanted[name].shape:
            raise InputError(
                f"module: has {name} of shape {list(wanted[name].shape)}, and the run's is "
                f"{list(tensor.shape)}. {fix}"
            )
    # In this order, as the shared model has a tied weight under its other names too.
    module.load_state_dict(shared, strict=False)
    module.load_state_dict(own, strict=False)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with safe_open(file, "pt") as saved:
            yield saved
    except (OSError, SafetensorError) as error:
        raise InputError(f"{file}: is missing or damaged: {error}") from None
