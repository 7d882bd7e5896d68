"""When a checkpoint is taken, and what goes into it."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from raysim.engine.evaluation.binary import Ranking
from raysim.engine.messages import Clients, Scores, Weights
from raysim.fleet.compute_time import ComputeTime
from raysim.results import checkpoint
from raysim.results.progress import Progress
from raysim.results.state import State, Unsaveable, packed, unpacked
from raysim.schedule.asynchronous.attempt import Attempt
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import Outcome
from raysim.schedule.waiting import Opening

# These names, and those of the classes' fields, are part of the checkpoint format.
_CLASSES = {
    "Invitation": Invitation,
    "Opening": Opening,
    "Outcome": Outcome,
    "Pace": ComputeTime,
    "Progress": Progress,
    "Ranking": Ranking,
    "Scores": Scores,
    "Task": Attempt,
    "Weights": Weights,
}
_LEAST_GAP = 20  # times what the last one took, so that large ones cannot eat the run


class Checkpoints:
    def __init__(
        self, folder: Path, clients: Clients | None, every: float | None, at_once: bool
    ) -> None:
        """`clients` are given if they keep state. With no `every`, nothing is saved.

        `at_once` has the first round saved, to find out whether the state can be.
        """
        self._folder, self._clients, self._every = folder, clients, every
        self._due = time.monotonic() + (0 if at_once else every or math.inf)
        self._saved = 0
        self.warning: str | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, number: int, state: Callable[[], State]) -> None:
        if not self._every or number == self._saved:
            return
        began = time.monotonic()
        try:
            checkpoint.write(self._folder, number, self._parts(state()))
        except Unsaveable as error:
            self._every, self._due = None, math.inf
            self.warning = (
                f"No checkpoint could be taken from round {number} on, as a method keeps "
                f"{error}. Keep numbers, text, arrays, tensors, lists and dictionaries."
            )
            return
        now, self._saved = time.monotonic(), number
        self._due = now + max(self._every, _LEAST_GAP * (now - began))

    def load(self) -> State | None:
        """The latest state, once the clients have been given theirs."""
        found = checkpoint.latest(self._folder)
        if found is None:
            return None
        parts = checkpoint.read(found)
        state: State = unpacked(next(parts), _CLASSES)
        for part in parts:
            assert self._clients
            self._clients.restore(*unpacked(part))
        self._saved = checkpoint.round_of(found)
        return state

    def _parts(self, state: State) -> Iterator[bytes]:
        yield packed(state, _CLASSES)
        yield from map(packed, self._clients.states() if self._clients else ())
