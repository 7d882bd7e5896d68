"""Each client's chance of being accepted in a round, for the jobs whose keys give it exactly."""

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.util.arrays import Floats


def acceptance_chances(job: Job, fleet: Fleet, has_schedule: bool) -> Floats | None:
    """[clients] `None` if it depends on time, on a selector or on who else is there."""
    keys, everyone = job.round, job.round.places >= fleet.size
    is_steered = has_schedule or keys.selection != "uniform" or job.privacy
    if is_steered or any(each.dedicated for each in job.segments.values()):
        return None
    if keys.deadline or keys.over_select > 1 or keys.min_clients > 1 or not fleet.gates.always_open:
        return None
    if not (everyone or fleet.always_available):
        return None
    # No round is held while nobody is available.
    invited = fleet.availability / ((1 - np.prod(1 - fleet.availability)) or 1)
    return np.asarray(invited * min(1, keys.places / fleet.size) * (1 - fleet.dropout))
