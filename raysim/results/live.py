"""Tables that can be read while they grow, and after their writer is killed.

A table is a folder of Parquet parts. Its last part is replaced atomically until it is large
enough, so a long run leaves few files and a reader never sees half of one.
"""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raysim.results import personal
from raysim.results.folder import CHECKPOINT, MODEL, sync
from raysim.results.tables import FINAL, to_arrow, write_parquet
from raysim.util.errors import InputError

FLUSH_SECONDS = 1.0
PART_ROWS = 50_000

Columns = Mapping[str, Any]


def ends_at(folder: Path, rounds: int) -> dict[str, tuple[int, pa.Table]]:
    """For each table with rows by this round: its last part's number, and rows, up to there."""
    if not rounds:
        return {}
    ends = {name: _end(folder / f"{name}.parquet", rounds) for name in ("rounds", "segments")}
    # A private round may invite nobody, and then it has no updates.
    for _, rows in _parts_up_to(folder / "rounds.parquet", rounds):
        if len(held := rows.filter(pc.field("selected") > 0)):
            return ends | {"updates": _end(folder / "updates.parquet", held["round"][-1].as_py())}
    return ends


def _parts_up_to(folder: Path, rounds: int) -> Iterator[tuple[int, pa.Table]]:
    """Each part's number and its rows up to this round, last part first."""
    for part in sorted(folder.glob("part-*"), reverse=True):
        try:
            rows = pq.read_table(pa.BufferReader(part.read_bytes()))
        except pa.ArrowInvalid:
            continue  # A power cut can tear a part that came after the checkpoint.
        if len(rows := rows.filter(pc.field("round") <= rounds)):
            yield int(part.stem.removeprefix("part-")), rows


def _end(folder: Path, rounds: int) -> tuple[int, pa.Table]:
    last = next(_parts_up_to(folder, rounds), None)
    if last and last[1]["round"][-1].as_py() == rounds:
        return last
    raise InputError(
        f"{folder}: lacks rounds that the checkpoint has. Put it back, or delete "
        f"{folder.with_name(CHECKPOINT)}/round-* to resume from the run's start."
    )


def _add_new_columns(folder: Path, schema: pa.Schema) -> None:
    """To the parts that an earlier release wrote."""
    for part in sorted(folder.glob("part-*")):
        with contextlib.suppress(pa.ArrowInvalid):  # A torn part is about to be cut off.
            if set(schema.names) - set(pq.read_schema(part).names):
                rows = pq.read_table(pa.BufferReader(part.read_bytes()))
                write_parquet(part, _with_schema(rows, schema), durable=True)


def _with_schema(part: pa.Table, schema: pa.Schema) -> pa.Table:
    """Some rows of a growing table. Of what survived, only the clip's part is known."""
    known = dict(zip(part.column_names, part.columns, strict=True))
    if "clip_factor" in known:
        known.setdefault("survived", known["clip_factor"])
    columns = [known.get(field.name, pa.nulls(len(part), field.type)) for field in schema]
    return pa.Table.from_arrays(columns, schema=schema)


class _Parts:
    def __init__(self, folder: Path, number: int, last: pa.Table) -> None:
        """An existing table is cut back so that it ends with these rows, in this part."""
        self._folder, self._number, self._last = folder, number, last
        self._synced = number if len(last) else -1  # the last part that a checkpoint counts on
        if folder.exists():
            for partial in folder.glob(".*.partial"):  # An earlier release wrote them here.
                partial.unlink()
            # From the end, so that being killed halfway leaves a table that is merely shorter.
            for part in sorted(folder.glob("part-*"), reverse=True):
                if part.name > self._name:
                    part.unlink()
            self.add(last.slice(0, 0))
        else:
            # The folder appears with its first part in it: pandas finds no columns in an empty one.
            hidden = folder.with_name(f".{folder.name}")
            hidden.mkdir(exist_ok=True)
            write_parquet(hidden / self._name, last)
            hidden.rename(folder)

    def make_durable(self) -> None:
        for number in range(max(0, self._synced), self._number + 1):
            if (part := self._folder / f"part-{number:06}.parquet").exists():
                sync(part)
        sync(self._folder)
        self._synced = self._number

    @property
    def _name(self) -> str:
        return f"part-{self._number:06}.parquet"

    def add(self, rows: pa.Table) -> None:
        self._last = pa.concat_tables([self._last, rows]).combine_chunks()
        write_parquet(self._folder / self._name, self._last, durable=self._number == self._synced)
        if len(self._last) >= PART_ROWS:
            self._last, self._number = self._last.schema.empty_table(), self._number + 1


class LiveTables:
    """A run's growing tables. A thread writes them, so they keep up during a long round."""

    def __init__(
        self, folder: Path, segment_names: list[str], schemas: dict[str, pa.Schema], rounds: int
    ) -> None:
        self._segment_names = segment_names
        self._schemas = schemas
        ends = {name: (0, each.empty_table()) for name, each in schemas.items()}
        for name, schema in schemas.items() if rounds else ():
            _add_new_columns(folder / f"{name}.parquet", schema)
        ends |= ends_at(folder, rounds)
        # In the opposite order to their writing, so that what a reader finds is always whole.
        for file in (*(f"{name}.parquet" for name in reversed(FINAL)), MODEL):
            (folder / file).unlink(missing_ok=True)
        personal.remove(folder)
        self._tables = {
            name: _Parts(folder / f"{name}.parquet", *ends[name]) for name in reversed(ends)
        }
        self._writing = threading.Lock()
        self._pending: list[dict[str, Columns]] = []
        self._error: Exception | None = None
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._writer.start()

    def append(self, **tables: Columns) -> None:
        """Add one round's rows to each table."""
        if self._error:
            raise self._error
        self._pending.append(tables)

    def close(self) -> None:
        self._closed.set()
        self._writer.join()
        self._flush()

    def make_durable(self) -> None:
        self._flush()
        for table in self._tables.values():
            table.make_durable()

    def _keep_writing(self) -> None:
        with contextlib.suppress(Exception):  # The next round is told.
            while not self._closed.wait(FLUSH_SECONDS):
                self._flush()

    def _flush(self) -> None:
        with self._writing:
            if self._error:
                raise self._error
            try:
                self._write()
            except Exception as error:
                self._error = error
                raise

    def _write(self) -> None:
        rounds = self._pending[:]
        del self._pending[: len(rounds)]
        if not rounds:
            return
        for name, schema in self._schemas.items():
            columns = {
                column: np.hstack([each[name][column] for each in rounds])
                for column in rounds[0][name]
            }
            self._tables[name].add(to_arrow(schema, columns, self._segment_names))
