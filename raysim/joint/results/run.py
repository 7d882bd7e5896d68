"""What `raysim.train_jointly` returns."""

import os
from pathlib import Path
from typing import Any, cast

import pandas as pd

from raysim.job.load import read_toml
from raysim.joint.results.finding import Row, sentences
from raysim.joint.results.folder import info_in
from raysim.joint.results.tables import PREDICTED, PREDICTIONS, SCHEMAS, file_of
from raysim.results.folder import JOB


class JointRun:
    """The folder of a joint run or of its plan, finished or not."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        info_in(self.path)

    def __repr__(self) -> str:
        return f"<JointRun {self.path}: {self.status}, {len(self.rounds)} rounds>"

    @property
    def info(self) -> dict[str, Any]:
        """The contents of joint.json."""
        return info_in(self.path)

    @property
    def status(self) -> str:
        """`finished`, `interrupted`, `failed`, or `running`, which a killed run also says."""
        return str(self.info["status"])

    @property
    def job(self) -> dict[str, Any]:
        """The job, with every default filled in."""
        return read_toml(self.path / JOB)

    @property
    def rounds(self) -> pd.DataFrame:
        """A row for each round, which is one batch."""
        return self._table("rounds")

    @property
    def attendance(self) -> pd.DataFrame:
        """A row for each round and site."""
        return self._table("attendance")

    @property
    def sites(self) -> pd.DataFrame:
        """The audit: how often each site took part, why it did not, and what that cost."""
        return self._table("sites")

    @property
    def comparison(self) -> pd.DataFrame:
        """The final scores of joint training, and of what the job compares it with."""
        return self._table("comparison")

    @property
    def predictions(self) -> pd.DataFrame:
        """The final model's prediction for each test person."""
        return self._table(PREDICTIONS)

    @property
    def finding(self) -> str:
        """The audit in words."""
        sites = cast(list[Row], self.sites.to_dict("records"))
        return " ".join(sentences(sites, len(self.rounds), self.info))

    def _table(self, name: str) -> pd.DataFrame:
        """A table that has not been written yet has no rows."""
        if (file := self.path / file_of(name)).exists():
            return pd.read_parquet(file)
        return pd.DataFrame(columns=PREDICTED if name == PREDICTIONS else SCHEMAS[name].names)
