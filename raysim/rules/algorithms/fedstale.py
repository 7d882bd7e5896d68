"""Methods that let an absent client speak through its last update, hᵢ.

The server needs only H = Σ pᵢ hᵢ over all clients, so each hᵢ stays with its client.
"""

from dataclasses import dataclass

from torch import Tensor

from raysim.rules.rule import Local, Rule, Vectors


@dataclass(frozen=True)
class Stale(Rule):
    """β H + Σ wᵢ (Δᵢ − β hᵢ), and then hᵢ ← Δᵢ.

    With FedAU's weights this is FedStale (Rodio and Neglia 2024). At β = 1 it is FedVARP
    (Jhunjhunwala et al. 2022); with wᵢ = pᵢ too, it is the refreshed H of MIFA (Gu et al. 2021).
    """

    beta: float

    server_state = ("last updates",)
    client_state = ("last update",)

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
