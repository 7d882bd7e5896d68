"""The tracer: the same rules on the same timeline, over a model simple enough to read.

The model is quadratic, with one coordinate per segment. It starts at 0, and each client pulls it
toward the one-hot target of its segment. A coordinate is then the part of the model that is owed
to that segment.
"""

import bdb
import math
from dataclasses import replace

import numpy as np
import torch

from raysim.audit.funnel import scaled
from raysim.data.sources.generated import Quadratics
from raysim.engine.client.cohort_trainer import CohortTrainer
from raysim.engine.client.shard_store import ShardStore
from raysim.engine.messages import Weights, Work
from raysim.engine.server.server import Server
from raysim.job.schema.method import overrides
from raysim.models.builtin import Point
from raysim.models.flat import Layout
from raysim.models.losses import SquaredError
from raysim.results.state import State
from raysim.rules.rule import Rule, having
from raysim.schedule.log import RoundLog
from raysim.training.local import LocalTraining, Settings
from raysim.training.reply import UPLOAD, Reply
from raysim.training.stacked.trainer import StackedTrainer
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import RunError

_CLIENT_HOOKS = ("initial_model", "gradient_shift", "gradient", "upload")
# With one of these hooks, weights do not say how far the model follows a client.
_UNTRACEABLE = {
    "aggregate": "aggregates the updates in its own way",
    "parameter_mask": "has some clients train only a part of the model",
}


class Tracer:
    def __init__(self, rules: list[Rule], settings: Settings, curvature: float) -> None:
        segments = len(settings.segment_sizes)
        self._segment = np.repeat(np.arange(segments), [*settings.segment_sizes.values()])
        reasons = [
            f"{rule} {does}" for hook, does in _UNTRACEABLE.items() for rule in having(rules, hook)
        ]
        #: Why influence cannot be known, if it cannot.
        self.unknown = reasons[0] if reasons else None
        rules = [] if self.unknown else [rule for rule in rules if not _is_only_personal(rule)]
        left_out = [rule for rule in rules if not _is_traced(rule)]
        self.left_out, self._damped = [*map(str, left_out)], bool(having(left_out, "step"))
        rules = [rule for rule in rules if _is_traced(rule)]
        self.remembers = any(rule.client_state for rule in rules)
        self.failure: str | None = None

        module = Point(segments)
        self._layout, self._path = Layout(module), [np.zeros(segments)]
        self._server, self._clients = Server(rules, self._layout, self._path[0]), None
        if having(rules, *_CLIENT_HOOKS):
            settings, everyone = replace(settings, augment=False), np.arange(len(self._segment))
            shards, doubles = Quadratics(np.eye(segments), self._segment), torch.float64
            store = ShardStore(shards, everyone, torch.device("cpu"), doubles, doubles)
            trainer = StackedTrainer(module, SquaredError(curvature), (segments,))
            training = LocalTraining(settings, rules, trainer, self._layout, self._layout)
            self._clients = CohortTrainer(settings, rules, training, store)

    @property
    def traced(self) -> Floats:
        """[segments]"""
        return np.full(len(self._path[0]), np.nan) if self.unknown else self._path[-1]

    def influence(self) -> Floats:
        """[segments] The mean over the later half of the rounds, scaled to total 1."""
        if self.unknown:
            return self.traced
        rounds = len(self._path) - 1
        return scaled(np.sum(self._path[1 + rounds // 2 :] or self._path, axis=0))

    def add(self, log: RoundLog) -> None:
        if self.unknown:
            return
        try:
            traced = self._step(log)
        except bdb.BdbQuit:
            raise
        except Exception as error:  # The real model may be fine, so the run goes on.
            self._fall_back(f"in round {log.number}: {error}")
            traced = self._step(log)
        self._path.append(traced)

    def notes(self) -> list[str]:
        notes = []
        if self.left_out:
            notes.append(f"The tracer leaves out what is not linear: {', '.join(self.left_out)}.")
        if self.failure:
            notes.append(
                f"The tracer fell back on weights alone when the rules failed on it {self.failure}"
            )
        if self.influence().min() < -0.02:
            notes.append(
                "A segment's influence is negative, so influence is unreliable here: at these "
                "rates and weights the tracer's model overshoots. Go by the effective shares."
            )
        if self.remembers:
            notes.append(
                "This method lets absent clients shape the model. Only influence shows that: the "
                "effective shares and the fifths go by weight, and overstate the gap."
            )
        return notes

    def state(self) -> State:
        clients = self._clients.states.chunk(0, math.inf) if self._clients else None
        own = {"path": np.array(self._path), "failure": self.failure}
        return own | {"server": self._server.state, "clients": clients}

    def restore(self, state: State) -> None:
        self._path = list(state["path"])
        if state["failure"]:
            self._fall_back(state["failure"])
        self._server.state = state["server"]
        if self._clients and state["clients"]:
            self._clients.states.restore(*state["clients"])

    def _fall_back(self, failure: str) -> None:
        self.failure, self._clients = failure, None
        self._server = Server([], self._layout, self._path[0])

    def _step(self, log: RoundLog) -> Floats:
        if self._damped and (total := (log.weight * log.progress).sum()) > 1:
            # The optimiser that was left out bounds the real step, so this one must not overshoot.
            log = replace(log, weight=log.weight / total)
        reply = Reply(log.clients)
        for places, work in Work.of_accepted(log):
            reply.add(self._reply(log, places, work), places)
        return self._server.step(Weights(self._path[-1]), reply, log).model.parameters

    def _reply(self, log: RoundLog, places: Ints, work: Work) -> Reply:
        start = self._path[work.number - 1]
        if self._clients is None:
            # Plain steps carry a client exactly `progress` of the way to its target.
            carried = work.weights * log.progress[places]
            pulls = np.bincount(self._segment[work.clients], carried, len(start))
            return Reply(work.clients, {UPLOAD: pulls - pulls.sum() * start})
        reply = self._clients.train(self._server.broadcast(Weights(start)), work, measure=False)
        for error in reply.errors.values():
            raise RunError(error)
        if self._clients.states.names:
            self._clients.states.commit(work.number, work.clients)
        return reply


def _is_traced(rule: Rule) -> bool:
    """A term in the loss is written for the real model's outputs, and is seldom linear."""
    return rule.linear and not overrides(rule, "loss_term")


def _is_only_personal(rule: Rule) -> bool:
    """The tracer follows the shared model, so it has no use for a client's own."""
    steers = overrides(rule, "gradient_shift", "gradient", "loss_term", "combine", "step")
    return overrides(rule, "personal_models") and not steers
