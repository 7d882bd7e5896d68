"""The chance that a segment's gates are open, over all the random draws of its on/off gates."""

import numpy as np

from raysim.fleet.gates import SegmentGates
from raysim.fleet.on_off import OnOffProcess
from raysim.fleet.relaxed import Relaxed, Waiver
from raysim.fleet.traces.trace import Replay
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.draws import Draws


class Chances:
    """One segment's required gates. A trace is not random, so its chance is 0 or 1."""

    def __init__(self, segment: SegmentGates) -> None:
        self.span = slice(segment.first, segment.first + segment.size)
        self.is_steered = segment.is_steered
        # The share of the time for which a waiver holds, if the schedule steers it.
        self.waived = 0.0
        self._size = segment.size
        self._gates: list[tuple[OnOffProcess | Replay, Waiver | None]] = []
        for each in segment.required.values():
            gate, waiver = (each.gate, each.waiver) if isinstance(each, Relaxed) else (each, None)
            assert isinstance(gate, OnOffProcess | Replay)
            self._gates.append((gate, waiver))
        self.has_luck = any(isinstance(gate, OnOffProcess) for gate, _ in self._gates)
        self.has_trace = any(isinstance(gate, Replay) for gate, _ in self._gates)

    def at(self, times: Ints) -> Floats:
        """[times, members] The chance that all the gates are open."""
        chance, steered = np.ones((len(times), self._size)), np.ones(1)
        for gate, waiver in self._gates:
            if isinstance(gate, Replay):
                own = gate.open_at_each(times).astype(float)
            else:
                own = gate.chance(slice(None), times[:, None])
            if waiver and waiver.is_steered:
                steered = steered * own
            else:
                chance *= _relaxed(own, waiver, times[:, None])
        if self.is_steered:
            chance *= self.waived + (1 - self.waived) * steered
        return chance

    def rerun(
        self, members: Ints, first: Ints, second: Ints, draws: list[Draws]
    ) -> tuple[Floats, Floats]:
        """The covariance of being open at two times, and the mean of the two variances.

        Each entry is a rerun, whose pieces are cut by `draws`, of which there is one for each gate.
        The thresholds are averaged over: two times share one only if they lie in one piece.
        """
        both, early, late = np.ones((3, len(members)))
        for (gate, waiver), own in zip(self._gates, draws, strict=True):
            read = gate.is_open if isinstance(gate, Replay) else gate.chance
            one, two = (_relaxed(1.0 * read(members, t), waiver, t) for t in (first, second))
            if isinstance(gate, Replay):
                both *= one * two
            else:
                is_shared = gate.in_one_piece(members, first, second, own)
                both *= np.where(is_shared, np.minimum(one, two), one * two)
            early *= one
            late *= two
        return both - early * late, (early * (1 - early) + late * (1 - late)) / 2

    @property
    def gates(self) -> int:
        return len(self._gates)


def _relaxed(chance: Array, waiver: Waiver | None, time: Ints) -> Floats:
    if waiver is None or waiver.is_steered:
        return chance
    return np.where(waiver.at(time)[0], 1.0, chance)
