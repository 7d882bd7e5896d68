"""Measure the audit as a classifier, on random jobs whose truth is known without it.

python benchmarks/audit.py [--jobs 600] [--first 0] [--processes 2] [--out FILE.parquet]
python benchmarks/audit.py --show K [--save FOLDER]

Job K is drawn from the seed K alone, and K modulo 3 gives its family:

0. Exchangeable. All clients are alike, so any gap is a false alarm.
1. Planted. One cause cuts a group's share by a factor that is known from arithmetic.
2. End point. On quadratic data, the model's position says what part of its due a group got.

The exit status is 1 if a limit is missed.
"""

import argparse
import dataclasses
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from audit_jobs.judging import Result, case_of, judge
from audit_jobs.running import write_job
from audit_jobs.scoring import rates, report
from rich.console import Console
from rich.progress import track


def judge_all(numbers: range, processes: int) -> list[Result]:
    console = Console(stderr=True)
    bar = {"total": len(numbers), "console": console, "disable": not console.is_terminal}
    if processes == 1:
        return [*track(map(judge, numbers), "Jobs", **bar)]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        return [*track(pool.map(judge, numbers), "Jobs", **bar)]


def show(result: Result, folder: Path | None) -> None:
    """Print the job as TOML, under comments that give its truth and the audit's answer."""
    draft = case_of(result).draft
    facts = dataclasses.asdict(result) | {"is_starved": result.is_starved}
    if draft.group.any():
        facts |= {"group": np.flatnonzero(draft.group).tolist(), "fair_share": draft.fair_share}
    for name, value in facts.items():
        print(f"# {name}: {value}")
    print(tomli_w.dumps(draft.job()))
    if folder:
        print(f"# To run it: raysim run {write_job(draft.job(), draft.files, folder)}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=600, help="how many jobs to run")
    parser.add_argument("--first", type=int, default=0, help="the number of the first job")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a Parquet file for one row per job")
    parser.add_argument("--show", type=int, metavar="K", help="run job K alone, and print it")
    parser.add_argument("--save", type=Path, help="with --show, a folder for the job's files")
    options = parser.parse_args()
    if min(options.jobs, options.processes) < 1 or min(options.first, options.show or 0) < 0:
        parser.error("--jobs and --processes must be from 1, and a job's number from 0.")
    if options.show is not None:
        show(judge(options.show), options.save)
        return 0
    results = judge_all(range(options.first, options.first + options.jobs), options.processes)
    print(report(results))
    if options.out:
        table = pd.DataFrame(map(dataclasses.asdict, results))
        table.assign(is_starved=[each.is_starved for each in results]).to_parquet(options.out)
    return int(any(rate.is_missed for rate in rates(results).values()))


if __name__ == "__main__":
    sys.exit(main())
