"""The columns that format 3 added, for a folder that an earlier release wrote."""

from typing import Any

import numpy as np
import pandas as pd

from raysim.fleet.fleet import Fleet
from raysim.fleet.long_run.expected import expected_eligibility
from raysim.fleet.ticks import SECOND
from raysim.job.schema.job import Job
from raysim.util.arrays import Floats

_GATE_KEYS = ("clients", "availability", "dropout", "time_zone", "require", "gates", "relax")


def after_failure(after_interruption: Floats, updates: pd.DataFrame) -> Floats:
    """[clients] Not scaled. Each of a client's invitations is taken to have had the same credit."""
    size, outcome = len(after_interruption), updates["outcome"]
    failed, reached = (
        np.bincount(updates["client"][which], minlength=size)
        for which in (outcome == "failed", outcome != "interrupted")
    )
    remaining: Floats = after_interruption * (1 - failed / np.maximum(reached, 1))
    return remaining


def clients_of_format_2(
    clients: pd.DataFrame, rounds: pd.DataFrame, updates: pd.DataFrame, job: dict[str, Any]
) -> pd.DataFrame:
    remaining = after_failure(clients["after_interruption"].to_numpy(), updates)
    fleet = _gates_of(job, clients)
    starts = np.rint(rounds["start"].to_numpy() * SECOND).astype(np.int64)
    observed = clients["availability"].to_numpy()
    expected = expected_eligibility(fleet, starts, observed, len(starts))
    is_traced = clients["segment"].map(lambda name: "trace" in job["segments"][name]).to_numpy(bool)
    # The traces may be gone, so their clients keep the share that they were seen to get.
    seen, others = clients["after_gates"].to_numpy() * is_traced, expected.share * ~is_traced
    clipped = clients.get("after_clipping", clients["after_work"])
    return clients.assign(
        dropout=fleet.dropout,
        expected_availability=np.where(is_traced, observed, expected.availability),
        availability_luck=expected.luck,
        expected_after_gates=seen + others * (1 - seen.sum()) / (others.sum() or 1),
        after_failure=remaining / (remaining.sum() or 1),
        after_upload=clipped.fillna(clients["after_work"]),
    )


def audit_of_format_2(audit: pd.DataFrame, clients: pd.DataFrame) -> pd.DataFrame:
    stages = clients.groupby("segment")[["after_failure", "after_upload"]].sum()
    return audit.join(stages, on="segment")


def _gates_of(job: dict[str, Any], clients: pd.DataFrame) -> Fleet:
    """A fleet with the job's own gates. It needs none of the job's files."""
    if len(clients) == 1:  # A pooled twin's segments describe its rows, and not its one client.
        job = job | {"segments": {"all": {"clients": 1}}}
    sizes = clients["segment"].value_counts()
    segments = {
        name: {
            key: keys[key] for key in _GATE_KEYS[: 3 if "trace" in keys else None] if key in keys
        }
        | {"clients": int(sizes.get(name, 1)), "seconds_per_step": 1.0}
        for name, keys in job["segments"].items()
    }
    tables = {"seed": job["seed"], "data": {"source": "quadratic"}, "local": {"steps": 1}}
    tables |= {"round": {"require": job["round"].get("require")}, "segments": segments}
    return Fleet(Job.model_validate(tables), clients["rows"].to_numpy())
