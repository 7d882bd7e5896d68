"""What a group really got, read from the model and from the list of accepted updates."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import raysim
from raysim.util.errors import DivergedError

from .draft import Draft
from .running import run_job

CLEARLY_UNDER_HALF, CLEARLY_OVER_HALF = 0.35, 0.65
MOST_OTHER_SEEDS = 6
SEED_STRIDE = 1_000_000


@dataclass(frozen=True)
class EndPoint:
    """The part of its due that the worse off of the group and the rest got."""

    in_this_run: float
    on_other_seeds: float  # An upper bound. It is NaN if this run was not under a half.


def part_heard(draft: Draft, run: "raysim.Run") -> float:
    """The group's share of the rows in all accepted updates, over its fair share."""
    updates = run.updates
    clients = updates["client"][updates["outcome"].isin(["complete", "partial"])].to_numpy()
    rows = draft.each("rows", 1)[clients]
    return float(rows[draft.group[clients]].sum() / max(rows.sum(), 1) / draft.fair_share)


def position(draft: Draft, run: "raysim.Run") -> float:
    """The model's mean over the later half of the rounds, as a share of the group's target."""
    rounds = run.rounds
    positions = rounds["test_position"] / draft.target
    if positions.abs().max() > 3:
        raise DivergedError("The model swung far outside the targets.")
    return float(positions[rounds["round"] > len(rounds) / 2].mean())


def end_point(draft: Draft, run: "raysim.Run", scratch: Path) -> EndPoint:
    """Judge a run in which the group has a target and the rest have 0.

    A model that is still on its way from 0 would make any group look starved. So a low result is
    set against a mirrored run, in which the rest have the target. The two positions add up to how
    far the model can get in the time, and the group's share is its part of that.
    """

    def worst_part(share: float) -> float:
        return min(share / draft.fair_share, (1 - share) / (1 - draft.fair_share))

    def again(seeds_on: int, mirrored: bool = False) -> float:
        job = draft.job()
        job["seed"] += seeds_on * SEED_STRIDE
        if mirrored:
            for segment in job["segments"].values():
                segment["target"] = (draft.target - np.array(segment["target"])).tolist()
        return position(draft, run_job(job, draft.files, scratch, watch=True))

    own = position(draft, run)
    if worst_part(own) >= CLEARLY_OVER_HALF:
        return EndPoint(worst_part(own), np.nan)
    reach = own + again(0, mirrored=True)
    if reach <= 0.01:
        raise DivergedError("The model did not move toward the targets.")
    part = worst_part(own / reach)
    if part >= 0.5:
        return EndPoint(part, np.nan)
    parts = (worst_part(again(seed) / reach) for seed in itertools.count(1))
    has_gates = any(key.startswith("gates.") for key in draft.fleet)
    return EndPoint(part, upper_bound(parts, is_steady=part < CLEARLY_UNDER_HALF and not has_gates))


def upper_bound(parts: Iterator[float], is_steady: bool) -> float:
    """The mean part over other seeds plus two standard errors, from as few runs as settle it.

    One low run is enough if the job `is_steady`. A long spell of a gate can starve a small group in
    two runs by luck alone.
    """
    seen = [next(parts)]
    if is_steady and seen[0] < CLEARLY_UNDER_HALF:
        return seen[0]
    seen.append(next(parts))
    while True:
        seen.append(next(parts))
        mean = statistics.fmean(seen)
        bound = mean + 2 * statistics.stdev(seen) / len(seen) ** 0.5
        if bound < 0.5 or mean >= 0.5 or len(seen) == MOST_OTHER_SEEDS:
            return bound
