"""The server's side of a round: add the replies, and let the rules combine them and step."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from raysim.engine.messages import Reply, Weights
from raysim.rules.rule import Rule, Vectors
from raysim.rules.uploads.privacy import Noise
from raysim.util.arrays import Array
from raysim.util.errors import RunError


@dataclass(frozen=True)
class Stepped:
    model: Weights
    combined: float  # the norm of Σ weight × update, if the clients measured their updates
    moved: float  # the norm of the model's change


class Server:
    def __init__(self, rules: list[Rule], like: Array) -> None:
        self._rules = rules
        self._noise = [rule for rule in rules if isinstance(rule, Noise)]
        zeros = torch.from_numpy(np.zeros_like(like))
        self.state = {name: zeros.clone() for rule in rules for name in rule.server_state}

    def broadcast(self, model: Weights) -> Weights:
        """What goes down to the clients."""
        names = (name for rule in self._rules for name in rule.broadcast)
        return replace(model, broadcast={name: self.state[name].numpy().copy() for name in names})

    def step(self, weights: Weights, replies: list[Reply], number: int) -> Stepped:
        if not (replies or self._noise):
            return Stepped(weights, 0.0, 0.0)
        model, buffers = weights.parameters, weights.buffers
        if len(buffers):
            summed = _added([each.buffers for each in replies if each.buffers is not None]).numpy()
            buffers = summed[:-1] / summed[-1]
        update = _added([reply.total for reply in replies] or [np.zeros_like(model)])
        names = {name: None for reply in replies for name in reply.sums}
        sums: Vectors = {
            name: _added([reply.sums[name] for reply in replies if name in reply.sums])
            for name in names
        }
        plain = [reply.plain for reply in replies if reply.plain is not None]
        combined = float((_added(plain) if plain else update).norm())
        for noise in self._noise:
            noise.add_to(update, number)
        for rule in self._rules:
            update = _checked(rule.combine(update, sums, self.state), model, rule, "combine")
        for rule in self._rules:
            update = _checked(rule.step(update, self.state), model, rule, "step")
        stepped = Weights(model + update.numpy().astype(model.dtype, copy=False), buffers)
        return Stepped(stepped, combined, float(update.norm()))


def _checked(update: object, model: Array, rule: Rule, hook: str) -> torch.Tensor:
    if not (isinstance(update, torch.Tensor) and update.shape == model.shape):
        raise RunError(f"{type(rule).__name__}.{hook} must return a tensor of the model's size.")
    return update


def _added(parts: list[Array]) -> torch.Tensor:
    """In the order given, into new memory: the parts may be Ray's."""
    total = np.array(parts[0])
    for part in parts[1:]:
        total += part
    return torch.from_numpy(total)
