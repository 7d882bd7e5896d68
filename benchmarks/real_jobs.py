"""Whether the speed survives unequal shards, partial work, FedProx, SCAFFOLD and one's own model.

    python benchmarks/real_jobs.py [WORKLOAD ...] [--repeats 3]

One sweep for each workload, so that its variants alternate on the same two actors.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from figures import spread
from workloads import BUILT_IN, Workload

import raysim

ROUNDS = {"linear": 150, "mlp": 40, "lenet": 16}
WARM_UP = 3
OWN = Path(__file__).with_name("sequentials.py")


def variants(workload: Workload) -> dict[str, dict[str, Any]]:
    steps = 60_000 / workload.clients / workload.batch_size
    speeds = {"distribution": "lognormal", "median": 1.0, "sigma": 0.7}
    return {
        "even": {},
        # The deadline is twice what a median phone needs for a mean shard.
        "unequal": {
            "data": {"partition": "dirichlet", "alpha": 0.1},
            "round": {"deadline": 2 * steps, "stragglers": "partial"},
            "segments": {"all": {"seconds_per_step": speeds}},
        },
        "fedprox": {"algorithm": {"name": "fedprox"}},
        "scaffold": {"algorithm": {"name": "scaffold"}},
        "own": {"model": {"kind": f"{OWN}:{workload.model}"}},
    }


def seconds_a_row(run: raysim.Run, batch_size: int) -> float:
    """The last round evaluates, so it is left out with the first few."""
    rounds = run.rounds.iloc[WARM_UP:-1]
    updates = run.updates[run.updates["round"].isin(rounds["round"]) & (run.updates["weight"] > 0)]
    shards = run.clients["rows"].to_numpy()[updates["client"]]
    rows = np.minimum(updates["steps_done"] * batch_size, shards).sum()
    return float(rounds["wall_seconds"].sum() / rows)


def compare(name: str, repeats: int) -> str:
    workload, times = BUILT_IN[name], dict[str, list[float]]()
    job = workload.job(ROUNDS[name]) | {"variants": variants(workload)}
    with tempfile.TemporaryDirectory() as folder:
        sweep = raysim.sweep(job, folder, seeds=repeats, actors=2, progress=False)
        for run in sweep.runs:
            variant = run.name.partition(",")[0]
            times.setdefault(variant, []).append(seconds_a_row(run, workload.batch_size))
    even = times.pop("even")
    ratios = [spread(list(np.divide(each, even)), 2) for each in times.values()]
    return f"| {name} | {1e6 * statistics.median(even):.2f} | {' | '.join(ratios)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(BUILT_IN))
    parser.add_argument("--repeats", type=int, default=3)
    asked = parser.parse_args()
    print("| Workload | Even, µs a row | Unequal and partial | FedProx | SCAFFOLD | Own model |")
    print("|---" * 6 + "|")
    for name in asked.workloads or BUILT_IN:
        print(compare(name, asked.repeats), flush=True)


if __name__ == "__main__":
    main()
