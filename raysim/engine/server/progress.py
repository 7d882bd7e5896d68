"""How far a client's steps carry it, on a quadratic model. docs/audit.md gives the formula."""

import numpy as np

from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.job.schema.rates import peak_of
from raysim.util.arrays import Floats, Ints


def curvature_of(job: Job, fleet: Fleet) -> float:
    """λ of the quadratic model, with lr × λ capped at 1."""
    lr = peak_of(job.local.lr)
    if job.audit.curvature:
        chosen = job.audit.curvature
    elif job.data.source == "quadratic":
        chosen = 1.0
    else:
        chosen = 0.1 / (lr * int(fleet.steps.max()))
    return min(chosen, 1 / lr)


def progress(steps: Ints, lr: float, curvature: float, momentum: float) -> Floats:
    """How much of the way to its own optimum this many SGD steps carry a client."""
    rate = min(1.0, lr * curvature)
    if not momentum:
        covered: Floats = 1 - (1 - rate) ** steps.astype(np.float64)
        return covered
    # One step, acting on the distance left and the velocity.
    step = np.array([[1 - rate, -momentum], [rate, momentum]])
    counts, which = np.unique(steps, return_inverse=True)
    return np.array([1 - np.linalg.matrix_power(step, count)[0, 0] for count in counts])[which]
