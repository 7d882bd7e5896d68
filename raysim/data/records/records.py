"""Rows that stand in for an array `x`. They are dealt like one, and read a batch at a time."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raysim.data.records.form import Form, Row, typed
from raysim.data.records.sources import Columns, Source
from raysim.job.user_code.seeding import seeded
from raysim.util.arrays import Array, Floats, Ints

ENTRY = np.dtype(
    [
        ("source", "i4"),
        ("number", "i8"),  # in its source
        ("key", "i8"),  # its checksum and first number, which name it wherever it is dealt
        ("bytes", "i8"),
        ("scale", "f4"),
        ("shift", "f4"),
    ]
)


@dataclass(frozen=True)
class Records:
    sources: tuple[Source, ...]
    entries: Array  # [rows] of ENTRY
    form: Form
    keeps_integers: bool

    @staticmethod
    def joined(parts: Sequence["Records"]) -> "Records":
        """End to end. Their forms must read alike."""
        sources, entries, form = list[Source](), [], parts[0].form
        for part in parts:
            entries.append(part.entries.copy())
            entries[-1]["source"] += len(sources)
            sources += part.sources
            form = form.beside(part.form)
        return replace(parts[0], sources=tuple(sources), entries=np.concatenate(entries), form=form)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, some: Any) -> "Records":
        return replace(self, entries=self.entries[some])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.form.shapes[self.form.main]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64 if self.form.kinds[self.form.main] == "i" else np.float32)

    @property
    def nbytes(self) -> int:
        is_held = np.array([source.is_in_memory for source in self.sources])
        return self.entries.nbytes + int(self.entries["bytes"] @ is_held[self.entries["source"]])

    def max(self, initial: int = 0) -> int:
        return max(initial, self.form.largest)

    def tobytes(self) -> bytes:
        """What a checksum of these rows is taken over."""
        return b"".join(self.entries[field].tobytes() for field in ("key", "scale", "shift"))

    def distorted(self, scale: Floats, shift: Floats) -> "Records":
        """With each row's main input to be scaled and shifted. The arguments are [rows]."""
        entries = self.entries.copy()
        entries["scale"], entries["shift"] = scale, shift
        return replace(self, entries=entries)

    def copy(self) -> "Records":
        """The same rows, over sources that hold as few others as they can."""
        entries, sources = self.entries.copy(), list[Source]()
        order = np.argsort(entries["source"], kind="stable")
        used, firsts = np.unique(entries["source"][order], return_index=True)
        for at, own in zip(used, np.split(order, firsts[1:]), strict=False):
            source, entries["number"][own] = self.sources[at].only(entries["number"][own])
            entries["source"][own] = len(sources)
            sources.append(source)
        return replace(self, sources=tuple(sources) or (Columns([], []),), entries=entries)

    def in_memory(self, seed: int) -> "Records":
        """A few rows that can be read where their sources cannot."""
        rows = [self._raw(entry, seed, ()) for entry in self.entries]
        entries = self.entries.copy()
        entries["source"], entries["number"] = 0, np.arange(len(rows))
        source = Columns([x for x, _ in rows], [y for _, y in rows])
        return replace(self, sources=(source,), entries=entries)

    def rows(self, index: Ints, seed: int, *keys: int) -> list[Row]:
        """A row's random transforms are drawn from the seed, the keys and the row itself."""
        rows = []
        for entry in self.entries[index]:
            x, y = typed(*self._raw(entry, seed, keys), self.keeps_integers)
            if entry["scale"] != 1 or entry["shift"]:
                x[self.form.main] = x[self.form.main] * entry["scale"] + entry["shift"]
            rows.append((x, y))
        return rows

    def _raw(self, entry: Any, seed: int, keys: tuple[int, ...]) -> tuple[Any, Any]:
        draws = seeded(seed, int(entry["key"]), *keys, purpose="transforms")
        with draws if self.form.is_random else contextlib.nullcontext():
            return self.sources[int(entry["source"])][int(entry["number"])]
