"""The server's optimiser."""

from dataclasses import dataclass

from torch import Tensor

from raysim.rules.rule import Rule


@dataclass(frozen=True)
class ServerSGD(Rule):
    """x ← x + lr × Δ"""

    lr: float

    def step(self, update: Tensor) -> Tensor:
        return self.lr * update
