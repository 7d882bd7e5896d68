"""Tries a rule on random updates, as its declaration that it is linear may be a slip."""

import bdb
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raysim.engine.messages import Weights, Work
from raysim.engine.tracing.quadratic import CLIENT_HOOKS, QuadraticModel
from raysim.job.user_code.seeding import seeded
from raysim.models.parameters import Parameters
from raysim.rules.rule import Rule, having
from raysim.training.local import Settings
from raysim.training.reply import UPLOAD, Reply
from raysim.util.arrays import Floats, Ints, offsets
from raysim.util.draws import Draws

_MOST_CLIENTS, _MOST_VALUES = 256, 2**19  # the latter over all the clients' models
_SIZES, _TINY = (1e3, 30, 5, 1, 0.03), 1e-6  # Each further size costs time.


@dataclass(frozen=True)
class Probe:
    settings: Settings
    curvature: float
    parameters: Parameters  # of the real model
    last_round: int

    def is_linear(self, new_rule: Callable[[], Rule]) -> bool:
        """Whether it does to a model of the real shape what it does to a single, tiny number.

        Every target is a multiple of one random vector. A rule that is linear and treats all the
        coordinates alike then keeps the model at a multiple of it, whatever its length.
        """
        rule = new_rule()
        shape = self.parameters if having([rule], *CLIENT_HOOKS) else Parameters({"w": (16,)})
        shape = Parameters(shape.shapes)  # Which of them are kept on the clients is no matter.
        normal = Draws(0, "probe").generator().standard_normal(shape.size)
        vectors = [
            size * normal for size in (_SIZES if self.settings.has_users_methods else _SIZES[:1])
        ]
        clients = self._clients(min(_MOST_CLIENTS, _MOST_VALUES // shape.size))
        try:
            tiny = self._trained(rule, clients, np.array([_TINY]), None)[0] / _TINY
            made = [self._trained(new_rule(), clients, each, shape) for each in vectors]
        except bdb.BdbQuit:
            raise
        except Exception:
            return False
        return all(
            np.linalg.norm(model - tiny * vector) <= 1e-6 * np.linalg.norm(tiny * vector)
            for model, vector in zip(made, vectors, strict=True)
        )

    def _clients(self, most: int) -> Ints:
        """The first of each segment, and others from all over the fleet."""
        firsts = offsets(np.array([*self.settings.segment_sizes.values()]))[:_MOST_CLIENTS]
        spread = np.linspace(0, len(self.settings.rows) - 1, max(2, most)).astype(np.int64)
        return np.union1d(firsts, spread)

    def _trained(
        self, rule: Rule, clients: Ints, vector: Floats, shape: Parameters | None
    ) -> Floats:
        multiples, choice = np.array([[1.0], [3.0]]), np.arange(len(self.settings.rows)) % 2
        model = QuadraticModel(
            [rule], self.settings, self.curvature, choice, multiples * vector, shape
        )
        weights = Weights(model.path[0])
        for number in (1, 2, max(3, self.last_round)):
            reply = Reply(clients, {UPLOAD: vector * number - weights.parameters / 2})
            with seeded(0, number, purpose="probe"):
                model.server.begin_round(number)
                if model.clients:
                    reply = model.train(_work(number, clients), weights.parameters)
                # Clients on which it raises are no matter, as the real ones are then left out too.
                if len(reply.errors) == len(clients):
                    raise ValueError(rule)
                weights = model.server.step(weights, reply, number).model
        return weights.parameters


def _work(number: int, clients: Ints) -> Work:
    return Work(number, clients, np.full(len(clients), 2), np.full(len(clients), 1 / len(clients)))
