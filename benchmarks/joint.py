"""The bundled joint job over several seeds: its comparison, and each policy for an absent site."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import raysim
from raysim.audit.intervals import interval

POLICIES = ("zeros", "stale", "skip", "wait")


def measure(seed: int, rounds: int, scratch: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores of every method and policy, and the audit of the job as it is bundled."""
    runs = {}
    for policy in POLICIES:
        changes = {"seed": seed, "rounds": rounds, "round.absent": policy}
        if policy != "zeros":
            changes["compare"] = []
        out = scratch / f"{seed}-{policy}"
        runs[policy] = raysim.train_jointly("biopsies", out, changes, actors=0, progress=False)
    scores = runs["zeros"].comparison.query("method != 'joint'").to_dict("records")
    for policy, run in runs.items():
        (joint,) = run.comparison.query("method == 'joint'").to_dict("records")
        spent = {"batches": run.rounds["trained"].sum(), "minutes": run.rounds["end"].max() / 60}
        scores.append(joint | spent | {"method": f"joint, {policy}"})
    return pd.DataFrame(scores), runs["zeros"].sites


def cell(values: pd.Series, digits: int) -> str:
    if values.isna().all():
        return ""
    found = interval(values)
    return f"{found.mean:.{digits}f} ± {found.half:.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=300)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        seeds = [measure(seed, given.rounds, Path(scratch)) for seed in range(given.seeds)]
    scores, sites = (pd.concat(tables) for tables in zip(*seeds, strict=True))
    pooled = scores.query("method == 'pooled'")["test_loss"].to_numpy()
    print("| Method | People | Accuracy | Test loss | Above pooled | Batches | Minutes |")
    print("|---|---|---|---|---|---|---|")
    for method, own in scores.groupby("method", sort=False):
        above = "" if method == "pooled" else cell(own["test_loss"] - pooled, 3)
        cells = [cell(own["test_accuracy"], 3), cell(own["test_loss"], 3), above]
        cells += [cell(own["batches"], 0), cell(own["minutes"], 1)]
        print(f"| {method} | {own['people'].iloc[0]} | {' | '.join(cells)} |")
    print("\n| Site | Heard | Cost in test loss |\n|---|---|---|")
    for site, own in sites.groupby("site", sort=False):
        print(f"| {site} | {cell(own['heard'], 0)} | {cell(own['cost_loss'], 3)} |")


if __name__ == "__main__":
    main()
