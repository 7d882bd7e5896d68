"""What clipping and compression did to each client's updates, over the run."""

import numpy as np

from raysim.audit.funnel import scaled
from raysim.fleet.fleet import Fleet
from raysim.job.schema.job import Job
from raysim.results.state import State
from raysim.schedule.ledger import Weighed
from raysim.util.arrays import Array, Floats


class UploadTransforms:
    def __init__(self, job: Job, fleet: Fleet) -> None:
        self._fleet = fleet
        #: What the rules measure of each update.
        self.measures = ["compression_error"] * bool(job.compression)
        self.measures += ["clip_factor"] * bool(job.privacy)
        names = ["compression_error"] * bool(job.compression)
        names += ["clipped", "after_clipping"] * bool(job.privacy)
        self._sums = {name: np.zeros(fleet.size) for name in ["updates", *names] if names}

    def state(self) -> State:
        return self._sums

    def restore(self, state: State) -> None:
        self._sums = state

    def add(self, weighed: Weighed, measured: dict[str, Floats]) -> None:
        """Each of `measured` is [cohort]."""
        parts: dict[str, Array] = {"updates": np.ones(len(weighed.weight))} | measured
        if (factor := measured.get("clip_factor")) is not None:
            parts |= {"clipped": factor < 1, "after_clipping": factor * weighed.effective_weight}
        accepted = weighed.closing.accepted
        for name, sums in self._sums.items():
            np.add.at(sums, weighed.closing.invitation.clients[accepted], parts[name][accepted])

    def of_clients(self) -> dict[str, Floats]:
        return _columns(self._sums)

    def of_segments(self) -> dict[str, Floats]:
        fleet = self._fleet
        return _columns(
            {name: np.bincount(fleet.segment, each) for name, each in self._sums.items()}
        )


def _columns(sums: dict[str, Array]) -> dict[str, Floats]:
    """NaN where no update was measured, as in a plan."""
    if not sums:
        return {}
    updates = np.where(sums["updates"] > 0, sums["updates"], np.nan)
    columns = {name: each / updates for name, each in sums.items() if name != "updates"}
    if "after_clipping" in sums and sums["updates"].any():
        columns["after_clipping"] = scaled(sums["after_clipping"])
    return columns
