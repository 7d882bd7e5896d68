"""Seeded faults at random moments of the real command, and a tally of what came of them.

    python -m tests.cluster.faults [--runs 192] [--sweeps 88] [--nodes 20] [--seed 0]

Each flag is a number of faults. A run or a sweep takes many, is resumed where a fault ended the
command, and is then compared with an undisturbed one, to the last bit.
"""

import argparse
import functools
import itertools
import math
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.cluster import nodes
from tests.cluster.fault_jobs import JOBS, SWEEPS, job
from tests.cluster.fault_targets import CLIENT, DRIVER, NODE, SIGNALS, WORKER, Target
from tests.support import assert_same_results

RUN_FAULTS = (*SIGNALS, CLIENT, DRIVER)
SWEEP_FAULTS = (*SIGNALS, WORKER)
ON_NODES = ("carried", "own-deadline-and-rule", *SWEEPS)
MOST_IN_A_RUN = 12


def campaign(target_for, names, kinds, faults, rounds, seed):
    """By job and kind: how many faults there were, and how many of them in a run that matched."""
    rng, injected, matched = random.Random(seed), Counter(), Counter()
    undisturbed, upcoming = {}, itertools.cycle(rng.sample(kinds, len(kinds)))
    most = min(MOST_IN_A_RUN, math.ceil(faults / len(names)))
    for number, name in enumerate(itertools.cycle(names)):
        if injected.total() >= faults:
            break
        if name not in undisturbed:
            undisturbed[name] = target_for(name, job(name, rounds)).runs()
        target = target_for(f"{name}-{number}", job(name, rounds))
        moments = rng.sample(range(1, rounds * 9 // 10), min(most, faults - injected.total()))
        own = Counter((name, kind) for kind in disturb(target, sorted(moments), upcoming, rng))
        injected += own
        try:
            for run, expected in zip(target.runs(), undisturbed[name], strict=True):
                assert_same_results(run, expected)
            matched += own
            print(f"{target.out.name} matches after {own.total()} faults.", flush=True)
        except AssertionError as error:
            print(f"{target.out.name} differs: {error}", flush=True)
    return injected, matched


def disturb(target, moments, kinds, rng):
    """A fault after each of those rounds. Yields the kinds of those that hit something."""
    for at, (round_, kind) in enumerate(zip(moments, kinds, strict=False)):
        # Half of the signals come while the command is still recovering from the fault before.
        is_early = at and kind in SIGNALS and rng.random() < 0.5
        if not is_early:
            target.await_round(max(round_, target.saved_rounds() + 1))
        time.sleep(rng.uniform(0, 8 if is_early else 0.3))
        if target.inject(kind, rng):
            yield kind


def tally(title, injected, matched):
    print(title)
    for kind in sorted({kind for _, kind in injected}):
        hit, same = (sum(n for (_, k), n in of.items() if k == kind) for of in (injected, matched))
        print(f"  {kind}: {same} of {hit} matched", flush=True)
    return matched == injected


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag, default in (("--runs", 192), ("--sweeps", 88), ("--nodes", 20), ("--seed", 0)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a new folder for the local runs and their logs")
    asked, passed = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as temporary:
        desk = (asked.keep or Path(temporary)).resolve()
        desk.mkdir(exist_ok=True)
        here = functools.partial(Target, desk)
        passed &= tally("Runs", *campaign(here, JOBS, RUN_FAULTS, asked.runs, 1200, asked.seed))
        found = campaign(here, SWEEPS, SWEEP_FAULTS, asked.sweeps, 8000, asked.seed)
        passed &= tally("Sweeps", *found)
    if asked.nodes:
        with nodes.ray_cluster() as lab:
            there = functools.partial(Target, lab.desk, lab=lab)
            found = campaign(there, ON_NODES, [NODE], asked.nodes, 4000, asked.seed)
            passed &= tally("On three nodes", *found)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
