"""The server's optimisers (Reddi et al. 2021), which treat the round's update as a gradient."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysim.rules.rule import Rule
from raysim.rules.views import Vectors

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class ServerSGD(Rule):
    lr: float = 1.0

    def step(self, update: Tensor, state: Vectors) -> Tensor:
        return self.lr * update


@dataclass(frozen=True)
class ServerMomentum(Rule):
    lr: float = 1.0
    momentum: float = 0.9

    server_state = ("velocity",)

    def step(self, update: Tensor, state: Vectors) -> Tensor:
        return self.lr * state["velocity"].mul_(self.momentum).add_(update)


@dataclass(frozen=True)
class ServerAdam(Rule):
    """lr × m / (√v + τ), with no bias correction."""

    lr: float = 0.01
    momentum: float = 0.9
    beta2: float = 0.99
    tau: float = 0.001

    linear = False
    server_state = ("velocity", "variance")

    def step(self, update: Tensor, state: Vectors) -> Tensor:
        state["velocity"].lerp_(update, 1 - self.momentum)
        state["variance"] -= (1 - self.beta2) * self._excess(state["variance"], update.square())
        return self.lr * state["velocity"] / (state["variance"].sqrt() + self.tau)

    def _excess(self, variance: Tensor, square: Tensor) -> Tensor:
        return variance - square


class ServerYogi(ServerAdam):
    def _excess(self, variance: Tensor, square: Tensor) -> Tensor:
        return square * (variance - square).sign()
