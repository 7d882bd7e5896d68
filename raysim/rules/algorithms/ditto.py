"""Ditto (Li et al. 2021): beside FedAvg, each client trains a model of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysim.job.schema.values import NonNegative
from raysim.rules.rule import Rule
from raysim.rules.views import Local, Vectors

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Ditto(Rule):
    """v ← v − η (∇Fᵢ(v) + λ (v − x)). v starts at the first x that the client receives."""

    lambda_: NonNegative = 0.1

    client_state = ("own model",)
    writes_into_update = False
    keeps_privacy = True  # Its state never reaches the server.
    conflicts = {"fedper": "each keeps a client's own model in its own way"}

    def upload(self, update: Tensor, local: Local) -> Tensor:
        models = self.personal_models(local.start, local.state, local.is_new)
        local.state["own model"].copy_(local.train_beside(models, self.lambda_))
        return update

    def personal_models(self, shared: Tensor, state: Vectors, is_new: Tensor) -> Tensor:
        return shared.where(is_new, state["own model"])
