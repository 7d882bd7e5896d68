"""A gate that the operator waives: always, in some hours, or while its segment lags."""

from dataclasses import dataclass

import numpy as np

from raysim.fleet.gate_cache import Process
from raysim.fleet.ticks import DAY, NEVER
from raysim.job.schema.segment import Relax
from raysim.util.arrays import Bools, Ints


class Waiver:
    def __init__(self, keys: Relax, time_zone: float) -> None:
        self.lagging = True  # Nobody has been heard yet. The schedule updates it between rounds.
        self._when = keys.when
        self.is_steered = keys.when == "lagging"
        begin, end = keys.hours or (0, 0)
        self._begin = round((begin - time_zone) * DAY / 24)
        self._length = round((end - begin) % 24 * DAY / 24)

    def at(self, time: int | Ints) -> tuple[Bools, Ints]:
        """Whether the gate is waived, and until when that stays so."""
        if self._when != "off-peak":
            return np.array(self._when == "always" or self.lagging), np.array(NEVER)
        into = np.asarray((time - self._begin) % DAY)
        holds = into < self._length
        return holds, time - into + np.where(holds, self._length, DAY)


@dataclass(frozen=True)
class Relaxed(Process):
    gate: Process
    waiver: Waiver

    def is_open(self, members: Ints, time: int | Ints) -> Bools:
        return self.gate.is_open(members, time) | self.waiver.at(time)[0]

    def next_change(self, members: Ints, time: int | Ints) -> Ints:
        holds, until = self.waiver.at(time)
        return np.where(holds, until, np.minimum(until, self.gate.next_change(members, time)))
