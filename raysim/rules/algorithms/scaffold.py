"""SCAFFOLD (Karimireddy et al. 2020): steer every client along the whole fleet's gradient."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from raysim.job.schema.registry import BORROWED
from raysim.rules.optimizers.client import steps_worth
from raysim.rules.rule import Rule
from raysim.rules.views import Local, Vectors

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Scaffold(Rule):
    """g − cᵢ + c. c stays Σ pᵢ cᵢ over all clients, or their plain mean under equal weights."""

    option: Annotated[int, Field(ge=1, le=2)] = 2
    weighting: str = field(default="samples", metadata=BORROWED)

    server_state = broadcast = ("control",)
    client_state = ("own control",)
    extra_uploads = 1
    writes_into_update = False
    conflicts = {"privacy": "its control variates would be sent unclipped"}

    def check_job(self, job: dict[str, Any]) -> str | None:
        if self.option == 2 and job["local"]["optimizer"] == "adam":
            return (
                "option 2 cannot go with local Adam: an Adam update is not a sum of gradients; use "
                "option 1."
            )
        if self.option == 2 and "fedprox" in job["algorithm"]["name"]:
            return (
                "option 2 cannot go with fedprox: the proximal term would leak into the control "
                "variates; use option 1."
            )
        return None

    def gradient_shift(self, local: Local) -> tuple[float, Tensor]:
        return 0.0, local.broadcast["control"] - local.state["own control"]

    def upload(self, update: Tensor, local: Local) -> Tensor:
        own, control = local.state["own control"], local.broadcast["control"]
        share = local.fair_share
        if self.weighting == "equal":
            share = share.new_full(share.shape, 1 / local.fleet_size)
        if self.option == 1:
            change = local.shard_gradient() - own
            own += change
            local.send("control", share.T @ change)
        else:
            # The change, −c − (y − x) / (η τ), is never formed: it is as large as the whole stack.
            rate = -1 / (local.lr * steps_worth(local.steps, local.momentum))
            own.sub_(control).addcmul_(local.moved, rate)
            local.send("control", (share * rate).T @ local.moved - share.sum() * control)
        return update

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        state["control"] += sums["control"]
        return update
