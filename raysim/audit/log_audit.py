"""The `LogAudit` that users hold: the folder of `raysim audit`, read back."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from raysim.audit import groups
from raysim.audit.verdict.finding import Grouping
from raysim.audit.words.next_step import as_argument, nearby
from raysim.results.folder import FITTED, LOG_AUDIT, read_info
from raysim.results.tables import FUNNEL, read_parquet
from raysim.util.errors import InputError, suggest

TABLES = ("clients", "audit", "groups", "rounds", "updates", "eligibility", "fit")


class LogAudit:
    """The audit of a real deployment. Each table is a DataFrame, read when it is first used."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        #: The contents of log.json.
        self.info: dict[str, Any] = read_info(self.path / LOG_AUDIT)
        self.name = self.path.name
        #: The job whose fleet behaves like the log's.
        self.fitted = self.path / FITTED

    def __repr__(self) -> str:
        return f"<LogAudit {self.path}: {self.summary['verdict']}, {self.summary['rounds']} rounds>"

    @property
    def finding(self) -> str:
        """Who was served worst and why, and what the log cannot show."""
        return " ".join([*self.info["finding"], *self.info["limits"], *(self._command() or ())])

    @property
    def summary(self) -> pd.Series:
        """The headline figures, by name."""
        figures = self.info["summary"]
        seconds = float("nan") if figures["seconds"] is None else figures["seconds"]
        return pd.Series(figures | {"seconds": seconds}, dtype=object)

    @cached_property
    def clients(self) -> pd.DataFrame:
        """One row per client, with its funnel and its columns of the roster."""
        return self._table("clients")

    @cached_property
    def audit(self) -> pd.DataFrame:
        """One row per segment, with its funnel."""
        return self._table("audit")

    @cached_property
    def groups(self) -> pd.DataFrame:
        """The funnel for the groups that the finding is about."""
        return self._table("groups")

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """One row per round that closed."""
        return self._table("rounds")

    @cached_property
    def updates(self) -> pd.DataFrame:
        """One row per invited client and round."""
        return self._table("updates")

    @cached_property
    def eligibility(self) -> pd.DataFrame:
        """One row per segment and hour of the day, for the log and for the fitted job."""
        return self._table("eligibility")

    @cached_property
    def fit(self) -> pd.DataFrame:
        """Each segment's shares and outcome rates, in the log and under the fitted job."""
        return self._table("fit")

    @property
    def causes(self) -> pd.DataFrame:
        """For each segment, the share that each cause gave it or took from it."""
        return groups.by_cause(
            self.audit.set_index("segment").drop(columns="influence")
        ).reset_index()

    def audit_by(self, by: "str | pd.Series", bins: int | None = None) -> pd.DataFrame:
        """The funnel by a column of the roster or of `clients`, as `Run.audit_by` gives it."""
        if isinstance(by, str) and by not in self.clients:
            raise InputError(
                f"The clients have no column {by!r}. {suggest(by, self.clients.columns)}"
            )
        values = self.clients[by] if isinstance(by, str) else by
        return groups.audit_by(self.clients[["rows", "accepted", *FUNNEL]], values, bins)

    @property
    def _grouping(self) -> Grouping:
        return Grouping(
            self.summary["grouped_by"], self.groups.set_index("group"), self.info["worst"]
        )

    def _command(self, in_folder: bool = False) -> tuple[str, str] | None:
        if self.summary["verdict"] != "gap":
            return None
        file, where = (Path(FITTED), " in this folder") if in_folder else (nearby(self.fitted), "")
        return f"To search for a fix, type this{where}:", f"raysim advise {as_argument(file)}"

    def _table(self, name: str) -> pd.DataFrame:
        return read_parquet(self.path / f"{name}.parquet")
