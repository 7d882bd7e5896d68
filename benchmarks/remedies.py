"""Every remedy on four fleets, at equal simulated time and with equal tuning.

    python benchmarks/remedies.py --traces FILE [--rule FILE.py:Name] [--out FOLDER]

docs/remedies.md gives the method. If you stop it, the same command goes on.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from remedy_jobs.fleets import FLEETS, RARE_CLASSES, fleet
from remedy_jobs.remedies import Changes, remedies_for
from remedy_jobs.tuning import tuned

import raysim
from raysim.audit.intervals import interval

TUNING_SEED = 1000


def scores(
    job: dict[str, Any], variants: dict[str, Changes], out: Path, seeds: int
) -> pd.DataFrame:
    """A row for each run that finished."""
    try:
        raysim.sweep(job | {"variants": variants}, out, seeds=seeds, report=False, progress=False)
    except raysim.RunError as error:  # Some rates diverge, and the other runs still count.
        print(f"{out}: {str(error).splitlines()[0]}", file=sys.stderr)
    sweep = raysim.load(out)
    rare = sweep.labels[sweep.labels["label"].isin(RARE_CLASSES)]
    of_classes = rare.groupby(["variant", "seed"]).agg(
        rare_accuracy=("test_accuracy", "mean"), rare_share=("effective_share", "sum")
    )
    rounds = sweep.rounds.eval("megabytes = (bytes_down + bytes_up) / 1e6")
    of_rounds = rounds.groupby(["variant", "seed"]).agg(
        accuracy=("test_accuracy", "last"),
        loss=("test_loss", "last"),
        rounds=("round", "max"),
        steps=("steps_done", "sum"),
        megabytes=("megabytes", "sum"),
    )
    return of_rounds.join(of_classes).reset_index()


def measured(
    job: dict[str, Any], remedies: dict[str, Changes], out: Path, seeds: int
) -> pd.DataFrame:
    def score(stage: str, variants: dict[str, Changes]) -> pd.DataFrame:
        table = scores(job | {"seed": TUNING_SEED}, variants, out / stage, 1)
        return table.set_index("variant")[["accuracy", "loss"]]

    chosen = tuned(remedies, score)
    table = scores(job, chosen, out / "final", seeds).set_index(["variant", "seed"])
    every = pd.MultiIndex.from_product([chosen, range(seeds)], names=["remedy", "seed"])
    table = table.reindex(every).reset_index()
    for key in ("local.lr", "server.lr"):
        table[key] = [chosen[name].get(key, 1) for name in table["remedy"]]
    return table


def cell(runs: pd.DataFrame, fedavg: pd.DataFrame) -> str:
    """FedAvg's own accuracies, or else the changes from them, paired by seed."""
    if runs.empty:
        return ""
    if failed := runs["accuracy"].isna().sum():
        return f"failed on {failed}"
    is_own = runs["remedy"].iloc[0] == "fedavg"
    rare, overall = (
        100 * (runs[name].to_numpy() - (0 if is_own else fedavg[name].to_numpy()))
        for name in ("rare_accuracy", "accuracy")
    )
    found, sign = interval(pd.Series(rare)), "" if is_own else "+"
    text = f"{found.mean:{sign}z.0f} ± {found.half:.0f} ({overall.mean():{sign}z.0f})"
    return text.replace("-", "\N{MINUS SIGN}")


def markdown(results: pd.DataFrame) -> str:
    fleets = dict(iter(results.groupby("fleet", sort=False)))
    rows = [["Remedy", *fleets], ["---"] * (1 + len(fleets))]
    for name in results["remedy"].unique():
        cells = (
            cell(each[each["remedy"] == name], each[each["remedy"] == "fedavg"])
            for each in fleets.values()
        )
        rows.append([f"`{name}`", *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("fleets", nargs="*", metavar="FLEET", help=", ".join(FLEETS))
    add("--traces", type=lambda text: Path(text).resolve(), help="phone traces, as FLASH has them")
    add("--rule", action="append", default=[], help="your own, as FILE.py:Name; may be repeated")
    add("--only", help="of the built-in remedies, only FedAvg and these, separated by commas")
    add("--seeds", type=int, default=5)
    add("--length", type=float, default=1, help="a multiple of each fleet's simulated time")
    add("--out", type=Path, default=Path("runs/remedies-benchmark"))
    options = parser.parse_args()
    if unknown := set(options.fleets) - set(FLEETS):
        parser.error(f"there is no fleet {min(unknown)}; choose from {', '.join(FLEETS)}")
    if "traces" in (names := options.fleets or FLEETS) and not options.traces:
        parser.error("the fleet traces needs --traces; or name the other fleets")
    if options.seeds < 2:
        parser.error("--seeds must be at least 2, for the intervals")
    jobs = {name: fleet(name, options.traces) for name in names}
    known = {name for job in jobs.values() for name in remedies_for(job)}
    wanted = known if options.only is None else {"fedavg", *options.only.split(",")}
    if unknown := wanted - known:
        parser.error(f"these fleets have no remedy {min(unknown)}; choose from {sorted(known)}")
    own = {}
    for rule in options.rule:
        file, _, name = rule.rpartition(":")
        own[f"{Path(file).name}:{name}"] = {"algorithm.name": f"{Path(file).resolve()}:{name}"}

    tables = []
    for name, job in jobs.items():
        print(f"Fleet {name}", file=sys.stderr)
        job["duration"] *= options.length
        remedies = {key: each for key, each in remedies_for(job).items() if key in wanted} | own
        tables.append(measured(job, remedies, options.out / name, options.seeds).assign(fleet=name))
    results = pd.concat(tables)
    results.to_csv(options.out / "results.csv", index=False)
    print(markdown(results))


if __name__ == "__main__":
    try:
        main()
    except raysim.InputError as error:
        sys.exit(str(error))
