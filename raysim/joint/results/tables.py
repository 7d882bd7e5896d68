"""The tables of a joint run, and their columns. docs/joint.md says what each holds."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raysim.results.folder import write_atomically

# Why a site was not heard in a round. It is charged to the first of these that applies.
CAUSES = ("gate_closed", "unavailable", "interrupted", "dropped", "late")
# The label site writes this table, whose types go by the task.
PREDICTIONS, PREDICTED = "predictions", ["person", "target", "predicted", "loss"]

_TEXT, _COUNT, _NUMBER, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_SCORES = dict.fromkeys(("test_loss", "test_accuracy"), _NUMBER)
SCHEMAS = {
    "rounds": pa.schema(
        {"round": _COUNT}
        | dict.fromkeys(("start", "end", "waited"), _NUMBER)
        | {"people": _COUNT, "heard": _COUNT, "trained": _FLAG, "train_loss": _NUMBER}
        | _SCORES
    ),
    "attendance": pa.schema(
        {"round": _COUNT, "site": _TEXT, "outcome": _TEXT, "seconds": _NUMBER, "learnt": _FLAG}
    ),
    "sites": pa.schema(
        {"site": _TEXT, "has_labels": _FLAG}
        | dict.fromkeys(("people", "inputs", "heard", *CAUSES, "held_up", "steps"), _COUNT)
        | dict.fromkeys(("people_missed", "bytes_sent", "bytes_received"), _COUNT)
        | dict.fromkeys(("loss_without", "accuracy_without"), _NUMBER)
        | dict.fromkeys(("cost_loss", "cost_error", "cost_accuracy"), _NUMBER)
    ),
    "comparison": pa.schema({"method": _TEXT, "people": _COUNT} | _SCORES),
}


def file_of(table: str) -> str:
    return f"{table}.parquet"


def write_rows(folder: Path, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """A value that is left out, or is NaN, is null."""
    schema, rows = SCHEMAS[table], list(rows)
    columns = [
        pa.array([row.get(field.name) for row in rows], field.type, from_pandas=True)
        for field in schema
    ]
    write_table(folder / file_of(table), pa.table(columns, schema=schema))


def write_table(file: Path, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    write_atomically(file, sink.getvalue())
