"""A federated-learning cluster simulator on Ray that shows who was left out."""

import importlib
from typing import TYPE_CHECKING, Any

from raysim.util.errors import InputError, RunError

if TYPE_CHECKING:
    from raysim import plots
    from raysim.api import complete, load, plan, resume, run, sweep
    from raysim.audit.run import Run
    from raysim.audit.sweep import Sweep
    from raysim.rules.rule import Rule
    from raysim.schedule.selection.selector import Selector
    from raysim.vertical.completion import Completion

__all__ = [
    "Completion",
    "InputError",
    "Rule",
    "Run",
    "RunError",
    "Selector",
    "Sweep",
    "complete",
    "load",
    "plan",
    "plots",
    "resume",
    "run",
    "sweep",
]

# Every actor imports this package, and most need neither pandas nor the rest of the API.
_HOMES = dict.fromkeys(("complete", "load", "plan", "resume", "run", "sweep"), "raysim.api") | {
    "Rule": "raysim.rules.rule",
    "Selector": "raysim.schedule.selection.selector",
    "Run": "raysim.audit.run",
    "Sweep": "raysim.audit.sweep",
    "Completion": "raysim.vertical.completion",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("raysim-fl")
    if name == "plots":
        return importlib.import_module("raysim.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'raysim' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
