"""FedBSS (Xu et al. 2025): start each round on the easy rows, and bring in the hard ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from raysim.rules.rule import Rule

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedBSS(Rule):
    """Rows with a loss up to that of the most uncertain row are easy.

    Epoch e of E trains on those and on the lowest-loss (1 − cos(π e / E)) / 2 of the rest.
    """

    warmup: Annotated[int, Field(ge=0)] = 50

    linear = False
    conflicts = {"regression": "it needs classes, and this data's y holds floats"}

    def check_job(self, job: dict[str, Any]) -> str | None:
        if "steps" in job["local"]:
            return "chooses rows by epoch. Use local.epochs in place of local.steps."
        return None

    def chooses_rows(self, number: int) -> bool:
        return number > self.warmup

    def rows(self, chosen: Tensor, outputs: Tensor, losses: Tensor, along: float) -> Tensor:
        chances = outputs.softmax(1)
        uncertainty = 1 - (chances.amax(1) - chances.amin(1))
        easy = int((losses <= losses[uncertainty.argmax()]).sum())
        # The small term keeps rounding from deciding: cos(π / 2) is not quite 0.
        hard = math.floor((len(losses) - easy) * (1 - math.cos(math.pi * along)) / 2 + 1e-9)
        return chosen & (losses.argsort(stable=True).argsort() < easy + hard)
