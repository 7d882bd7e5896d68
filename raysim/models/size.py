"""About how large a model will be, known before torch is loaded or the model is made."""

import itertools
import math

from raysim.data.shards import Census
from raysim.job.schema import Job


def rough_bytes(job: Job, census: Census) -> int:
    inputs, hidden = math.prod(census.shape), job.model.hidden or []
    if job.model.kind == "lenet":
        inputs, hidden = math.prod(census.shape[1:]), [120, 84]
    widths = [inputs, *hidden, census.outputs]
    return 4 * sum((before + 1) * after for before, after in itertools.pairwise(widths))
