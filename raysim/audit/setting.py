"""One setting of a study: the runs that differ only in their seed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from raysim.audit.run import Run

Summaries = dict[Path, dict[Any, Any]]  # those that have been worked out, by the runs' folders


@dataclass(frozen=True)
class Setting:
    name: str
    runs: list[Run]
    known: Summaries = field(default_factory=dict)

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each run."""
        return summaries_of(self.runs, self.known)


def summaries_of(runs: Sequence[Run], known: Summaries) -> pd.DataFrame:
    """New ones are added to `known`, as each takes a while."""
    known |= {run.path: run.summary.to_dict() for run in runs if run.path not in known}
    return pd.DataFrame([known[run.path] for run in runs])
