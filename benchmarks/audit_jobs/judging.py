"""Run one job, and set the audit's answer beside the truth."""

import itertools
import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import raysim
from raysim.util.errors import DivergedError

from . import truth
from .causes import PLANTS
from .families import END_POINT, PLANTED, Case, cases
from .running import run_job

MOST_REDRAWS = 20


@dataclass(frozen=True)
class Result:
    number: int
    family: str
    verdict: str  # The audit's, or "crashed".
    largest_cause: str | None = None
    worst_served: str | None = None
    cause: str | None = None  # The one that was planted.
    part: float = math.nan  # Of its due, lastingly: by arithmetic, or at most on other seeds.
    part_in_run: float = math.nan
    is_served: bool = False  # Whether the end point shows over 90% of its due for everyone.
    rounds: int = 100
    is_built_in: bool = True
    plants: str = ""
    method: str = ""
    clients: int = 0
    segments: int = 0
    is_hidden: bool = False
    redraws: int = 0  # Of jobs that were refused, diverged or ended early.
    error: str | None = None
    seconds: float = 0.0

    @property
    def is_starved(self) -> bool:
        return self.part < 0.5 and self.part_in_run < 0.5


def judge(number: int) -> Result:
    started = time.perf_counter()
    for redraws, case in enumerate(itertools.islice(cases(number), MOST_REDRAWS + 1)):
        try:
            found = _run(case)
        except (raysim.InputError, DivergedError, _EndedEarlyError) as error:
            last_error = error
            continue
        except Exception as error:  # One crash must not cost the other jobs' results.
            found = {"verdict": "crashed", "error": repr(error)}
        seconds = time.perf_counter() - started
        return Result(number, **_describe(case), **found, redraws=redraws, seconds=seconds)
    return Result(number, case.family, "crashed", redraws=redraws, error=repr(last_error))


def case_of(result: Result) -> Case:
    return next(itertools.islice(cases(result.number), result.redraws, None))


def answer(run: "raysim.Run") -> Mapping[str, Any]:
    """All that the benchmark reads of the audit."""
    summary = run.summary
    found = {key: summary[key] for key in ("verdict", "largest_cause", "worst_served")}
    return {key: value if isinstance(value, str) else None for key, value in found.items()}


class _EndedEarlyError(Exception):
    """The run had fewer rounds than the job asked for."""


def _run(case: Case) -> dict[str, Any]:
    draft = case.draft
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        try:
            run = run_job(draft.job(), draft.files, scratch, watch=case.family == END_POINT)
            if len(run.rounds) < draft.keys["rounds"]:
                raise _EndedEarlyError
            return {**_truth(case, run, scratch), **answer(run)}
        except raysim.RunError as error:
            if "This failure was planted." in str(error):  # A run stops if all its clients fail.
                raise _EndedEarlyError from error
            raise


def _truth(case: Case, run: "raysim.Run", scratch: Path) -> dict[str, Any]:
    if case.family == PLANTED:
        is_counted = PLANTS[case.plants[0]].costs_updates
        in_run = truth.part_heard(case.draft, run) if is_counted else case.part
        return {"part": case.part, "part_in_run": in_run}
    if case.family == END_POINT:
        found = truth.end_point(case.draft, run, scratch)
        return {
            "part": found.on_other_seeds,
            "part_in_run": found.in_this_run,
            "is_served": found.in_this_run > 0.9 and not case.has_other_gaps,
        }
    return {}


def _describe(case: Case) -> dict[str, Any]:
    draft = case.draft
    keys = ("algorithm.name", "algorithm.weighting", "round.selection", "server.optimizer")
    keys += ("round.stragglers",)
    words = [str(draft.keys[key]) for key in keys if key in draft.keys]
    if draft.attack:
        words.append(draft.attack)
    if "local.optimizer" in draft.keys:
        words.append("local-adam")
    words += sorted({key.split(".")[0] for key in draft.keys} & {"privacy", "compression"})
    return {
        "family": case.family,
        "cause": case.cause,
        "rounds": draft.keys["rounds"],
        "is_built_in": "planted.py" not in draft.files,
        "plants": ", ".join(case.plants),
        "method": " ".join([draft.keys["data.source"], *words]),
        "clients": draft.clients,
        "segments": len(draft.sizes),
        "is_hidden": not draft.is_named or "label" in case.plants,
    }
