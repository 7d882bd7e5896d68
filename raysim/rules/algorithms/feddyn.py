"""FedDyn (Acar et al. 2021): each client's sum of past updates, d, corrects its drift."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysim.job.schema.values import Positive
from raysim.rules.rule import Rule
from raysim.rules.views import Local, Vectors

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedDyn(Rule):
    """The gradient gains α (y − x + dᵢ). Then dᵢ ← dᵢ + Δᵢ, and x ← mean y + the fleet's mean d."""

    alpha: Positive = 0.01

    client_state = ("sum of updates",)
    server_state = ("mean sum of updates",)
    own_weighting = "equal"
    writes_into_update = False
    after_compression = True  # The server can add up only what reached it.
    conflicts = {
        "privacy": "it uses an update again, with no new noise",
        "fednova": "the sums of updates would not be normalised",
        **dict.fromkeys(
            ("scaffold", "mifa", "fedvarp", "fedstale"),
            "both stand in for absent clients, who would count twice",
        ),
        **dict.fromkeys(("fedbuff", "fedasync"), "a client's state assumes one update a round"),
        **dict.fromkeys(
            ("median", "trimmed-mean", "krum", "qfedavg", "afl"),
            "its correction needs a plain mean",
        ),
    }

    def gradient_shift(self, local: Local) -> tuple[float, Tensor]:
        return self.alpha, self.alpha * local.state["sum of updates"]

    def upload(self, update: Tensor, local: Local) -> Tensor:
        local.state["sum of updates"] += update
        local.send("mean sum of updates", update / local.fleet_size)
        return update

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        state["mean sum of updates"] += sums["mean sum of updates"]
        return update + state["mean sum of updates"]
