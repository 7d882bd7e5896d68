"""Each client gets the steps that it can do in a given time, at a rate that makes up for fewer."""

from dataclasses import dataclass

import numpy as np

import raysim


@dataclass(frozen=True)
class StepsThatFit(raysim.Rule):
    seconds: float = 60.0

    def assign(self, steps, lr, invited, memory):
        fitting = (self.seconds - invited.seconds_on_network) // invited.seconds_per_step
        fewer = np.clip(fitting, 1, steps)
        return fewer, lr * np.sqrt(steps / fewer)
