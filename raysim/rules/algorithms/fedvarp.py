"""FedVARP (Jhunjhunwala et al. 2022): an absent client counts through its last update, hᵢ.

The server needs only H = Σ pᵢ hᵢ over all clients, so each hᵢ stays with its client.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from raysim.rules.rule import Rule
from raysim.rules.views import Local, Vectors

if TYPE_CHECKING:
    from torch import Tensor


class FedVARP(Rule):
    """β H + Σ wᵢ (Δᵢ − β hᵢ), and then hᵢ ← Δᵢ."""

    beta: float = 1.0

    server_state = ("last updates",)
    client_state = ("last update",)
    writes_into_update = False
    after_compression = True  # The server can remember only what reached it.
    conflicts = {
        "privacy": "it uses an update again, with no new noise",
        "scaffold": "both stand in for absent clients, who would count twice",
        "fednova": "the remembered updates would not be normalised",
        **dict.fromkeys(
            ("mifa", "fedvarp", "fedstale"), "each keeps the clients' last updates in its own way"
        ),
    }

    def upload(self, update: Tensor, local: Local) -> Tensor:
        last = local.state["last update"]
        news = update - self.beta * last
        local.send("last updates", local.fair_share * (update - last))
        last.copy_(update)
        return news

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        combined = update + self.beta * state["last updates"]
        state["last updates"] += sums["last updates"]
        return combined
