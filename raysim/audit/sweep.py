"""The `Sweep` that users hold: many runs' tables as one, and statistics across seeds."""

import copy
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from raysim.audit.comparison import Format, as_text_in, compared
from raysim.audit.intervals import intervals
from raysim.audit.run import Run
from raysim.audit.setting import Setting, summaries_of
from raysim.audit.words.next_step import next_step
from raysim.audit.words.seeds import sweep_finding
from raysim.job.schema.values import listed
from raysim.results.sweep import as_text, is_finished, label_of, read_manifest
from raysim.util.errors import InputError, suggest

TableName = Literal["summary", "audit", "rounds", "segments", "labels", "costs"]
_ROW_KEYS = {
    "summary": [],
    "audit": ["segment"],
    "rounds": ["round"],
    "labels": ["label"],
    "costs": ["segment", "cause"],
    "segments": ["round", "segment"],
}


class Sweep:
    """The finished runs of a sweep.

    Its tables are those of a `Run`, with the varied keys and `seed` as their first columns.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        entries = read_manifest(self.path)["runs"]
        values = pd.DataFrame({key: _column(entries, key) for key in entries[0]["values"]})
        finished = [is_finished(self.path / run["folder"]) for run in entries]
        folders = [self.path / run["folder"] for run in entries]
        #: The varied columns, without `seed`.
        self.keys: list[str] = [key for key in values.columns if key != "seed"]
        #: The finished runs, in the order of the rows of `summary`.
        self.runs = [Run(folder) for folder, done in zip(folders, finished, strict=True) if done]
        self._values = values[finished].reset_index(drop=True)
        self._listed = len(entries)
        self._tables: dict[str, pd.DataFrame] = {}
        self._summaries: dict[Path, dict[Any, Any]] = {}

    def __repr__(self) -> str:
        return f"<Sweep {self.path}: {len(self.runs)} of {self._listed} runs finished>"

    @property
    def summary(self) -> pd.DataFrame:
        """One row per run, with its headline figures."""
        return self._table("summary")

    @property
    def rounds(self) -> pd.DataFrame:
        return self._table("rounds")

    @property
    def updates(self) -> pd.DataFrame:
        return self._table("updates")

    @property
    def segments(self) -> pd.DataFrame:
        return self._table("segments")

    @property
    def clients(self) -> pd.DataFrame:
        return self._table("clients")

    @property
    def audit(self) -> pd.DataFrame:
        return self._table("audit")

    @property
    def labels(self) -> pd.DataFrame:
        return self._table("labels")

    @property
    def causes(self) -> pd.DataFrame:
        return self._table("causes")

    @property
    def costs(self) -> pd.DataFrame:
        return self._table("costs")

    @property
    def finding(self) -> str:
        """What the seeds agree on, in plain words. A gap is followed by a command to try."""
        sentences, step = sweep_finding(self._settings)
        return " ".join([*sentences, *(next_step(step) if step else ())])

    def where(self, values: Mapping[str, Any]) -> "Sweep":
        """Only the runs with these values of the varied keys, as in `{"variant": ["a", "b"]}`."""
        kept = np.ones(len(self.runs), bool)
        for key, given in values.items():
            matches = [self._matches(self._values, key, each, "where") for each in listed(given)]
            kept &= np.any(matches, axis=0)
        some = copy.copy(self)
        vars(some).pop("_settings", None)
        some.runs = [*itertools.compress(self.runs, kept)]
        some._values, some._tables = self._values[kept].reset_index(drop=True), {}
        some._listed = len(some.runs)
        return some

    def comparison(
        self, columns: Sequence[str] | None = None, format: Format | None = None
    ) -> pd.DataFrame | str:
        """A row for each setting, with the means of some summary columns and their 95% intervals.

        With a `format`, it is text: "markdown", "latex" or "csv".
        """
        table = compared(self._settings, columns)
        return table if format is None else as_text_in(format, table)

    def means(self, column: str, table: TableName = "summary", level: float = 0.95) -> pd.DataFrame:
        """A column's mean over the seeds for each setting, with Student's t interval."""
        values, row_keys = self._measurements(column, table)
        return intervals(values, [*self.keys, *row_keys], level)

    def differences(
        self,
        column: str,
        baseline: Mapping[str, Any] | None = None,
        table: TableName = "summary",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each setting minus the baseline, paired by seed, with Student's t interval.

        `baseline` fixes some of the varied keys, such as `{"variant": "plain"}`; runs are paired on
        the others. By default it is the first setting.
        """
        values, row_keys = self._measurements(column, table)
        if not self.keys:
            raise InputError("This sweep varies only the seed, so there is nothing to compare.")
        fixed = dict(baseline or {key: self._values[key].iloc[0] for key in self.keys})
        is_baseline = pd.Series(True, values.index)
        for key, value in fixed.items():
            is_baseline &= self._matches(values, key, value, "baseline")
        paired_on = [*(key for key in self.keys if key not in fixed), *row_keys, "seed"]
        base = values.loc[is_baseline, [*paired_on, "_value"]]
        pairs = values[~is_baseline].merge(base, on=paired_on, suffixes=("", "_base"))
        pairs["_value"] -= pairs["_value_base"]
        return intervals(pairs, [*self.keys, *row_keys], level)

    @cached_property
    def _settings(self) -> list[Setting]:
        self._check_some_finished()
        members: dict[tuple[Any, ...], list[Run]] = {}
        for at, run in enumerate(self.runs):
            members.setdefault(tuple(self._values[key][at] for key in self.keys), []).append(run)
        names = {values: label_of(dict(zip(self.keys, values, strict=True))) for values in members}
        return [
            Setting(names[values] or self.path.name, runs, self._summaries)
            for values, runs in members.items()
        ]

    def _check_some_finished(self) -> None:
        if not self.runs:
            raise InputError(f"{self.path}: none of the sweep's runs has finished.")

    def _matches(self, values: pd.DataFrame, key: str, value: Any, asker: str) -> pd.Series:
        if key not in self.keys:
            raise InputError(f"{asker}: {key} was not varied. {suggest(key, self.keys)}")
        is_text = pd.api.types.is_string_dtype(values[key])
        matches: pd.Series = values[key] == (as_text(value) if is_text else value)
        if not matches.any():
            hint = suggest(str(value), map(str, values[key].unique()))
            raise InputError(f"{asker}: no finished run has {key} = {value}. {hint}")
        return matches

    def _measurements(self, column: str, table: str) -> tuple[pd.DataFrame, list[str]]:
        if table not in _ROW_KEYS:
            raise InputError(f"table: {table!r} cannot be averaged. {suggest(table, _ROW_KEYS)}")
        rows = self._table(table)
        numeric = list(rows.select_dtypes("number"))
        if column not in numeric:
            hint = suggest(column, map(str, numeric))
            if column in self.audit:
                hint = 'Add table="audit" for one value per segment.'
            raise InputError(f"{table} has no numeric column {column!r}. {hint}")
        keys = [*self.keys, *_ROW_KEYS[table], "seed"]
        return rows[keys].assign(_value=rows[column]), _ROW_KEYS[table]

    def _table(self, name: str) -> pd.DataFrame:
        self._check_some_finished()
        if name not in self._tables:
            if name == "summary":
                rows = summaries_of(self.runs, self._summaries)
                sizes = [1] * len(rows)
            else:
                parts = [getattr(run, name) for run in self.runs]
                rows, sizes = pd.concat(parts, ignore_index=True), [len(part) for part in parts]
            values = self._values.loc[self._values.index.repeat(sizes)].reset_index(drop=True)
            # A varied key that is also a column, as `rounds` is, keeps the value asked for.
            rows = rows.drop(columns=values.columns, errors="ignore")
            self._tables[name] = pd.concat([values, rows], axis=1)
        return self._tables[name]


def with_summaries(path: Path, summaries: Mapping[Path, dict[Any, Any]]) -> Sweep:
    """The sweep, with the summaries of some of its runs known already, by their folders."""
    sweep = Sweep(path)
    sweep._summaries = {folder.resolve(): each for folder, each in summaries.items()}
    return sweep


def settings_of(results: Sequence[Run | Sweep]) -> list[Setting]:
    """Each sweep's settings; a run is a setting with one seed. Their names all differ."""
    if not results:
        raise InputError("Give at least one run or sweep.")
    for each in results:
        if not isinstance(each, Run | Sweep):
            raise InputError(f"Give runs or sweeps, not {type(each).__name__}. See raysim.load.")
    found = [
        (each.path, setting)
        for each in results
        for setting in ([Setting(each.name, [each])] if isinstance(each, Run) else each._settings)
    ]
    if len({setting.name for _, setting in found}) == len(found):
        return [setting for _, setting in found]
    shared = os.path.commonpath([path.parent for path, _ in found])
    return [replace(each, name=f"{path.relative_to(shared)}: {each.name}") for path, each in found]


def _column(runs: list[dict[str, Any]], key: str) -> list[Any]:
    """Numbers if they all are; or else text, so that the column has one type."""
    values = [run["values"][key] for run in runs]
    return values if all(isinstance(v, int | float) for v in values) else [*map(as_text, values)]
