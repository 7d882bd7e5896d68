"""The plain way to get gradients: one client, and autograd. The fast path's reference."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raysim.arrays import Ints
from raysim.models.flat import views
from raysim.models.losses import Loss
from raysim.training.batches import Batch
from raysim.training.trainer import Differentiate


@dataclass(frozen=True)
class LoopTrainer:
    module: nn.Module
    loss: Loss

    def group_size(self, steps: Ints, widths: Ints, copies: int) -> int:
        return 1

    def at(self, models: Tensor) -> Differentiate:
        module = copy.deepcopy(self.module).train()
        parameters = list(module.parameters())
        for parameter, view in zip(parameters, views(models[0], module).values(), strict=True):
            parameter.data = view

        @torch.enable_grad()
        def differentiate(batch: Batch) -> tuple[Tensor, Tensor]:
            size = int(batch.real.sum())
            losses = self.loss.of_rows(module(batch.x[0, :size]), batch.y[0, :size])
            gradients = torch.autograd.grad(losses.mean(), parameters)
            padded = nn.functional.pad(losses.detach(), (0, batch.real.shape[1] - size))
            return torch.cat([each.reshape(-1) for each in gradients])[None], padded[None]

        return differentiate
