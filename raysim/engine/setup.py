"""What the driver is given for a run. It has sizes, and no rows."""

from dataclasses import dataclass
from pathlib import Path

from raysim.arrays import Array
from raysim.data.shards import Census
from raysim.fleet.recorded.assign import Recorded
from raysim.job.schema import Job


@dataclass(frozen=True)
class Setup:
    job: Job
    census: Census
    recorded: Recorded
    folder: Path
    weights: Array | None  # [parameters] to start from, in place of the seeded ones
