"""A quadratic model that some rules train from round logs. Each client pulls it to a target."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from raysim.data.sources.generated import Quadratics
from raysim.engine.client.cohort_trainer import CohortTrainer
from raysim.engine.client.shard_store import ShardStore
from raysim.engine.messages import Weights, Work
from raysim.engine.server.server import Server
from raysim.models.builtin import Point
from raysim.models.flat import Layout
from raysim.models.losses import SquaredError
from raysim.models.parameters import Parameters
from raysim.rules.rule import Rule, having, receiving_places
from raysim.rules.views import Local
from raysim.schedule.log import RoundLog
from raysim.training.local import LocalTraining, Settings
from raysim.training.reply import UPLOAD, Reply
from raysim.training.stacked.chain.trainer import ChainTrainer
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import RunError

CLIENT_HOOKS = ("initial_model", "gradient_shift", "gradient", "upload")
_ROUGHLY_ALL = 1.5


@dataclass(frozen=True)
class Surviving(Rule):
    """Stands for the rules that change an upload: it keeps the part that the real clients kept."""

    parts: dict[int, float] = field(default_factory=dict)  # by client

    writes_into_update = False

    def upload(self, update: Tensor, local: Local) -> Tensor:
        parts = [self.parts[client] for client in local.clients.tolist()]
        return update * update.new_tensor(parts)[:, None]


class QuadraticModel:
    def __init__(
        self,
        rules: list[Rule],
        settings: Settings,
        curvature: float,
        choice: Ints,
        targets: Floats | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        """Client i pulls it to `targets[choice[i]]`; by default, to that coordinate's unit vector.

        `parameters` are the names and shapes that the rules are shown, if not the model's own.
        """
        size = int(choice.max()) + 1 if targets is None else targets.shape[1]
        module, self._choice, self._targets = Point(size), choice, targets
        layout = Layout(module)
        self.path = [np.zeros(size)]  # the model at the start, and after each round
        self.server = Server(rules, parameters or layout, self.path[0])
        self._receiving = receiving_places(rules)
        self.clients: CohortTrainer | None = None
        self._surviving: Surviving | None = None
        if having((each for each in rules if not isinstance(each, Surviving)), *CLIENT_HOOKS):
            self._surviving = next((each for each in rules if isinstance(each, Surviving)), None)
            settings, doubles = replace(settings, augment=False), torch.float64
            shards = Quadratics(np.eye(size) if targets is None else targets, choice)
            store = ShardStore(
                shards, np.arange(len(choice)), torch.device("cpu"), doubles, doubles
            )
            trainer = ChainTrainer(module, SquaredError(curvature), (size,))
            training = LocalTraining(settings, rules, trainer, layout, parameters or layout)
            self.clients = CohortTrainer(settings, rules, training, store)

    def step(self, log: RoundLog, damped: bool = False) -> None:
        """A `damped` round is scaled down where it would carry the model past its clients."""
        weight, surviving = log.credited, log.surviving
        # So is one whose rules made more of the updates than the clients did, as near an optimum.
        damped = damped or log.credit is not None or bool((surviving > _ROUGHLY_ALL).any())
        if damped and (total := np.abs(weight * log.progress * surviving).sum()) > 1:
            weight = weight / total
        log = replace(log, weight=weight if self._surviving else weight * surviving)
        reply = Reply(log.clients)
        self.server.begin_round(log.number)
        for places, work in Work.of_accepted(log):
            if self._surviving:
                self._surviving.parts.clear()
                self._surviving.parts.update(
                    zip(work.clients.tolist(), surviving[places], strict=True)
                )
            reply.add(self._reply(work, log.progress[places]), places)
        model, total = Weights(self.path[-1]), weight.sum()
        stepped = self.server.step(model, reply, log.number, log.server_scale, None, total)
        self.path.append(stepped.model.parameters)
        if self.clients:
            received = dict.fromkeys(self._receiving, self.path[-1])
            self.clients.states.receive(log.clients[log.accepted], received)

    def train(self, work: Work, start: Floats, measure: bool = False) -> Reply:
        """Have clients run the hooks from this model. Those that succeed keep their state."""
        assert self.clients
        reply = self.clients.train(self.server.broadcast(Weights(start)), work, measure)
        if self.clients.states.names:
            self.clients.states.commit(work.number, np.delete(work.clients, [*reply.errors]), {})
        return reply

    def _reply(self, work: Work, progress: Floats) -> Reply:
        start = self.path[work.number - 1]
        if self.clients:
            reply = self.train(work, start)
            if reply.errors:
                raise RunError(next(iter(reply.errors.values())))
            return reply
        # Plain steps carry a client exactly `progress` of the way to its target.
        count = len(start if self._targets is None else self._targets)
        pulls = np.bincount(self._choice[work.clients], work.weights * progress, count)
        toward = pulls if self._targets is None else pulls @ self._targets
        return Reply(work.clients, {UPLOAD: toward - pulls.sum() * start})
