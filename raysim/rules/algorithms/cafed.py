"""CA-Fed (Rodio et al. 2023): inverse weights, less the clients that slow training most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from raysim.job.schema.values import NonNegative
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.arrays import Floats

_MOST_CLIENTS = 2000


@dataclass(frozen=True)
class CAFed(Rule):
    """From pᵢ / πᵢ, a weight is set to 0 if that lowers Σ uᵢ gᵢ + κ Γ TV(p, u)².

    u is the importance that results, gᵢ a client's last loss above its best, and Γ the largest g.
    """

    kappa: NonNegative = 1.0

    reads_losses = True
    own_weighting = "population"
    conflicts = {
        "privacy": "its weights depend on the clients' losses",
        **dict.fromkeys(("fedbuff", "fedasync"), "it is defined for whole rounds"),
        "mifa": "both would make up for absent clients",
    }

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        seen, rounds, fair = _with_round(memory, cohort), cohort.number, cohort.fleet_shares
        chance = (seen["heard"] + 1) / (rounds + 2) if cohort.chances is None else cohort.chances
        was_there = seen["heard"] - (seen["last"] == rounds)
        returns = seen["heard"] - seen["stayed"] - seen["first"]
        correlation = (seen["stayed"] + 1) / (was_there + 2) - (returns + 1) / (
            rounds + 1 - was_there
        )
        gaps, kept = np.nan_to_num(seen["loss"] - seen["best"]), fair * (chance > 0)

        def error(kept: Floats) -> float:
            importance = kept / kept.sum()
            distance = np.abs(importance - fair).sum() / 2
            return float(importance @ gaps + self.kappa * gaps.max() * distance**2)

        least = error(kept)
        orders = (np.argsort(each, kind="stable") for each in (-abs(correlation).round(12), chance))
        for client in np.concatenate([*orders]) if gaps.any() else ():
            without = kept.copy()
            without[client] = 0
            if kept[client] and without.any() and (lower := error(without)) < least:
                kept, least = without, lower
        return np.asarray(weights * (kept[cohort.clients] > 0) / chance[cohort.clients])

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        memory |= _with_round(memory, cohort)

    def check_job(self, job: dict[str, Any]) -> str | None:
        if sum(each.get("clients", 0) for each in job.get("segments", {}).values()) > _MOST_CLIENTS:
            return (
                f"takes at most {_MOST_CLIENTS:,} clients, as a round costs their number squared."
            )
        return None


def _with_round(memory: Memory, cohort: Cohort) -> Memory:
    """A copy of what is known of each client, with this round in it."""
    size, clients = cohort.fleet_size, cohort.clients
    new = {name: np.zeros(size) for name in ("heard", "stayed", "first", "last")}
    new |= {name: np.full(size, np.nan) for name in ("loss", "best")}
    seen = {name: each.copy() for name, each in (memory or new).items()}
    seen["heard"][clients] += 1
    seen["first"][clients] += cohort.number == 1
    seen["stayed"][clients] += seen["last"][clients] == max(1, cohort.number - 1)
    seen["last"][clients], seen["loss"][clients] = cohort.number, cohort.start_loss
    seen["best"] = np.fmin(seen["best"], seen["loss"])
    return seen
