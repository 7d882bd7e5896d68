"""The server's side of a round: weigh the cohort, add the replies, and step."""

from dataclasses import dataclass

import numpy as np
import torch

from raysim.arrays import Array, Bools, Floats
from raysim.engine.messages import Reply, Work
from raysim.fleet.fleet import Fleet
from raysim.rules.rule import Cohort, Rule
from raysim.schedule.closing import Invitation


@dataclass(frozen=True)
class Stepped:
    model: Array  # [parameters]
    weight: Floats  # [cohort]: the factor on each update; 0 unless it was accepted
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

    def step(self, model: Array, work: Work, accepted: Bools, replies: list[Reply]) -> Stepped:
        if not accepted.any():
            return Stepped(model, np.zeros(len(accepted)), 0.0)
        divisor = 1.0
        for rule in self.rules:
            divisor = rule.divisor(divisor, work.weights[accepted])
        total = np.zeros_like(model)
        for reply in replies:
            total += reply.total
        update = torch.from_numpy(total).div_(divisor)
        for rule in self.rules:
            update = rule.step(update)
        weight = accepted * work.weights / divisor
        return Stepped(model + update.numpy(), weight, float(update.norm()))
