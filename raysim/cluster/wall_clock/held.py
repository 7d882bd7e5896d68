"""On the wall clock an update waits at its actor until the round has closed and it has a weight.

So the driver gets one sum from each actor, as on the virtual clock, however large the cohort.
"""

from raysim.engine.messages import LOST, Work
from raysim.training.reply import Reply, sum_of_single
from raysim.util.arrays import Ints


class Held:
    def __init__(self) -> None:
        self._replies: dict[int, Reply] = {}  # a lone client's each, of weight 1, by update id

    def keep(self, update_id: int, reply: Reply) -> None:
        self._replies[update_id] = reply

    def forget(self, up_to: int, but: Ints) -> None:
        for update_id in self._replies.keys() - set(but.tolist()):
            if update_id <= up_to:
                del self._replies[update_id]

    def summed(self, update_ids: Ints, work: Work, measure: bool) -> Reply:
        """An update that is not here went with this actor's predecessor."""
        replies = [
            self._replies.get(update_id) or Reply(work.clients[at : at + 1], errors={0: LOST})
            for at, update_id in enumerate(update_ids.tolist())
        ]
        return sum_of_single(replies, work.weights, measure)
