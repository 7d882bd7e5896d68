"""`raysim advise` on fleets with different main causes, beside a hand-made grid of remedies.

    python benchmarks/advice.py [FLEET ...] [--traces FILE] [--seconds 1.2] [--seeds 6]

The advice and the grid are both scored on seeds that advise never saw, its confirmation included.
The grid's best is chosen on those same seeds, which favours the grid. `traces` needs a FLASH file.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

import raysim

JOBS = Path(__file__).resolve().parents[1] / "jobs"
FLEETS = ("phones", "deadline", "unequal-work", "uplink", "traces", "fair")
FIRST_SEED = 5000
GRID = {
    "no deadline": {"round.deadline": "none"},
    "partial": {"round.stragglers": "partial"},
    "least-represented": {"round.selection": "least-represented"},
    "segments": {"algorithm.weighting": "segments"},
    "fedau": {"algorithm.weighting": "fedau"},
    "fednova": {"algorithm.name": "fednova"},
    "mifa": {"algorithm.name": "mifa"},
    "scaffold": {"algorithm.name": "scaffold"},
    "dedicated": {"segments.rural.dedicated": {"when": "lagging", "deadline": "5m"}},
}


def fleet(name: str, traces: Path | None) -> dict[str, Any]:
    """Each has the phones job's data and model, and a rural segment with most 7s, 8s and 9s."""
    job = tomllib.loads((JOBS / ("uplink.toml" if name == "uplink" else "phones.toml")).read_text())
    job = {key: job[key] for key in job if key not in ("variants", "audit")}
    if name in ("phones", "uplink"):
        return job
    job |= {"rounds": 100, "round": {"clients": 10, "deadline": 60}}
    urban, rural = job["segments"].values()
    for segment in (urban, rural):
        del segment["gates"], segment["dropout"]
    if name == "unequal-work":
        job["round"]["stragglers"] = "partial"
        rural["seconds_per_step"] |= {"median": 30, "sigma": 0.25}
    if name in ("traces", "fair"):
        rural["seconds_per_step"] = urban["seconds_per_step"]
        job["round"]["deadline"] = 120
    if name == "traces":
        job["round"]["interval"] = "1h"
        urban["trace"] = rural["trace"] = {"path": str(traces), "format": "flash"}
        urban["require"] = ["idle"]
    return job


def advised(job: dict[str, Any], folder: Path, flags: list[str]) -> tuple[raysim.Advice, float]:
    """From the command line, with the seconds that it took."""
    (folder / "job.toml").write_text(tomli_w.dumps(job))
    began = time.monotonic()
    command = ["advise", str(folder / "job.toml"), "--out", str(folder / "advice"), *flags]
    subprocess.run([sys.executable, "-m", "raysim", *command], check=True, stdout=sys.stderr)
    return raysim.Advice(folder / "advice"), time.monotonic() - began


def compared(
    job: dict[str, Any], advice: raysim.Advice, folder: Path, options: argparse.Namespace
) -> list[str]:
    changes = {key: "none" if each is None else each for key, each in advice.changes.items()}
    variants = {"job": {"audit.twins": ["ideal"]}, "advice": changes} | copy.deepcopy(GRID)
    study = job | {"seed": FIRST_SEED, "variants": variants}
    sweep = raysim.sweep(study, folder / "grid", seeds=options.seeds, report=False, progress=False)
    gains = sweep.differences("test_accuracy", table="audit").query("segment == 'rural'")
    gains = gains.set_index("variant")
    seconds = sweep.means("seconds").set_index("variant")["mean"]
    seconds /= seconds["job"]
    own = [run for run in sweep.runs if run.twins]
    gaps = [(run.twins["ideal"].audit["test_accuracy"] - run.audit["test_accuracy"]) for run in own]
    gap = sum(each.iloc[1] for each in gaps) / len(gaps)
    able = [name for name in GRID if not options.seconds or seconds[name] <= options.seconds]
    best = gains["mean"][able].idxmax()

    def cell(name: str) -> str:
        mean, high = gains["mean"][name], gains["high"][name]
        return f"{100 * mean:.1f} ± {100 * (high - mean):.1f} at {seconds[name]:.2f}×"

    return [f"{100 * gap:.1f}", cell("advice"), f"{best}: {cell(best)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("fleets", nargs="*", metavar="FLEET", help=", ".join(FLEETS))
    add("--traces", type=lambda text: Path(text).resolve(), help="phone traces, as FLASH has them")
    add("--seconds", type=float, help="a limit, as a multiple of each job's simulated time")
    add("--seeds", type=int, default=6, help="for the comparison")
    add("--rounds", type=int, help="in place of each job's")
    add("--advise", default="", help="more flags for raysim advise")
    options = parser.parse_args()
    known = [name for name in FLEETS if name != "traces" or options.traces]
    if unknown := set(options.fleets) - set(known):
        parser.error(f"cannot run {', '.join(unknown)}; choose from {', '.join(known)}")
    limit = ["--limit", f"seconds={options.seconds}x"] if options.seconds else []
    print(
        "| Fleet | Seconds | Advice | Rural gap | Its gain | The grid's best |\n" + "|---" * 6 + "|"
    )
    for name in options.fleets or known:
        job = fleet(name, options.traces) | ({"rounds": options.rounds} if options.rounds else {})
        with tempfile.TemporaryDirectory() as scratch:
            advice, took = advised(job, Path(scratch), [*limit, *options.advise.split()])
            said = advice.table.query("is_best")["setting"].item() if advice.changes else None
            cells = [""] * 3 if name == "fair" else compared(job, advice, Path(scratch), options)
        print(
            f"| {' | '.join([name, f'{took:.0f}', said or advice.verdict, *cells])} |", flush=True
        )


if __name__ == "__main__":
    main()
