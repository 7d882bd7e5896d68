"""The selection of REFL (Abdelmoniem et al. 2023): first those least likely to be there again."""

import numpy as np

from raysim.schedule.selection.selector import Choice, Selector
from raysim.util.arrays import Ints


class LeavingSoon(Selector):
    """A client's chance of staying is (k + 1) / (n + 2), if it stayed after k of its n rounds."""

    def __init__(self) -> None:
        self.before = np.zeros(0, np.int64)  # the clients that were eligible for the last round
        self.left = self.seen = np.zeros(0, np.int64)  # [clients] up to the highest so far

    def select(self, choice: Choice) -> Ints:
        left, seen = self._counts(choice.eligible)
        return choice.best((left[choice.eligible] + 1) / (seen[choice.eligible] + 2))

    def observe(self, number: int, eligible: Ints, invited: Ints) -> None:
        (self.left, self.seen), self.before = self._counts(eligible), eligible.copy()

    def _counts(self, eligible: Ints) -> tuple[Ints, Ints]:
        """With what these clients show of those that were there a round ago."""
        more = max(0, eligible.max(initial=-1) + 1 - len(self.seen))
        left, seen = np.pad(self.left, (0, more)), np.pad(self.seen, (0, more))
        seen[self.before] += 1
        left[np.setdiff1d(self.before, eligible, assume_unique=True)] += 1
        return left, seen
