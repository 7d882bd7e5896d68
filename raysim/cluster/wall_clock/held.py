"""On the wall clock an update waits at its actor until the round has closed and it has a weight.

So the driver gets one sum from each actor, as on the virtual clock, however large the cohort.
"""

import numpy as np

from raysim.engine.messages import LOST, Reply, Work
from raysim.util.arrays import Array, Ints


class Held:
    def __init__(self) -> None:
        self._replies: dict[int, Reply] = {}  # a lone client's each, of weight 1, by ticket

    def keep(self, update_id: int, reply: Reply) -> None:
        self._replies[update_id] = reply

    def forget(self, up_to: int, but: Ints) -> None:
        for update_id in self._replies.keys() - set(but.tolist()):
            if update_id <= up_to:
                del self._replies[update_id]

    def summed(self, update_ids: Ints, work: Work, measure: bool) -> Reply:
        """An update that is not here went with this actor's predecessor."""
        numbers = np.full((3, len(update_ids)), np.nan)
        sums: dict[str, Array] = {}
        extras: dict[str, Array] = {}
        errors: dict[int, str] = {}
        states: dict[int, Array] = {}
        measured: dict[str, Array] = {}
        for place, (update_id, client) in enumerate(
            zip(update_ids, work.clients.tolist(), strict=True)
        ):
            reply, weight = self._replies.get(update_id), float(work.weights[place])
            if reply is None or reply.errors:
                errors |= reply.errors if reply else {client: LOST}
                continue
            norm = reply.update_norm[0] if measure else np.nan
            numbers[:, place] = reply.train_loss[0], reply.loss_rms[0], norm
            _add(sums, "total", reply.total, weight)
            _add(sums, "plain", reply.plain if measure else None, weight)
            _add(sums, "buffers", reply.buffers, 1)
            for name, values in reply.sums.items():
                _add(extras, name, values, 1)
            for name, values in reply.measured.items():
                measured.setdefault(name, np.full(len(update_ids), np.nan))[place] = values[0]
            states |= reply.states
        total, (loss, rms, norms) = sums.get("total", np.empty(0)), numbers
        return Reply(
            work.clients,
            total,
            loss,
            rms,
            norms,
            errors,
            sums.get("plain"),
            extras,
            sums.get("buffers"),
            states,
            measured,
        )


def _add(sums: dict[str, Array], name: str, values: Array | None, weight: float) -> None:
    if values is not None:
        sums[name] = sums.get(name, 0) + weight * values
