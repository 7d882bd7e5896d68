"""The server's step: from the round's update, through the rules, to the next model."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raysim.engine.messages import Weights
from raysim.models.parameters import Parameters
from raysim.rules.rule import Rule, having
from raysim.training.reply import BUFFERS, UPDATE, UPLOAD, Reply
from raysim.util.arrays import Array
from raysim.util.errors import RunError


@dataclass(frozen=True)
class Stepped:
    model: Weights
    combined: float  # the norm of Σ weight × update, if the clients measured their updates
    moved: float  # the norm of the model's change


class Server:
    def __init__(self, rules: list[Rule], parameters: Parameters, like: Array) -> None:
        self._rules, self._parameters = rules, parameters
        self._beginning, self._noisy, self._combining, self._stepping = (
            having(rules, hook) for hook in ("begin_round", "server_noise", "combine", "step")
        )
        zeros = torch.from_numpy(np.zeros_like(like))
        self.state = {name: zeros.clone() for rule in rules for name in rule.server_state}

    def begin_round(self, number: int) -> None:
        for rule in self._beginning:
            rule.begin_round(number, self.state)

    def broadcast(self, model: Weights) -> Weights:
        """What goes down to the clients."""
        names = (name for rule in self._rules for name in rule.broadcast)
        return replace(model, broadcast={name: self.state[name].numpy().copy() for name in names})

    def step(
        self,
        weights: Weights,
        reply: Reply,
        number: int,
        scale: float = 1.0,
        aggregated: Tensor | None = None,
        total_weight: float = 1.0,
    ) -> Stepped:
        """`aggregated` takes the place of the reply's weighted sum, which is used up.

        `scale` is the server's rate in this round, as a share of its peak.
        """
        if not (reply.weighted or self._noisy):
            return Stepped(weights, 0.0, 0.0)
        model, buffers, parameters = weights.parameters, weights.buffers, self._parameters
        sums = {name: torch.from_numpy(each) for name, each in reply.summed.items()}
        if (summed := sums.pop(BUFFERS, None)) is not None:
            buffers = summed.numpy()[:-1] / summed.numpy()[-1]
        total = reply.weighted[UPLOAD] if reply.weighted else np.zeros_like(model)
        combined = float(torch.from_numpy(reply.weighted.get(UPDATE, total)).norm())

        update = torch.from_numpy(total) if aggregated is None else aggregated
        for rule in self._noisy:
            if (noise := rule.server_noise(number, parameters.shared_size)) is not None:
                update[parameters.shared] += torch.as_tensor(noise).to(update.dtype)
        for rule in self._combining:
            shown = sums
            if rule.reads_model:
                weight = update.new_tensor(total_weight)
                shown = sums | {"global model": torch.tensor(model), "total weight": weight}
            update = checked(rule.combine(update, shown, self.state), len(model), rule, "combine")
        if parameters.shared_size < parameters.size:
            update[parameters.kept] = 0  # A rule may have written there, where there is no noise.
        for rule in self._stepping:
            update = checked(rule.step(update, self.state), len(model), rule, "step")
        if scale != 1:
            update = scale * update
        stepped = Weights(model + update.numpy().astype(model.dtype, copy=False), buffers)
        return Stepped(stepped, combined, float(update.norm()))


def checked(update: object, size: int, rule: Rule, hook: str) -> Tensor:
    if not (isinstance(update, Tensor) and update.shape == (size,)):
        shape = f" of shape {list(update.shape)}" if hasattr(update, "shape") else ""
        raise RunError(
            f"{rule}.{hook} must return a tensor of the model's size, [{size}], "
            f"not {type(update).__name__}{shape}."
        )
    return update
