"""FedNova (Wang et al. 2020): average the updates per step, so more steps buy no more weight."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysim.job.schema.registry import BORROWED
from raysim.rules.optimizers.client import steps_worth
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats


@dataclass(frozen=True)
class FedNova(Rule):
    """τ_eff Σ wᵢ Δᵢ / aᵢ, where aᵢ is how many gradients client i's update adds up."""

    mu: float = field(default=0.0, metadata=BORROWED)  # FedProx's, if the job has that too

    conflicts = {
        "privacy": "it scales updates past the clip",
        **dict.fromkeys(
            ("population", "fedau", "segments", "inverse"), "its τ_eff needs weights that sum to 1"
        ),
    }

    def check_job(self, job: dict[str, Any]) -> str | None:
        local = job["local"]
        if local["optimizer"] == "adam":
            return "cannot go with local Adam: its normalisation holds for SGD only."
        if self.mu and local["momentum"]:
            return "with fedprox is derived without local.momentum. Remove that."
        if self.mu * (local["lr"]["peak"] if isinstance(local["lr"], dict) else local["lr"]) > 1:
            return "with fedprox needs local.lr × mu to be at most 1."
        return None

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        steps = cohort.steps.astype(float)
        if self.mu:
            # (1 − (1 − ημ)^τ) / ημ, in a form that holds for a tiny ημ too.
            pull = np.maximum(cohort.rates * self.mu, 1e-300)
            worth = -np.expm1(steps * np.log1p(-np.minimum(pull, 1 - 1e-15))) / pull
            effective_steps = weights @ steps
        else:
            worth = steps_worth(steps, cohort.momentum)
            effective_steps = weights @ worth
        normalised: Floats = effective_steps * weights / worth
        return normalised
