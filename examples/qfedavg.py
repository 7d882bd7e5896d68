"""q-FedAvg (Li et al. 2020): the higher a client's loss, the more its update counts."""

from dataclasses import dataclass

import raysim


@dataclass(frozen=True)
class QFedAvg(raysim.Rule):
    q: float = 1.0

    reads_losses = True

    def aggregate(self, updates, weights, cohort, memory):
        loss, lr = updates.new_tensor(cohort.start_loss), updates.new_tensor(cohort.rates)
        squares = updates.square().sum(dim=1)
        curvature = loss**self.q + self.q * loss ** (self.q - 1) * squares / lr
        return loss**self.q @ updates / curvature.sum()
