"""The plain way to train: one client, autograd and `p -= lr × grad`. The fast path's reference."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raysim.arrays import Ints
from raysim.models.flat import assign, flatten
from raysim.models.losses import Loss
from raysim.training.batches import Batch, Group
from raysim.training.trainer import Trained


@dataclass(frozen=True)
class LoopTrainer:
    module: nn.Module
    loss: Loss
    lr: float

    def group_size(self, steps: Ints, widths: Ints) -> int:
        return 1

    def train(
        self, model: Tensor, group: Group, batches: Iterable[Batch], weights: Tensor, measure: bool
    ) -> Trained:
        module = copy.deepcopy(self.module).train()
        assign(module, model)
        parameters = list(module.parameters())
        loss_sum, rows = model.new_zeros(1), 0
        for batch in batches:
            size = int(batch.real.sum())
            losses = self.loss.of_rows(module(batch.x[0, :size]), batch.y[0, :size])
            gradients = torch.autograd.grad(losses.mean(), parameters)
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(gradient, alpha=self.lr)
                loss_sum += losses.sum()
            rows += size
        update = flatten(module) - model
        return Trained(weights * update, loss_sum / rows, update.norm()[None] if measure else None)
