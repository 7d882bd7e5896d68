"""The columns of each table. docs/results.md says what they mean."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysim.results.folder import write_atomically
from raysim.schedule.log import Outcome
from raysim.util.errors import InputError

OUTCOMES = [outcome.name.lower() for outcome in Outcome]
FUNNEL = [
    "fair_share",
    "after_gates",
    "after_selection",
    "after_interruption",
    "after_failure",
    "after_dropout",
    "after_surplus",
    "after_deadline",
    "after_weighting",
    "after_work",
    "after_upload",
]
# On an ideal fleet, the other stages change nothing.
IDEAL_FUNNEL = ["ideal_after_selection", "ideal_after_weighting", "ideal_after_work"]
# Of a personalized job, on the test rows of all clients but the model's own.
ON_OTHERS = [
    f"{model}_{score}_on_others"
    for model in ("shared", "personal")
    for score in ("loss", "accuracy")
]


def _schema(*runs: tuple[pa.DataType, str]) -> pa.Schema:
    return pa.schema([(name, kind) for kind, names in runs for name in names.split()])


_INT, _FLOAT, _TEXT = pa.int64(), pa.float64(), pa.string()

ROUNDS = _schema(
    (_INT, "round"),
    (_FLOAT, "start end deadline wall_seconds"),
    (_TEXT, "dedicated"),
    (_INT, "eligible selected accepted " + " ".join(OUTCOMES)),
    (_FLOAT, "weight_sum effective_weight train_loss test_loss test_accuracy eligible_accuracy"),
    (_FLOAT, "update_norm drift"),
    (_INT, "steps_done steps_wasted bytes_down bytes_up bytes_wasted"),
    (_FLOAT, "worst_client_accuracy worst_tenth_accuracy"),
)
UPDATES = _schema(
    (_INT, "round client"),
    (_TEXT, "segment outcome"),
    (_INT, "steps_assigned steps_done staleness"),
    (_FLOAT, "seconds seconds_needed weight progress effective_weight train_loss update_norm"),
    (_TEXT, "error traceback"),
    (_FLOAT, "survived"),
)
SEGMENTS = _schema(
    (_INT, "round"),
    (_TEXT, "segment"),
    (_INT, "eligible selected accepted"),
    (_FLOAT, "effective_weight traced test_loss test_accuracy"),
)
CLIENTS = _schema(
    (_INT, "client"),
    (_TEXT, "name segment"),
    (_INT, "rows test_rows"),
    (_FLOAT, "seconds_per_step seconds_on_network availability dropout"),
    (_FLOAT, "expected_availability availability_luck expected_after_gates"),
    (_INT, "eligible selected accepted"),
    (_FLOAT, " ".join(["effective_weight", *FUNNEL, *IDEAL_FUNNEL, "test_loss test_accuracy"])),
)
AUDIT = _schema(
    (_TEXT, "segment"),
    (_INT, "clients rows never_heard"),
    (_FLOAT, " ".join([*FUNNEL, "influence", *IDEAL_FUNNEL, "ideal_influence"])),
    (_FLOAT, "test_loss test_accuracy"),
)
ELIGIBILITY = _schema((_INT, "hour"), (_TEXT, "segment"), (_FLOAT, "eligible_share"))
LABELS = _schema(
    (_INT, "label"), (_TEXT, "name"), (_FLOAT, "fair_share effective_share test_accuracy")
)
CLIENT_LABELS = _schema((_INT, "client label rows"))
COSTS = _schema((_TEXT, "segment cause"), (_FLOAT, "accuracy loss"))

# Written in this order, so a round that is in `rounds` is whole in the other two.
LIVE = {"updates": UPDATES, "segments": SEGMENTS, "rounds": ROUNDS}
FINAL = {
    "eligibility": ELIGIBILITY,
    "labels": LABELS,
    "client_labels": CLIENT_LABELS,
    "audit": AUDIT,
    "clients": CLIENTS,
}


def with_scores(schema: pa.Schema, columns: list[str]) -> pa.Schema:
    """A table that has scores gets any that only some jobs have, after its other columns."""
    return with_columns(schema, columns) if "test_loss" in schema.names else schema


def with_columns(schema: pa.Schema, columns: list[str]) -> pa.Schema:
    return pa.schema([*schema, *((name, _FLOAT) for name in columns if name not in schema.names)])


def to_arrow(schema: pa.Schema, columns: Mapping[str, Any], segment_names: list[str]) -> pa.Table:
    """NaN becomes null, and the numbers of segments and outcomes become their names."""
    assert set(columns) == set(schema.names), set(columns) ^ set(schema.names)
    names = {"segment": segment_names, "outcome": OUTCOMES}
    arrays = [
        pa.array(names[field.name], field.type).take(pa.array(columns[field.name]))
        if field.name in names
        else pa.array(columns[field.name], field.type, from_pandas=True)
        for field in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def read_parquet(file: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(file)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file}: is missing or damaged: {error}") from None


def write_parquet(path: Path, table: pa.Table, durable: bool = False) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    write_atomically(path, buffer.getvalue(), durable)


def write_table(
    path: Path, schema: pa.Schema, columns: Mapping[str, Any], segment_names: list[str]
) -> None:
    write_parquet(path, to_arrow(schema, columns, segment_names))
