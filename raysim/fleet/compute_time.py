"""How long a cohort's work takes."""

from dataclasses import dataclass

import numpy as np

from raysim.fleet.ticks import SECOND, ticks_each
from raysim.util.arrays import Floats, Ints


@dataclass(frozen=True)
class ComputeTime:
    """Seconds for each client of a cohort, in one round."""

    download: Floats
    step: Floats
    upload: Floats

    def ticks_for(self, steps: Ints) -> Ints:
        """From the round's start to the arrival of an update of this many steps."""
        return ticks_each(self.download + steps * self.step + self.upload)

    def steps_arriving_by(self, time: int, most: Ints) -> Ints:
        return self._steps_within(time, self.download + self.upload, most)

    def steps_done_by(self, time: Ints, most: Ints) -> Ints:
        return self._steps_within(time, self.download, most)

    def _steps_within(self, time: int | Ints, overhead: Floats, most: Ints) -> Ints:
        # Division can fall just short of a whole number, so try one step more, in ticks.
        estimate = np.floor((time / SECOND - overhead) / np.maximum(self.step, 1e-30)) + 1
        estimate = np.where(self.step > 0, estimate, most)
        steps = np.minimum(np.maximum(estimate, 0), most).astype(np.int64)
        too_many = ticks_each(overhead + steps * self.step) > time
        return np.where(ticks_each(overhead) > time, 0, steps - too_many)
