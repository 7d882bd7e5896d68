"""SCAFFOLD (Karimireddy et al. 2020): steer every client along the whole fleet's gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raysim.rules.affine import Affine
from raysim.rules.optimizers.client import steps_worth
from raysim.rules.rule import Local, Vectors


@dataclass(frozen=True)
class Scaffold(Affine):
    """g − cᵢ + c. c stays Σ pᵢ cᵢ over all clients, or their plain mean if `equal`."""

    option: int
    momentum: float
    equal: bool

    server_state = broadcast = ("control",)
    client_state = ("own control",)
    extra_uploads = 1

    def offset(self, local: Local) -> Tensor:
        return local.broadcast["control"] - local.state["own control"]

    def upload(self, update: Tensor, local: Local) -> Tensor:
        own, control = local.state["own control"], local.broadcast["control"]
        share = (
            torch.full_like(local.steps, 1 / local.fleet_size) if self.equal else local.fair_share
        )
        if self.option == 1:
            change = local.shard_gradient() - own
            own += change
            local.send("control", share.T @ change)
        else:
            # The change, −c − (y − x) / (η τ), is never formed: it is as large as the whole stack.
            rate = -1 / (local.lr * steps_worth(local.steps, self.momentum))
            own.sub_(control).addcmul_(local.moved, rate)
            local.send("control", (share * rate).T @ local.moved - share.sum() * control)
        return update

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        state["control"] += sums["control"]
        return update
