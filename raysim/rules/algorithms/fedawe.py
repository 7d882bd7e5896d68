"""FedAWE (Xiang et al. 2024): clients train from the model they last got, and make up for gaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raysim.job.schema.values import Positive
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Local, Memory, Vectors
from raysim.util.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedAWE(Rule):
    """x ← mean xᵢ + η_g × mean gapᵢ (y − xᵢ). The accepted clients then take that x as their xᵢ."""

    global_lr: Positive = 1.0

    client_state = ("last model",)
    receives_model = "last model"
    own_weighting = "equal"
    writes_into_update = False
    conflicts = {
        "privacy": "it can weight an update beyond the sensitivity that the noise is calibrated to",
        **dict.fromkeys(("fedbuff", "fedasync"), "a client's state assumes one update a round"),
        **dict.fromkeys(
            ("fedprox", "fednova", "scaffold", "feddyn", "mifa", "fedvarp", "fedstale", "fedbss"),
            "that method needs every client to start from the global model",
        ),
        **dict.fromkeys(
            ("ditto", "fedper", "heterofl", "fedrolex"), "both set a client's own model"
        ),
        **dict.fromkeys(
            ("median", "trimmed-mean", "krum", "qfedavg", "afl"),
            "it weights each client by the rounds since that client last took part",
        ),
    }

    def initial_model(self, model: Tensor, local: Local) -> Tensor:
        return model.where(local.is_new, local.state["last model"])

    def upload(self, update: Tensor, local: Local) -> Tensor:
        lag = (local.state["last model"] - local.start) * ~local.is_new
        local.send("lag", lag)  # It costs no bytes: the server sent that model.
        local.send("clients", lag.new_ones(len(lag), 1))
        return update - lag

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        last = memory["last"][cohort.clients] if memory else 0
        return np.asarray(weights * self.global_lr * (cohort.number - last))

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        return update + sums["lag"] / sums["clients"]

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        if not memory:
            memory["last"] = np.zeros(cohort.fleet_size, np.int64)
        memory["last"][cohort.clients] = cohort.number
