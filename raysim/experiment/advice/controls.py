"""What an operator controls, and the other values that are worth trying for each control."""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from raysim.audit.run import Run
from raysim.experiment.advice.group import Group
from raysim.experiment.prepare import Prepared
from raysim.job.schema.job import Job
from raysim.job.schema.registry import (
    ALGORITHMS,
    REMEDIES,
    REMEDY_SELECTORS,
    REMEDY_WEIGHTINGS,
    built_in,
)
from raysim.job.schema.values import is_users_code

Changes = dict[str, Any]  # by dotted key; `None` removes one


def controls_of(
    prepared: Prepared, run: Run, group: Group, allow: Collection[str]
) -> dict[str, list[Changes]]:
    """`run` is of the unchanged job. Some values may be the job's own, or refused by it."""
    job, updates = prepared.written, run.updates
    needed = updates["seconds_needed"][group.members(run)[updates["client"]]]
    controls = {
        "dedicated rounds": _dedicated(run, group),
        "method": _methods(job),
        "weighting": _each("algorithm.weighting", REMEDY_WEIGHTINGS),
        "deadline": _each("round.deadline", _deadlines(run, needed)),
        "partial work": _each("round.stragglers", ["partial", "drop"]),
        "over-selection": _each("round.over_select", [1, 1.3]),
        "selection": _selectors(job),
        "cohort": _each("round.clients", _cohorts(job)),
        "gates": _relaxed(prepared, group) if "gates" in allow else [],
        "compression": _each("compression.bits", [8, 4, 2]) if "compression" in allow else [],
    }
    return {name: [*options] for name, options in controls.items()}


def _each(key: str, values: Iterable[Any]) -> Iterator[Changes]:
    return ({key: value} for value in values)


def _deadlines(run: Run, needed: pd.Series) -> list[float | None]:
    """Long enough for half, most or all of the group; and shorter, to pay for other changes."""
    present = run.rounds["deadline"].median()
    if not np.isfinite(present):
        return [_rounded_up(each) for each in _quantiles(run.updates["seconds_needed"], 0.5, 0.9)]
    longer = [each for each in _quantiles(needed, 0.5, 0.9, 1) if each > present]
    return [*map(_rounded_up, [*longer, present / 2]), None]


def _cohorts(job: Job) -> list[int]:
    size = job.round.clients
    return [min(math.ceil(size * part), job.clients) for part in (2, 1.5, 0.5)] if size else []


def _selectors(job: Job) -> Iterator[Changes]:
    for name in () if is_users_code(job.round.selection) else REMEDY_SELECTORS:
        yield {"round.selection": name, "round.candidates": None}


def _methods(job: Job) -> Iterator[Changes]:
    """Each remedy takes the place of the job's own, and joins its other rules."""
    had = [name for name in job.algorithm.name if name in REMEDIES]
    others = [name for name in job.algorithm.name if name not in ("fedavg", *REMEDIES)]
    for added in (*([name] for name in REMEDIES), *([[]] if had else [])):
        names = [*others, *added] or ["fedavg"]
        changes: Changes = {"algorithm.name": names if names[1:] else names[0]}
        has_own = any(built_in(ALGORITHMS[name]).own_weighting for name in (*had, *added))
        if has_own and job.algorithm.weighting != "samples":
            changes["algorithm.weighting"] = None
        yield changes


def _dedicated(run: Run, group: Group) -> Iterator[Changes]:
    """For all the segments that lack their fair share. Each waits for 95% of its clients."""
    audit, updates = run.audit.set_index("segment"), run.updates
    if not 0 < len(group.short) < len(audit):
        return

    def table(segment: str, is_regular: bool) -> Changes:
        waits = _quantiles(updates["seconds_needed"][updates["segment"] == segment], 0.95)
        every = max(2, round(1 / audit["fair_share"][segment]))
        trigger: Changes = {"every": every} if is_regular else {"when": "lagging"}
        return trigger | ({"deadline": _rounded_up(waits[0])} if waits else {})

    for is_regular in (False, True):
        yield {_key(name, "dedicated"): table(name, is_regular) for name in group.short}


def _relaxed(prepared: Prepared, group: Group) -> Iterator[Changes]:
    """Each gate by itself, and all together. For the short segments, or else for all."""
    job, gates = prepared.written, {}
    for name in group.short or job.segments:
        own = [*job.segments[name].gates, *prepared.recorded.gates.get(name, {})]
        required = job.required_gates(name)
        gates[name] = [gate for gate in own if required is None or gate in required]
    every = [*dict.fromkeys(gate for own in gates.values() for gate in own)]
    for when in ("lagging", "always") if group.short else ("always",):
        for chosen in (*([gate] for gate in every), every):
            relaxed = {name: [g for g in own if g in chosen] for name, own in gates.items()}
            yield {
                _key(n, "relax"): {"gates": own, "when": when} for n, own in relaxed.items() if own
            }


def _key(segment: str, key: str) -> str:
    quote = "'" if '"' in segment else '"' if set(segment) & set(".'") else ""
    return f"segments.{quote}{segment}{quote}.{key}"


def _quantiles(seconds: pd.Series, *parts: float) -> list[float]:
    known = seconds[np.isfinite(seconds) & (seconds > 0)]
    return known.quantile([*parts], interpolation="higher").tolist() if len(known) else []


def _rounded_up(seconds: float) -> float:
    """To two figures."""
    unit = 10.0 ** (math.floor(math.log10(seconds)) - 1)
    rounded = float(f"{math.ceil(seconds / unit - 1e-9) * unit:.3g}")
    return int(rounded) if rounded.is_integer() else rounded
