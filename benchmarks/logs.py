"""How well `raysim audit` fits a fleet to a log, how often it sees a gap in none, and its speed.

    python benchmarks/logs.py fit [--traces state_traces.json]
    python benchmarks/logs.py alarms
    python benchmarks/logs.py scale

docs/logs.md gives the method and the figures.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

import raysim
from raysim.results.tables import OUTCOMES

OTHER_DEADLINES = (0.6, 1.6)  # times the log's own
QUICKLY = {"plan": True, "report": False, "actors": 0, "progress": False}


def deployment(number: int, rounds: int, traces: Path | None, is_fair: bool = False) -> dict:
    """A random job. Every fourth replays the traces. In a fair one all clients are alike."""
    luck = np.random.default_rng(number)
    is_traced, has_epochs = bool(traces) and number % 4 == 0, luck.random() < 0.4
    cohort, segments = int(luck.choice([5, 10, 20])), {}
    for name in "abcd"[: luck.integers(2, 5)]:
        if not (is_fair and segments):
            keys = _segment(luck, traces if is_traced else None, len(segments), is_fair)
        segments[name] = keys | {"clients": int(luck.integers(30, 200))}
    return {
        "seed": number,
        "rounds": rounds,
        "data": {"source": "quadratic"},
        "local": {"lr": 0.01} | ({"epochs": 2, "batch_size": 20} if has_epochs else {"steps": 10}),
        "round": {
            "clients": cohort,
            "over_select": float(luck.choice([1, 1, 1.3])),
            "deadline": round(luck.uniform(70, 160)),
            "stragglers": "partial" if luck.random() < 0.25 else "drop",
            "interval": f"{luck.choice([15, 30, 60])}m",
        },
        "segments": segments,
    }


def _segment(luck: np.random.Generator, traces: Path | None, place: int, is_fair: bool) -> dict:
    median, sigma = (
        luck.uniform(3, 6) if place == 0 else luck.uniform(5, 13),
        luck.uniform(0.3, 0.6),
    )
    speed = {"distribution": "lognormal", "median": median, "sigma": sigma}
    if luck.random() < 0.3:  # As FedScale's devices are, with a longer tail than a lognormal's.
        speed = {"distribution": "percentiles", "low": 0.42 * median, "median": median}
        speed["high"] = 3.6 * median
    keys = {
        "rows": {"distribution": "lognormal", "median": 90, "sigma": luck.uniform(0, 0.6)},
        "seconds_per_step": speed,
        "noise": float(luck.choice([0, 0.1, 0.3])),
        "latency": luck.uniform(0, 5),
        "dropout": luck.uniform(0, 0.25),
    }
    if is_fair:
        keys |= {"rows": 90, "seconds_per_step": 1.5 * median, "noise": 0.3}
    if traces:
        gates = ["charging", "idle", "unmetered"][: luck.integers(1, 4)]
        return keys | {"trace": {"path": str(traces), "format": "flash"}, "require": gates}
    if luck.random() < 0.2:
        return keys | {"availability": luck.uniform(0.1, 0.9)}
    gates = {
        name: {
            "share": luck.uniform(0.2, 0.8),
            "spell": f"{luck.uniform(0.5, 4)}h",
            "peak_hour": luck.uniform(0, 24),
            "spread": 0 if is_fair else luck.uniform(0, 1.5),
        }
        for name in ["charging", "idle"][: luck.integers(1, 3)]
    }
    return keys | {"gates": gates}


def shares(job: dict | Path, deadlines: list[float], folder: Path) -> tuple[np.ndarray, raysim.Run]:
    """[deadlines, segments] Effective shares, and the plan under the first deadline."""
    runs = raysim.sweep(job, folder, vary={"round.deadline": deadlines}, **QUICKLY).runs
    return np.array([run.audit["after_upload"] for run in runs]), runs[0]


def audited(run: raysim.Run, folder: Path) -> dict[str, raysim.LogAudit]:
    log, roster, online = (
        raysim.export_log(run, folder / "log").joinpath("log.csv"),
        *(folder / "log" / name for name in ("roster.csv", "online.csv")),
    )
    ways = {"with online": online, "without": None}
    return {way: raysim.audit_log(log, roster, folder / way, each) for way, each in ways.items()}


def fit(arguments: argparse.Namespace, scratch: Path) -> None:
    errors = []
    for number in range(arguments.first, arguments.first + arguments.deployments):
        job, folder = deployment(number, arguments.rounds, arguments.traces), scratch / str(number)
        own = job["round"]["deadline"]
        others = [round(own * each) for each in OTHER_DEADLINES]
        truth, run = shares(job, [own, *others], folder / "truth")
        for way, audit in audited(run, folder).items():
            plan = raysim.plan(audit.fitted, folder / f"plan {way}", progress=False)
            predicted, _ = shares(audit.fitted, others, folder / f"others {way}")
            found = np.abs(np.vstack([plan.audit["after_upload"], predicted]) - truth).max(axis=1)
            moved = np.abs(truth[1:] - truth[0]).max()
            errors.append((way, *found, moved))
            kind = "traces" if "trace" in job["segments"]["a"] else "gates"
            print(number, kind, way, *(f"{e:.3f}" for e in (*found, moved)), file=sys.stderr)
    columns = ["the log's deadline", *(f"{each}× that" for each in OTHER_DEADLINES), "change"]
    table = pd.DataFrame(errors, columns=["way", *columns])
    print("| Fitted | Under | Median error | Largest | Within the aim |\n|---|---|---|---|---|")
    for way, own in table.groupby("way", sort=False):
        for column, aim in zip(columns, (0.03, 0.05, 0.05), strict=False):
            each = own[column]
            within = f"{(each <= aim).sum()} of {len(each)} within {aim}"
            print(f"| {way} | {column} | {each.median():.3f} | {each.max():.3f} | {within} |")
    change = table["change"]
    print(f"The other deadlines move a share by {change.median():.3f}, up to {change.max():.3f}.")


def alarms(arguments: argparse.Namespace, scratch: Path) -> None:
    verdicts = []
    for number in range(arguments.first, arguments.first + arguments.deployments):
        job = deployment(number, [30, 100, arguments.rounds][number % 3], None, is_fair=True)
        (run,) = raysim.sweep(job, scratch / str(number) / "truth", **QUICKLY).runs
        audits = audited(run, scratch / str(number))
        verdicts += [(way, audit.summary["verdict"]) for way, audit in audits.items()]
    print(
        pd.DataFrame(verdicts, columns=["way", "verdict"]).value_counts().sort_index().to_string()
    )


def write_large(folder: Path, rows: int, clients: int, cohort: int) -> None:
    """A week of rounds. A client is online for four hours a day, and is invited only then."""
    luck, rounds, origin = np.random.default_rng(0), rows // cohort, 1_767_225_600
    names = pa.array([f"device-{number:08x}" for number in range(clients)])
    wakes, is_rural = np.arange(clients) / clients * 86400, luck.random(clients) < 0.3
    roster = {"client": names, "rows": luck.integers(10, 500, clients)}
    roster |= {"segment": np.where(is_rural, "rural", "urban"), "os": luck.integers(9, 15, clients)}
    pyarrow.csv.write_csv(pa.table(roster), folder / "roster.csv")

    def dates(seconds: np.ndarray) -> pa.Array:
        return pa.array(((origin + seconds) * 1000).astype(np.int64), pa.timestamp("ms", "UTC"))

    days = (wakes + 86400 * np.arange(-1, 7)[:, None]).ravel()
    online = {"client": pa.concat_arrays([names] * 8), "start": dates(days)}
    pq.write_table(pa.table(online | {"end": dates(days + 14400)}), folder / "online.parquet")

    number = np.repeat(np.arange(rounds), cohort)
    start, stride = number * (7 * 86400 / rounds), clients // 7 // cohort
    earlier = np.tile(np.arange(cohort), rounds) * stride + luck.integers(1, stride + 1, len(start))
    client = ((start / 86400 * clients).astype(np.int64) - earlier) % clients
    deadline = 0.9 * 7 * 86400 / rounds
    speed = luck.lognormal(np.log(deadline / 2) + 0.6 * is_rural, 0.5)
    seconds = speed[client] * luck.lognormal(0, 0.2, len(client))
    outcome = np.where(luck.random(len(client)) < 0.06, 3, np.where(seconds > deadline, 5, 0))
    log = pa.table(
        {
            "round": number + 1,
            "client": names.take(client),
            "outcome": pa.array(OUTCOMES).take(outcome),
            "selected_at": dates(start),
            "ended_at": dates(start + seconds.clip(max=deadline)),
            "steps_done": np.where(outcome == 0, 20, 0),
            "weight": (outcome == 0) / np.bincount(number, outcome == 0).clip(min=1)[number],
            "progress": (outcome == 0) * 0.1,
        }
    ).take(luck.permutation(len(number)))
    pq.write_table(log, folder / "log.parquet")
    pyarrow.csv.write_csv(log, folder / "log.csv")
    # pandas takes minutes to write so much JSON.
    cells = [
        pc.binary_join_element_wise(f'"{name}": {quote}', column.cast("string"), quote, "")
        for name, column in zip(log.column_names, log.columns, strict=True)
        for quote in ['"' if name in ("client", "outcome", "selected_at", "ended_at") else ""]
    ]
    with (folder / "log.jsonl").open("w") as file:
        for first in range(0, len(log), 500_000):
            lines = pc.binary_join_element_wise(*(each[first:][:500_000] for each in cells), ", ")
            file.writelines(f"{{{line}}}\n" for line in lines.to_pylist())


def scale(arguments: argparse.Namespace, scratch: Path) -> None:
    print("| Clients | Rounds | The log | Seconds | Peak GiB |\n|---|---|---|---|---|")
    for clients, cohort in ((arguments.rows // 10, 1000), (arguments.rows // 1000, 10)):
        cohort = min(cohort, clients // 14)
        # In a process of its own, or the command's peak would count the memory that it began with.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_large, scratch, arguments.rows, clients, cohort).result()
        for file in ("log.csv", "log.parquet", "log.jsonl"):
            line = [sys.executable, "-m", "raysim", "audit", file]
            line += ["--roster", "roster.csv", "--online", "online.parquet"]
            began = time.perf_counter()
            process = subprocess.Popen(line, cwd=scratch, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"The audit of {file} failed.")
            figures = f"{time.perf_counter() - began:.0f} | {usage.ru_maxrss / 2**20:.2f}"
            print(
                f"| {clients:,} | {arguments.rows // cohort:,} | {file} | {figures} |", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["fit", "alarms", "scale"])
    parser.add_argument("--traces", type=Path, help="A file of FLASH traces.")
    parser.add_argument("--first", type=int, default=200, help="The first deployment's number.")
    parser.add_argument("--deployments", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        {"fit": fit, "alarms": alarms, "scale": scale}[parsed.what](parsed, Path(temporary))
