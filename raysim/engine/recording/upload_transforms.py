"""What clipping and compression did to each client's updates, over the run."""

import numpy as np

from raysim.audit.funnel import scaled
from raysim.results.state import State
from raysim.schedule.log import RoundLog
from raysim.training.reply import Reply
from raysim.util.arrays import Array, Floats, Ints

# From a column of the updates table to the columns that it gives the clients and the segments.
_TOTALS = {"compression_error": ["compression_error"], "clip_factor": ["clipped", "after_clipping"]}


class UploadTransforms:
    def __init__(self, measured: list[str], segment: Ints) -> None:
        """`measured` are the columns that the rules fill, and `segment` is [clients]."""
        self._segment = segment
        names = [name for column in measured for name in _TOTALS.get(column, [])]
        self._sums = {name: np.zeros(len(segment)) for name in ["updates", *names] if names}

    def state(self) -> State:
        return self._sums

    def restore(self, state: State) -> None:
        self._sums = state

    def add(self, log: RoundLog, reply: Reply) -> None:
        if not self._sums:
            return
        factor = reply.column("clip_factor")
        parts: dict[str, Array] = {
            "updates": np.ones(len(log.clients)),
            "compression_error": reply.column("compression_error"),
            "clipped": factor < 1,
            "after_clipping": factor * log.effective_weight,
        }
        for name, sums in self._sums.items():
            np.add.at(sums, log.clients[log.accepted], parts[name][log.accepted])

    def of_clients(self) -> dict[str, Floats]:
        return _columns(self._sums)

    def of_segments(self) -> dict[str, Floats]:
        return _columns(
            {name: np.bincount(self._segment, each) for name, each in self._sums.items()}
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
