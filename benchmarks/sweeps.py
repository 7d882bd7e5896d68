"""The whole time of two sweeps from the command line, beside that of another checkout.

    python benchmarks/sweeps.py [remedies] [plans] [--beside DIR] [--rounds N] [--repeats 1]

`--beside` names a checkout, such as an earlier release's. It runs with this interpreter's packages.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parents[1]
SWEEPS = {
    "remedies": ["remedies", "--seeds", "2"],  # 44 runs and 2 twins
    "plans": ["phones", "--plan", "--seeds", "16"],
}


def seconds(checkout: Path, words: list[str]) -> float:
    command = [sys.executable, "-P", "-m", "raysim", "sweep", *words]
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        ended = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            capture_output=True,
            text=True,
        )
        if ended.returncode:
            sys.exit(f"{checkout}: the sweep failed.\n{ended.stderr}")
        return time.monotonic() - began


def compare(name: str, beside: Path | None, rounds: int | None, repeats: int) -> str:
    words = SWEEPS[name] + (["--set", f"rounds={rounds}"] if rounds else [])
    trials = [(HERE, words), (HERE, [*words, "--no-report"])]
    if beside:
        trials.append((beside, words))
    # They take turns, so that a slow spell of the machine falls on all.
    times = [[seconds(*trial) for trial in trials] for _ in range(repeats)]
    with_reports, without, *others = map(statistics.median, zip(*times, strict=True))
    cells = [f"{with_reports:.1f}", f"{without:.1f}"]
    for other in others:
        cells += [f"{other:.1f}", f"{with_reports / other:.2f}", f"{without / other:.2f}"]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help=", ".join(SWEEPS))
    parser.add_argument("--beside", type=Path, metavar="DIR", help="another checkout to time")
    parser.add_argument("--rounds", type=int, help="in place of the jobs' 300")
    parser.add_argument("--repeats", type=int, default=1)
    asked = parser.parse_args()
    if unknown := set(asked.sweeps) - SWEEPS.keys():
        parser.error(f"no such sweep: {', '.join(sorted(unknown))}")
    if asked.beside and not (asked.beside / "raysim" / "__init__.py").exists():
        parser.error(f"--beside: {asked.beside} is not a checkout of raysim")
    headers = ["Sweep", "Seconds", "With --no-report"]
    if asked.beside:
        headers += ["The other checkout", "Ratio", "Ratio with --no-report"]
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    beside = asked.beside and asked.beside.resolve()
    for name in asked.sweeps or SWEEPS:
        print(compare(name, beside, asked.rounds, asked.repeats), flush=True)


if __name__ == "__main__":
    main()
