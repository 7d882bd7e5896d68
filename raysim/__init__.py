"""A federated-learning cluster simulator on Ray that shows who was left out."""

import importlib
from typing import TYPE_CHECKING, Any

from raysim.errors import InputError, RunError

if TYPE_CHECKING:
    from raysim.api import load, run
    from raysim.results.run import Run

__all__ = ["InputError", "Run", "RunError", "load", "run"]

# Every actor imports this package, and most need neither pandas nor the rest of the API.
_HOMES = {"load": "raysim.api", "run": "raysim.api", "Run": "raysim.results.run"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("raysim-fl")
    if name not in _HOMES:
        raise AttributeError(f"module 'raysim' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
