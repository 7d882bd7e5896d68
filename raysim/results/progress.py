"""What the driver tells the caller, while a run goes on and when it ends."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Progress:
    rounds: int = 0
    seconds: float = 0.0  # simulated
    test_loss: float = math.nan
    test_accuracy: float = math.nan
    accepted: int = 0  # updates
    warning: str | None = None  # that cannot wait for the run's end
    personalized: float | None = None  # the share of the clients, once the rounds are over

    def after(self, row: Mapping[str, float]) -> "Progress":
        """Moved on by a row of the rounds table. Scores stay until there are new ones."""
        scores = (self.test_loss, self.test_accuracy)
        scores = (
            scores if math.isnan(row["test_loss"]) else (row["test_loss"], row["test_accuracy"])
        )
        return Progress(
            int(row["round"]), row["end"], *scores, self.accepted + int(row["accepted"])
        )


@dataclass(frozen=True)
class Ending:
    status: Literal["finished", "interrupted"]
    progress: Progress
    notes: list[str]
    facts: dict[str, Any]  # for run.json
