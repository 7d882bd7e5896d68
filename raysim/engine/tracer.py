"""The tracer: the same rules on the same timeline, over a model simple enough to read.

The model is a quadratic bowl with one coordinate per segment. It starts at 0, and each client pulls
it toward the one-hot target of its segment. A coordinate is then the part of the model that is
owed to that segment.
"""

import numpy as np

from raysim.arrays import Floats
from raysim.audit.funnel import scaled
from raysim.engine.server import Server
from raysim.fleet.fleet import Fleet
from raysim.rules.rule import Rule
from raysim.schedule.ledger import Weighed


class Tracer:
    def __init__(self, rules: list[Rule], fleet: Fleet) -> None:
        self.left_out = [type(rule).__name__ for rule in rules if not rule.linear]
        self._fleet = fleet
        self._server = Server([rule for rule in rules if rule.linear], fleet)
        self._path = [np.zeros(len(fleet.segment_names))]

    @property
    def traced(self) -> Floats:
        """[segments]"""
        return self._path[-1]

    def add(self, weighed: Weighed) -> None:
        closing = weighed.closing
        work = self._server.assign(closing.invitation)
        # On the bowl a client's steps carry it exactly `progress` of the way to its target.
        pulls = self._fleet.by_segment(
            work.clients, closing.accepted * work.weights * weighed.progress
        )
        total = pulls - pulls.sum() * self.traced
        self._path.append(self._server.step(self.traced, work, closing.accepted, [total]).model)

    def influence(self) -> Floats:
        """[segments] The mean over the later half of the rounds, scaled to total 1."""
        rounds = len(self._path) - 1
        return scaled(np.sum(self._path[1 + rounds // 2 :] or self._path, axis=0))
