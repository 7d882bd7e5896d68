"""The server's side of a round: weigh the cohort, add the replies, and step."""

from dataclasses import dataclass

import numpy as np
import torch

from raysim.arrays import Array, Bools, Floats
from raysim.engine.messages import Work
from raysim.fleet.fleet import Fleet
from raysim.rules.rule import Cohort, Rule
from raysim.schedule.closing import Invitation


@dataclass(frozen=True)
class Stepped:
    model: Array  # [parameters]
    combined: float  # the norm of Σ weight × update
    moved: float  # the norm of the model's change


@dataclass(frozen=True)
class Server:
    rules: list[Rule]
    fleet: Fleet

    def assign(self, invitation: Invitation) -> Work:
        cohort = Cohort(self.fleet.fair_share[invitation.clients])
        weights: Floats = np.ones(len(invitation.clients))
        for rule in self.rules:
            weights = rule.weigh(weights, cohort)
        return Work(invitation.number, invitation.clients, invitation.steps, weights)

    def weights(self, work: Work, accepted: Bools) -> Floats:
        """[cohort] The factor on each update in the sum; 0 unless it was accepted."""
        return accepted * work.weights / self._divisor(work, accepted)

    def step(self, model: Array, work: Work, accepted: Bools, totals: list[Array]) -> Stepped:
        """`totals` are sums of weight × update, which together cover the accepted clients."""
        if not accepted.any():
            return Stepped(model, 0.0, 0.0)
        total = np.zeros_like(model)
        for part in totals:
            total += part
        update = torch.from_numpy(total).div_(self._divisor(work, accepted))
        combined = float(update.norm())
        for rule in self.rules:
            update = rule.step(update)
        return Stepped(model + update.numpy(), combined, float(update.norm()))

    def _divisor(self, work: Work, accepted: Bools) -> float:
        divisor = 1.0
        if accepted.any():
            for rule in self.rules:
                divisor = rule.divisor(divisor, work.weights[accepted])
        return divisor
