"""Run the workloads on raysim, Flower and pfl, in turn and on the same two cores. Linux only.

    python benchmarks/compare.py [WORKLOAD ...] [--repeats 3] [--only raysim,flower,pfl,pooled]

`in-process` is `raysim run --actors 0`. `pfl` has torch's fused optimisers for momentum and Adam,
and `pfl-unfused` has the default ones. The workloads with a user's own model run against pfl only.

This process loads neither torch nor NumPy: pages shared with it would flatter raysim's PSS.
"""

import argparse
import dataclasses
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import environments
from figures import WARM_UP, Trial, against_floors, disagreements, tables
from trials import CONTESTANTS, CORES, Task, export, run_trial
from workloads import WORKLOADS

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 8  # in the repeats after the first, which only take the time


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--only", default=",".join(CONTESTANTS), help="default: %(default)s")
    add("--repeats", type=int, default=3)
    add("--rounds", type=int, help="for the peers and the accuracy; default: by workload")
    add("--raysim-rounds", type=int, help="more, since they are short; default: by workload")
    add("--tolerance", type=float, default=0.05, help="the widest gap in accuracy that passes")
    add("--peers", type=Path, default=ROOT / ".peers", help="the folder of their environments")
    add("--prepare", action="store_true", help="build those environments, and stop")
    add("--json", type=Path, default=ROOT / "runs/benchmark.json", help="for the raw figures")
    options = parser.parse_args()
    options.workloads = list(dict.fromkeys(options.workloads or WORKLOADS))
    options.only = list(dict.fromkeys(options.only.split(",")))
    for chosen, known in ((options.workloads, WORKLOADS), (options.only, CONTESTANTS)):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.rounds is not None and options.rounds < WARM_UP + 2:
        parser.error(f"--rounds must be at least {WARM_UP + 2}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    options.only = [
        name
        for name in options.only
        if any(name in WORKLOADS[each].contestants for each in options.workloads)
    ]
    if not options.only:
        parser.error("none of those contestants runs these workloads")
    return options


def keep_to_cores() -> list[int]:
    """Every process started from here on inherits them."""
    cores = sorted(os.sched_getaffinity(0))[:CORES]
    if len(cores) < CORES:
        sys.exit(f"The benchmark needs {CORES} cores.")
    os.sched_setaffinity(0, cores)
    return cores


def save(options: argparse.Namespace, cores: list[int], trials: list[Trial]) -> None:
    rows = [dataclasses.asdict(trial) for trial in trials]
    raw = {"options": vars(options), "cores": cores, "warm_up": WARM_UP, "trials": rows}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(raw, indent=1, default=str))


def trials_of(name: str, pythons: dict[str, Path], options: argparse.Namespace) -> Iterator[Trial]:
    workload = WORKLOADS[name]
    entered = [each for each in options.only if each in workload.contestants]
    if not entered:
        return
    scored = options.rounds or workload.scored
    raysim_rounds = max(options.raysim_rounds or workload.raysim_rounds, scored)
    with tempfile.TemporaryDirectory() as folder:
        task = Task(name, Path(folder), scored, raysim_rounds)
        export(task)
        for repeat, place in itertools.product(range(options.repeats), range(len(entered))):
            contestant = entered[(repeat + place) % len(entered)]  # Nobody always goes first.
            rounds = options.rounds or (ROUNDS if repeat else scored)
            yield run_trial(contestant, pythons[contestant], task, repeat, rounds)


def main() -> None:
    options = parse()
    pythons = {name: environments.python(name, options.peers) for name in options.only}
    if options.prepare:
        return
    cores, trials = keep_to_cores(), []
    for workload in options.workloads:
        for trial in trials_of(workload, pythons, options):
            trials.append(trial)
            print(f"{workload}, {trial.contestant}: {trial.round_ms:.1f} ms", file=sys.stderr)
            save(options, cores, trials)
    print(tables(trials))
    print(against_floors(trials, {name: each.floor for name, each in WORKLOADS.items()}))
    print(f"The raw figures are in {options.json}.")
    if faults := disagreements(trials, options.tolerance):
        sys.exit("\n".join(faults))
    print(f"No workload's median accuracies differ by more than {options.tolerance}.")


if __name__ == "__main__":
    main()
