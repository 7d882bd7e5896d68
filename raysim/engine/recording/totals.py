"""The tables that are written once, when a run ends."""

import threading
from typing import Any

import numpy as np

from raysim.engine.auditor import Auditor
from raysim.engine.setup import Setup
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY, SECOND
from raysim.job.schema.segment import client_names
from raysim.results.tables import FINAL, IDEAL_FUNNEL, with_columns, write_table
from raysim.util.arrays import Floats

_MOST_DAYS = 14
_GATE_READINGS = 5_000_000  # about as many are spent on the eligibility table


def write_totals(
    setup: Setup,
    fleet: Fleet,
    auditor: Auditor,
    of_clients: dict[str, Floats],
    of_segments: dict[str, Floats],
    seconds: float,
    stop: threading.Event,
) -> None:
    """`of_clients` and `of_segments` hold the scores, and the columns that only some jobs have."""
    ledger, real, ideal = auditor.ledger, auditor.shares(), auditor.ideal_shares(stop)
    everyone, segments = np.arange(fleet.size), len(fleet.segment_names)
    test_rows, devices = setup.data_summary.test_rows, fleet.devices
    funnel = real.funnel | {
        name: ideal.funnel[name.removeprefix("ideal_")] for name in IDEAL_FUNNEL
    }
    tables: dict[str, dict[str, Any]] = {
        "eligibility": _eligibility(fleet, seconds),
        "audit": {
            "segment": np.arange(segments),
            "clients": fleet.segment_sizes,
            "rows": fleet.by_segment(everyone, fleet.rows),
            "never_heard": fleet.by_segment(np.flatnonzero(ledger.accepted == 0)),
            **{stage: fleet.by_segment(everyone, shares) for stage, shares in funnel.items()},
            "influence": real.influence,
            "ideal_influence": ideal.influence,
            **of_segments,
        },
        # Last, as readers take it to mean that the others are there.
        "clients": {
            "client": everyone,
            "name": setup.data_summary.names or client_names(setup.job.segments),
            "segment": fleet.segment,
            "rows": fleet.rows,
            "test_rows": test_rows,
            "seconds_per_step": devices.step,
            "seconds_on_network": devices.download + devices.upload,
            "availability": fleet.availability * ledger.present / max(1, ledger.rounds),
            "eligible": ledger.eligible,
            "selected": ledger.selected,
            "accepted": ledger.accepted,
            "effective_weight": ledger.effective_weight,
            **funnel,
            **of_clients,
        },
    }
    for name, columns in tables.items():
        schema = with_columns(FINAL[name], [*columns])
        write_table(setup.folder / f"{name}.parquet", schema, columns, fleet.segment_names)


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
