"""What the driver is given for a run. It has sizes, and no rows."""

from dataclasses import dataclass
from pathlib import Path

from raysim.data.shards import DataSummary
from raysim.fleet.traces.assign import Recorded
from raysim.job.schema.job import Job
from raysim.models.spec import ModelSpec


@dataclass(frozen=True)
class Setup:
    job: Job
    data_summary: DataSummary
    recorded: Recorded
    folder: Path
    model_spec: ModelSpec

    @property
    def score_names(self) -> list[str]:
        return self.model_spec.score_names(self.job, self.data_summary)
