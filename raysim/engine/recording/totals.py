"""The tables that are written once, when a run ends."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from raysim.audit.audit import Audit
from raysim.engine.setup import Setup
from raysim.engine.timeline import Timeline
from raysim.fleet.fleet import Fleet
from raysim.fleet.long_run.expected import expected_eligibility
from raysim.fleet.ticks import DAY, SECOND
from raysim.job.schema.segment import client_names
from raysim.results.tables import FINAL, IDEAL_FUNNEL, with_columns, write_table
from raysim.util.arrays import Array, Floats

_MOST_DAYS = 14
_GATE_READINGS = 5_000_000  # about as many are spent on the eligibility table


def write_totals(
    setup: Setup,
    fleet: Fleet,
    audit: Audit,
    ideal: Audit | None,
    of_clients: dict[str, Floats],
    of_segments: dict[str, Floats],
    seconds: float,
) -> None:
    """`of_clients` and `of_segments` hold the scores, and the columns that only some jobs have."""
    devices, segments = fleet.devices, len(fleet.segment_names)
    tables: dict[str, dict[str, Any]] = {
        "eligibility": _eligibility(fleet, seconds),
        "audit": {
            "segment": np.arange(segments),
            **audit.of_segments(),
            **_ideal(
                [*IDEAL_FUNNEL, "ideal_influence"], ideal.of_segments() if ideal else None, segments
            ),
            **of_segments,
        },
        # Last, as readers take it to mean that the others are there.
        "clients": {
            "client": np.arange(fleet.size),
            "name": setup.data_summary.names or client_names(setup.job.segments),
            "segment": fleet.segment,
            "rows": fleet.rows,
            "test_rows": setup.data_summary.test_rows,
            "seconds_per_step": devices.step,
            "seconds_on_network": devices.download + devices.upload,
            **audit.of_clients(),
            **_ideal(IDEAL_FUNNEL, ideal.of_clients() if ideal else None, fleet.size),
            **of_clients,
        },
    }
    for name, columns in tables.items():
        schema = with_columns(FINAL[name], [*columns])
        write_table(setup.folder / f"{name}.parquet", schema, columns, fleet.segment_names)


def expected_columns(folder: Path, timeline: Timeline) -> dict[str, Floats]:
    """How eligible each client was in the rounds in this folder, and would be in a rerun."""
    fleet, ledger = timeline.fleet, timeline.audit.ledger
    seconds = pq.read_table(folder / "rounds.parquet", columns=["start"])["start"].to_numpy()
    starts, coins = np.rint(seconds * SECOND).astype(np.int64), ledger.rounds
    if timeline.is_asynchronous:  # A coin then holds for about as long as a client's work takes.
        held = max(1, int(np.median(fleet.expected_ticks(np.arange(fleet.size)))))
        coins = len(np.unique(starts // held))
    observed = fleet.availability * ledger.present / max(1, ledger.rounds)
    expected = expected_eligibility(fleet, starts, observed, coins)
    return {
        "availability": observed,
        "dropout": fleet.dropout,
        "expected_availability": expected.availability,
        "availability_luck": expected.luck,
        "expected_after_gates": expected.share,
    }


def _ideal(names: list[str], columns: dict[str, Array] | None, size: int) -> dict[str, Array]:
    unknown = np.full(size, np.nan)
    return {name: columns[name.removeprefix("ideal_")] if columns else unknown for name in names}


def _eligibility(fleet: Fleet, seconds: float) -> dict[str, object]:
    """Each segment's eligible share at every hour, averaged over the run's first days."""
    segments = len(fleet.segment_names)
    for waiver in fleet.waivers.values():
        waiver.lagging = False
    affordable = _GATE_READINGS // (24 * (fleet.size + 1000 * segments))
    days = int(np.clip(min(np.ceil(seconds * SECOND / DAY), affordable), 1, _MOST_DAYS))
    shares = fleet.eligible_share([hour * DAY // 24 for hour in range(24 * days)])
    return {
        "hour": np.repeat(np.arange(24), segments),
        "segment": np.tile(np.arange(segments), 24),
        "eligible_share": shares.reshape(days, -1).mean(axis=0),
    }
