"""The tracer: the same rules on the same timeline, over a model simple enough to read.

The model is a quadratic bowl with one coordinate per segment. It starts at 0, and each client pulls
it toward the one-hot target of its segment. A coordinate is then the part of the model that is
owed to that segment.
"""

import math
from dataclasses import replace

import numpy as np

from raysim.audit.funnel import scaled
from raysim.data.shards import DataSummary
from raysim.data.sources.generated import Quadratics
from raysim.engine.client.host import Host
from raysim.engine.messages import Reply, Weights, Work
from raysim.engine.server.server import Server
from raysim.fleet.fleet import Fleet
from raysim.job.schema.data import Data
from raysim.job.schema.job import Job
from raysim.job.schema.model import Model
from raysim.models.losses import SquaredError
from raysim.results.state import State
from raysim.rules.algorithms.ditto import Personal
from raysim.rules.rule import Rule, overrides
from raysim.rules.uploads.compression import Compress, CompressWithFeedback
from raysim.rules.uploads.privacy import Clip, Noise
from raysim.schedule.ledger import Weighed, curvature
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import RunError

_CALLED: dict[type[Rule], str] = {
    Clip: "clipping",
    Noise: "noise",
    Compress: "compression",
    CompressWithFeedback: "compression",
}


class Tracer:
    def __init__(self, job: Job, fleet: Fleet, rules: list[Rule]) -> None:
        rules = [rule for rule in rules if not isinstance(rule, Personal)]
        left_out = [type(rule) for rule in rules if not rule.linear]
        self.left_out = [_CALLED.get(kind, kind.__name__) for kind in left_out]
        self._damped = any(overrides(rule, "step") for rule in rules if not rule.linear)
        rules, segments = [rule for rule in rules if rule.linear], len(fleet.segment_names)
        self._fleet, self._path = fleet, [np.zeros(segments)]
        self._server = Server(rules, self.traced)
        self.remembers = any(rule.client_state for rule in rules)
        self.failure: str | None = None
        self._host = None
        if any(overrides(rule, "gradient", "upload") for rule in rules):
            data_summary = DataSummary(fleet.rows, fleet.rows, (segments,), segments, "quadratic")
            quadratics, loss = (
                Quadratics(np.eye(segments), fleet.segment),
                SquaredError(curvature(job, fleet)),
            )
            job = job.model_copy(update={"model": Model(), "data": Data(source="quadratic")})
            self._host = Host(
                job, data_summary, quadratics, np.arange(fleet.size), rules=rules, loss=loss
            )

    @property
    def traced(self) -> Floats:
        """[segments]"""
        return self._path[-1]

    def state(self) -> State:
        clients = self._host.states.chunk(0, math.inf) if self._host else None
        own = {"path": np.array(self._path), "failure": self.failure}
        return own | {"server": self._server.state, "clients": clients}

    def restore(self, state: State) -> None:
        self._path, self.failure = list(state["path"]), state["failure"]
        if self.failure:
            self._host, self._server = None, Server([], self.traced)
        self._server.state = state["server"]
        if self._host and state["clients"]:
            self._host.states.restore(*state["clients"])

    def add(self, weighed: Weighed) -> None:
        try:
            traced = self._step(weighed)
        except Exception as error:  # The real model may be fine, so the run goes on.
            self.failure = f"in round {weighed.closing.invitation.number}: {error}"
            self._host, self._server = None, Server([], self.traced)
            traced = self._step(weighed)
        self._path.append(traced)

    def _step(self, weighed: Weighed) -> Floats:
        if self._damped and (total := weighed.effective_weight.sum()) > 1:
            # The optimiser that was left out bounds the real step, so this one must not overshoot.
            weighed = replace(weighed, weight=weighed.weight / total)
        replies = [self._reply(weighed, *chunk) for chunk in Work.of_accepted(weighed)]
        number = weighed.closing.invitation.number
        return self._server.step(Weights(self.traced), replies, number).model.parameters

    def influence(self) -> Floats:
        """[segments] The mean over the later half of the rounds, scaled to total 1."""
        rounds = len(self._path) - 1
        return scaled(np.sum(self._path[1 + rounds // 2 :] or self._path, axis=0))

    def _reply(self, weighed: Weighed, places: Ints, work: Work) -> Reply:
        start = self._path[work.number - 1]
        if self._host is None:
            # Plain steps on the bowl carry a client exactly `progress` of the way to its target.
            pulls = self._fleet.by_segment(work.clients, weighed.effective_weight[places])
            unknown = np.empty(0)
            return Reply(work.clients, pulls - pulls.sum() * start, unknown, unknown, unknown, {})
        reply = self._host.train(self._server.broadcast(Weights(start)), work, measure=False)
        for error in reply.errors.values():
            raise RunError(error)
        if self._host.states.names:
            self._host.states.commit(work.number, work.clients)
        return reply
