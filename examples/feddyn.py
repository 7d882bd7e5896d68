"""FedDyn (Acar et al. 2021): each client's sum of past updates, d, corrects its drift."""

from dataclasses import dataclass

import raysim


@dataclass(frozen=True)
class FedDyn(raysim.Rule):
    alpha: float = 0.01

    client_state = ("d",)
    server_state = ("mean d",)
    own_weighting = "equal"

    def gradient_shift(self, local):
        return self.alpha, self.alpha * local.state["d"]

    def upload(self, update, local):
        local.state["d"] += update
        local.send("change in mean d", update / local.fleet_size)
        return update

    def combine(self, update, sums, state):
        state["mean d"] += sums["change in mean d"]
        return update + state["mean d"]
