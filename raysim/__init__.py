"""A federated-learning cluster simulator on Ray that shows who was left out."""

import importlib
from typing import TYPE_CHECKING, Any

from raysim.util.errors import InputError, RunError

if TYPE_CHECKING:
    from raysim import plots
    from raysim.api import (
        advise,
        audit_log,
        complete,
        export_log,
        load,
        plan,
        resume,
        run,
        sweep,
        train_jointly,
    )
    from raysim.audit.advice import Advice
    from raysim.audit.log_audit import LogAudit
    from raysim.audit.run import Run
    from raysim.audit.sweep import Sweep
    from raysim.fleet.fleet import Fleet
    from raysim.joint.results.run import JointRun
    from raysim.models.parameters import Parameters
    from raysim.models.task import Task
    from raysim.rules.rule import Rule
    from raysim.rules.views import Cohort, Forward, Local
    from raysim.schedule.asynchronous.step import AsyncStep
    from raysim.schedule.invitation import Invited
    from raysim.schedule.ledger import Ledger
    from raysim.schedule.schedule import Schedule
    from raysim.schedule.selection.selector import Choice, Selector
    from raysim.schedule.synchronous.step import Closed, SyncStep
    from raysim.vertical.completion import Completion

__all__ = [
    "Advice",
    "AsyncStep",
    "Choice",
    "Closed",
    "Cohort",
    "Completion",
    "Fleet",
    "Forward",
    "InputError",
    "Invited",
    "JointRun",
    "Ledger",
    "Local",
    "LogAudit",
    "Parameters",
    "Rule",
    "Run",
    "RunError",
    "Schedule",
    "Selector",
    "Sweep",
    "SyncStep",
    "Task",
    "advise",
    "audit_log",
    "complete",
    "export_log",
    "load",
    "plan",
    "plots",
    "resume",
    "run",
    "sweep",
    "train_jointly",
]

# Every actor imports this package, and most need neither pandas nor the rest of the API.
_HOMES = {name: "api" for name in __all__ if name.islower()} | {
    "Advice": "audit.advice",
    "AsyncStep": "schedule.asynchronous.step",
    "Choice": "schedule.selection.selector",
    "Closed": "schedule.synchronous.step",
    "Cohort": "rules.views",
    "Completion": "vertical.completion",
    "Fleet": "fleet.fleet",
    "Forward": "rules.views",
    "Invited": "schedule.invitation",
    "JointRun": "joint.results.run",
    "Ledger": "schedule.ledger",
    "Local": "rules.views",
    "LogAudit": "audit.log_audit",
    "Parameters": "models.parameters",
    "Rule": "rules.rule",
    "Run": "audit.run",
    "Schedule": "schedule.schedule",
    "Selector": "schedule.selection.selector",
    "Sweep": "audit.sweep",
    "SyncStep": "schedule.synchronous.step",
    "Task": "models.task",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("raysim-fl")
    if name == "plots":
        return importlib.import_module("raysim.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'raysim' has no attribute {name!r}")
    return getattr(importlib.import_module(f"raysim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
