"""FedNova (Wang et al. 2020): average the updates per step, so that more steps buy no more say."""

from dataclasses import dataclass

import numpy as np

from raysim.rules.optimizers.client import steps_worth
from raysim.rules.rule import Cohort, Memory, Rule
from raysim.util.arrays import Floats


@dataclass(frozen=True)
class FedNova(Rule):
    """τ_eff Σ wᵢ Δᵢ / aᵢ, where aᵢ is how many gradients client i's update adds up."""

    momentum: float
    mu: float  # FedProx's

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        steps = cohort.steps.astype(float)
        if pull := cohort.lr * self.mu:
            # (1 − (1 − ημ)^τ) / ημ, in a form that holds for a tiny ημ too.
            worth = -np.expm1(steps * np.log1p(-min(pull, 1 - 1e-15))) / pull
            effective_steps = weights @ steps
        else:
            worth = steps_worth(steps, self.momentum)
            effective_steps = weights @ worth
        normalised: Floats = effective_steps * weights / worth
        return normalised
