"""An attacker trains on class K − 1 − y in place of class y."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raysim.rules.attacks.attack import Attack

if TYPE_CHECKING:
    from torch import Tensor


class LabelFlip(Attack):
    name = "label-flip"
    conflicts = {"regression": "it needs classes, and this data's y holds floats"}

    def relabel(self, y: Tensor, segment: str, outputs: int) -> Tensor:
        if segment not in self.attacking_segments:
            return y
        return (outputs - 1 - y).where(y >= 0, y)  # A negative target is padding.
