"""What every tracker is told of a run, and what it must do."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, Self

from raysim.job.load import read_toml
from raysim.results.folder import JOB, RunFolder
from raysim.results.sweep import MANIFEST, read_manifest

PROJECT = "raysim"  # unless the library's environment variable names another

Metrics = dict[str, float]
Parameter = bool | int | float | str


@dataclass(frozen=True)
class Description:
    folder: Path
    name: str
    sweep: str | None  # the name of its folder
    parameters: dict[str, Parameter]  # by dotted key

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        path, sweep, keys = folder.path.resolve(), None, read_toml(folder.path / JOB)
        for run in read_manifest(path.parent)["runs"] if (path.parent / MANIFEST).exists() else ():
            if run["folder"] == path.name:
                sweep, keys["variant"] = path.parent.name, run["values"].get("variant")
        return cls(path, folder.info.get("name") or path.name, sweep, dict(_dotted(keys)))


class Tracker(Protocol):
    """One run in a library's store."""

    #: By which a resume finds the same run.
    id: str
    #: The last round that the store had when it was opened.
    rounds: int

    def __init__(self, run: Description, id: str | None) -> None: ...

    def log(self, number: int, metrics: Metrics) -> None: ...

    def close(self, status: str, number: int, final: Metrics) -> None:
        """`status` is that of run.json, and `number` the last round."""


def numbers_in(cells: Mapping[Any, Any], prefix: str = "") -> Metrics:
    """Without text, and without what is not known."""
    return {
        f"{prefix}{name}": float(value)
        for name, value in cells.items()
        if isinstance(value, Real) and not math.isnan(value)
    }


def _dotted(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Parameter]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        elif isinstance(value, Parameter):
            yield prefix + key, value
        elif isinstance(value, list) and all(isinstance(each, str) for each in value):
            yield prefix + key, ", ".join(value)
        elif value is not None:
            yield prefix + key, json.dumps(value, default=str, ensure_ascii=False)
