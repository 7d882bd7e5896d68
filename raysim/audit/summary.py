"""The figures that sum a run up. docs/audit.md says what each means."""

import math
from typing import Any

import numpy as np
import pandas as pd

from raysim.audit.verdict.evidence import Evidence
from raysim.audit.verdict.finding import Findings
from raysim.results.run import RunTables


def summarise(
    run: RunTables, findings: Findings, evidence: Evidence, twins: dict[str, RunTables]
) -> dict[str, Any]:
    rounds, clients, audit = run.rounds, evidence.clients, evidence.segments
    never = clients["accepted"] == 0
    accuracy = audit["test_accuracy"].dropna()
    target = run.job["evaluate"].get("target_accuracy")
    finding = findings.headline
    gap = next(
        (each for each in (findings.leading, findings.classes) if each and each.is_real), None
    )
    figures: dict[str, Any] = {
        "verdict": findings.verdict,
        "distance": finding.distance,
        "chance_distance": finding.chance,
        "ideal_distance": finding.ideal_distance,
        "grouped_by": finding.by,
        "hidden_distance": findings.hidden.distance if findings.hidden else math.nan,
        "worst_served": gap.worst if gap else None,
        "worst_served_by": gap.by if gap else None,
        "largest_cause": findings.last_straw or (gap.account.cause if gap else None),
        "never_heard": int(never.sum()),
        "never_heard_share": float(clients["fair_share"][never].sum()),
        "test_loss": _last(rounds["test_loss"]),
        "test_accuracy": _last(rounds["test_accuracy"]),
        "eligible_accuracy": _mean(
            clients["test_accuracy"], clients["test_rows"] * clients["eligible"]
        ),
        "worst_segment": accuracy.idxmin() if len(accuracy) else None,
        "worst_segment_accuracy": float(accuracy.min()),
        "worst_client_accuracy": float(clients["test_accuracy"].min()),
        "worst_tenth_accuracy": _worst_tenth(clients["test_accuracy"].dropna()),
        "drift": float(rounds["drift"].mean()),
        "rounds": len(rounds),
        "seconds": _last(rounds["end"]),
        "seconds_to_target": math.nan if target is None else time_to_accuracy(rounds, target),
        "steps": int(rounds["steps_done"].sum()),
        "steps_wasted": int(rounds["steps_wasted"].sum()),
        "bytes": int(rounds["bytes_down"].sum() + rounds["bytes_up"].sum()),
        "bytes_wasted": int(rounds["bytes_wasted"].sum()),
    }
    if not findings.is_followed and findings.last_straw is None:
        figures |= {name: math.nan for name in figures if name.endswith("distance")}
    figures["attacker_share"] = evidence.attacker_share
    figures["epsilon"] = _last(rounds["epsilon"]) if "epsilon" in rounds else math.nan
    for name in ("personal_loss", "personal_accuracy"):
        figures[name] = _total(run, name) if name in audit else math.nan
    for name in ("ideal", "pooled"):
        scores = twins[name].rounds["test_accuracy"] if name in twins else pd.Series()
        figures[f"{name}_accuracy"] = _last(scores)
    return figures


def time_to_accuracy(rounds: pd.DataFrame, target: float) -> float:
    reached = rounds["end"][rounds["test_accuracy"] >= target]
    return float(reached.iloc[0]) if len(reached) else math.nan


def _total(run: RunTables, score: str) -> float:
    """Over the segments, by all their test rows, as the shared model's scores are."""
    audit = run.audit.set_index("segment")
    rows = run.clients.groupby("segment")["test_rows"].sum().reindex(audit.index)
    scored = rows > 0  # A NaN among these is a model that diverged, and must show.
    return float(np.average(audit[score][scored], weights=rows[scored])) if rows.any() else math.nan


def _last(values: pd.Series) -> float:
    return float(values.iloc[-1]) if len(values) else math.nan


def _mean(values: pd.Series, weights: pd.Series) -> float:
    known = values.notna() & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else math.nan


def _worst_tenth(accuracies: pd.Series) -> float:
    return float(accuracies.nsmallest(math.ceil(len(accuracies) / 10)).mean())
