"""An attacker trains on class K − 1 − y in place of class y."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raysim.rules.attacks.attack import Attack
from raysim.rules.views import Local

if TYPE_CHECKING:
    from torch import Tensor


class LabelFlip(Attack):
    name = "label-flip"
    conflicts = {"regression": "it needs classes, and this data's y holds floats"}

    def relabel(self, y: Tensor, local: Local) -> Tensor:
        is_own = y.new_tensor(self.is_own(local.segment, local.segment_names)).bool()
        # A negative target is padding.
        is_flipped = is_own.view(-1, *[1] * (y.ndim - 1)) & (y >= 0)
        return (local.outputs - 1 - y).where(is_flipped, y)
