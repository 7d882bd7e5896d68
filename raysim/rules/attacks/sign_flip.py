"""An attacker trains honestly, and sends the opposite of its update."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from raysim.rules.attacks.attack import Attack
from raysim.rules.views import Local

if TYPE_CHECKING:
    from torch import Tensor


class SignFlip(Attack):
    name = "sign-flip"
    writes_into_update = False
    conflicts = {
        "scaffold": "SCAFFOLD's control variates come from the unflipped update, and would undo "
        "the attack",
        **dict.fromkeys(("fedawe", "regions"), "its updates are not from the global model"),
    }

    def upload(self, update: Tensor, local: Local) -> Tensor:
        signs = np.where(self.is_own(local.segment, local.segment_names), -1.0, 1.0)
        return update * update.new_tensor(signs)[:, None]
