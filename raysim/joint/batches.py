"""Which training people are in each round's batch. Each site works that out from the seed."""

import numpy as np

from raysim.job.schema.joint import JointJob
from raysim.util.arrays import Ints
from raysim.util.draws import Draws


class Batches:
    """Each epoch goes through everyone once, in a new order. Its last batch may be short."""

    def __init__(self, job: JointJob, people: int) -> None:
        size = job.training.batch_size
        self._people, self._size = people, people if size == "all" else size
        self._per_epoch = -(-people // self._size)
        self.mean_size = people / self._per_epoch
        self._draws = Draws(job.seed, "joint batches")
        self._epoch, self._order = -1, np.empty(0, np.int64)

    def of(self, number: int) -> Ints:
        """Places among the training people, for a round numbered from 1."""
        epoch, batch = divmod(number - 1, self._per_epoch)
        if epoch != self._epoch:
            self._order = self._draws.generator(epoch).permutation(self._people)
            self._epoch = epoch
        return self._order[batch * self._size : (batch + 1) * self._size]
