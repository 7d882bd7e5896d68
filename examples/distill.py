"""Distillation from the global model, as a term in each client's loss (Yao et al. 2021)."""

from dataclasses import dataclass

from torch.nn import functional

import raysim


@dataclass(frozen=True)
class Distill(raysim.Rule):
    strength: float = 1.0
    temperature: float = 2.0

    def loss_term(self, forward, local):
        student = (forward.output / self.temperature).log_softmax(dim=1)
        teacher = (forward.output_at(local.start) / self.temperature).softmax(dim=1)
        divergence = functional.kl_div(student, teacher, reduction="batchmean")
        return self.strength * self.temperature**2 * divergence
