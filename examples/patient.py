"""Synchronous rounds whose deadline doubles after each round that lost a client."""

from dataclasses import dataclass

import raysim


@dataclass
class Patient(raysim.Schedule):
    deadline: float = 10.0
    longest: float = 600.0

    def play(self, step):
        closed = step.run_round(deadline=self.deadline)
        if not closed.accepted.all():
            self.deadline = min(2 * self.deadline, self.longest)
