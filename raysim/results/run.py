"""A run's folder, read back."""

import os
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from raysim.results import folder, migration, personal
from raysim.results.tables import COSTS, FINAL, LIVE, read_parquet
from raysim.util.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

Module = TypeVar("Module", bound="nn.Module")


class RunTables:
    """A run's files. Each table is a DataFrame, read when it is first used.

    While the run goes on, every use reads the table afresh.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        self._tables: dict[str, pd.DataFrame] = {}
        folder.read_info(self.path / folder.INFO)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.status}, {len(self.rounds)} rounds>"

    @property
    def info(self) -> dict[str, Any]:
        """The contents of run.json."""
        return folder.read_info(self.path / folder.INFO)

    @property
    def status(self) -> str:
        return str(self.info["status"])

    @property
    def job(self) -> dict[str, Any]:
        """The resolved job. `raysim.run` accepts it."""
        return tomllib.loads((self.path / folder.JOB).read_text(encoding="utf-8"))

    @property
    def rounds(self) -> pd.DataFrame:
        """One row per round."""
        return self._table("rounds")

    @property
    def updates(self) -> pd.DataFrame:
        """One row per selected client and round."""
        return self._table("updates")

    @property
    def segments(self) -> pd.DataFrame:
        """One row per segment and round."""
        return self._table("segments")

    @property
    def clients(self) -> pd.DataFrame:
        """One row per client. Empty until the run has ended."""
        return self._table("clients")

    @property
    def audit(self) -> pd.DataFrame:
        """One row per segment, with its funnel. Empty until the run has ended."""
        return self._table("audit")

    @property
    def eligibility(self) -> pd.DataFrame:
        """One row per segment and hour of the day. Empty until the run has ended."""
        return self._table("eligibility")

    @property
    def labels(self) -> pd.DataFrame:
        """One row per class. Empty until the run has ended, and for data with no classes."""
        return self._table("labels")

    @property
    def client_labels(self) -> pd.DataFrame:
        """One row for each client and each class of which it has training rows."""
        return self._table("client_labels")

    @property
    def costs(self) -> pd.DataFrame:
        """One row per segment and cause. Empty unless `audit.twins` has "causes"."""
        if (self.path / folder.COSTS).exists():
            return self._table("costs")
        empty: pd.DataFrame = COSTS.empty_table().to_pandas()
        return empty

    def personal_weights(self, client: int | str) -> "dict[str, Tensor]":
        """A client's own buffers and trained parameters, by its name or number."""
        return personal.read(self._personal_file(client))

    def load_personal(self, client: int | str, module: Module) -> Module:
        """Make `module` a client's personal model, by its name or number, and return it."""
        personal.load_into(module, self._personal_file(client), self.path / folder.MODEL)
        return module

    def _personal_file(self, client: int | str) -> Path:
        if not self.job.get("personalization", {}).get("save"):
            raise InputError(
                f"{self.path}: has no personal models. Its job needs personalization.save = true."
            )
        if self.clients.empty or (self.status != "finished" and not personal.exist(self.path)):
            raise InputError(
                f"{self.path}: has no personal models, as its status is {self.status}. They are "
                "saved when it reaches its end."
            )
        return personal.file_of(self.path, self.clients, client)

    def _table(self, name: str) -> pd.DataFrame:
        if name in self._tables:
            return self._tables[name]
        status = self.status
        is_final = status not in ("starting", "running") or (self.path / "clients.parquet").exists()
        file = self.path / f"{name}.parquet"
        # A writer that is running, or was killed, may be a round ahead in the larger tables.
        ahead = status != "finished" and name in ("updates", "segments")
        whole_rounds = len(self.rounds) if ahead else None
        table: pd.DataFrame
        is_older = self.info["format_version"] < 3
        if file.exists() or (status == "finished" and not (is_older and "labels" in name)):
            table = read_parquet(file)
        else:
            table = (LIVE | FINAL)[name].empty_table().to_pandas()
        if name == "clients" and len(table) and "after_upload" not in table:
            table = migration.clients_of_format_2(table, self.rounds, self.updates, self.job)
        if name == "audit" and len(table) and "after_upload" not in table and len(self.clients):
            table = migration.audit_of_format_2(table, self.clients)
        if whole_rounds is not None:
            table = table[table["round"] <= whole_rounds]
        if is_final:
            self._tables[name] = table
        return table
