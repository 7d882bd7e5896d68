"""FedAU (Wang and Ji 2024): weigh a client by how long it usually takes to take part again."""

from dataclasses import dataclass

import numpy as np

from raysim.job.schema.values import Count
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats

_ENOUGH_RECORDS = 10


@dataclass(frozen=True)
class FedAU(Rule):
    """wᵢ = pᵢ ωᵢ, where ωᵢ is the mean of the client's earlier gaps, each cut off at `cutoff`.

    The gaps add up to the round in which the last one ended, so only their number is kept, and
    nothing is done for a client while it is away.
    """

    cutoff: Count | None = None

    conflicts = {
        "privacy": "it can weight an update beyond the sensitivity that the noise is calibrated to"
    }

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        if not memory:
            last = records = np.zeros(len(weights), np.int64)
        else:
            last, records = memory["last"][cohort.clients], memory["records"][cohort.clients]
        if self.cutoff:
            cut = (cohort.number - 1 - last) // self.cutoff
            last, records = last + cut * self.cutoff, records + cut
        return weights * cohort.fair_share * np.where(records > 0, last / np.maximum(records, 1), 1)

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        for name in () if memory else ("last", "records", "heard"):
            memory[name] = np.zeros(cohort.fleet_size, np.int64)
        gap = cohort.number - memory["last"][cohort.clients]
        memory["records"][cohort.clients] += -(-gap // self.cutoff) if self.cutoff else 1
        memory["last"][cohort.clients] = cohort.number
        memory["heard"][cohort.clients] += 1

    def notes(self, memory: Memory, rounds: int) -> list[str]:
        if not memory:
            return []
        heard, notes = memory["heard"], []
        if (few := float(np.mean(heard < _ENOUGH_RECORDS))) > 0.1:
            notes.append(
                f"FedAU's weights are rough: {few:.0%} of the clients had fewer than "
                f"{_ENOUGH_RECORDS} updates accepted. FedAU needs many more rounds than that."
            )
        gap = rounds / heard[heard > 0].min()
        if self.cutoff and self.cutoff < 3 * gap:
            notes.append(
                f"algorithm.cutoff = {self.cutoff} holds rare clients' weights down: the rarest "
                f"had an update accepted every {gap:,.0f} rounds. Set the cutoff far above that."
            )
        return notes
