"""A joint run, for the terminal."""

import math
from typing import Any

import pandas as pd

from raysim.fleet.ticks import describe
from raysim.joint.results.run import JointRun
from raysim.joint.results.tables import CAUSES
from raysim.report.terminal.console import console, count, number, print_table
from raysim.report.terminal.summary import print_paragraph, shown_path

_MATCHING = {"hashes": "salted hashes", "psi": "private set intersection"}


def print_joint(run: JointRun) -> None:
    info, job, rounds = run.info, run.job, run.rounds
    said = [
        f"{info['task'].capitalize()} of the column {job['target']}, which site "
        f"{job['label_site']} holds.",
        f"Matching by {_MATCHING[job['matching']]} found {info['train']:,} people to train on and "
        f"{info['test']:,} to test on.",
    ]
    if info["unlabelled"]:
        said.append(f"It left out {info['unlabelled']:,} with no value of the target.")
    if len(rounds):
        took = describe(rounds["end"].max())
        said.append(f"{count(len(rounds), 'round')} took {took} of simulated time.")
    print_paragraph(" ".join(said))
    if len(rounds):
        _print_sites(run.sites)
    if len(comparison := run.comparison):
        _print_scores(comparison, info["task"] == "classification")
    print_paragraph(run.finding)
    if info.get("ended_early"):
        print_paragraph(f"The run ended early. {info['ended_early']}")
    for note in info["notes"]:
        print_paragraph(f"Note: {note}")
    console().print(f"Results are in {shown_path(run.path)}")


def _print_sites(sites: pd.DataFrame) -> None:
    counts = ["people", "inputs", "heard", *CAUSES]
    print_table(
        ["site", *(column.replace("_", " ") for column in counts)],
        ([site["site"], *(f"{site[column]:,}" for column in counts)] for site in _rows(sites)),
    )


def _print_scores(comparison: pd.DataFrame, has_classes: bool) -> None:
    print_table(
        ["method", "trained on", "test loss", "accuracy" if has_classes else "rmse"],
        (
            [
                row["method"],
                f"{row['people']:,}",
                _figure(row["test_loss"]),
                number(row["test_accuracy"], ".3f")
                if has_classes
                else _figure(math.sqrt(row["test_loss"])),
            ]
            for row in _rows(comparison)
        ),
    )


def _figure(value: float) -> str:
    return number(value, ",.0f" if value >= 1000 else "#.4g")


def _rows(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.to_dict("records")
