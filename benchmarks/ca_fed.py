"""CA-Fed beside three other remedies for absence, on the synthetic task of Rodio et al. 2023.

    python benchmarks/ca_fed.py [--seeds 5] [--rounds 150]

The settings are those of the authors' code, arodio/CA-Fed on GitHub. A job file cannot give its
data, its two-state availability or its optimisers. docs/published.md has the figures.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import raysim
from raysim.rules.views import Vectors

CLIENTS, FEATURES, TRAINING_ROWS, TEST_ROWS = 24, 10, 50, 150
FLIPPED = 0.2  # the share of the labels that are wrong, on the second half of the clients
DATA_SEED = 42  # The authors keep one data set, and vary the training's seed.
MOMENTUM, DECAY = 0.9, 0.01
# How many clients, their chance of being available, and its correlation from one round to the next.
KINDS = [(12, 0.9, 0.0), (6, 0.1, 0.9), (6, 0.1, 0.0)]

Shard = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # x, y, x_test, y_test


def rates(local: float, server: float) -> dict[str, Any]:
    return {"local": {"lr": local}, "server": {"lr": server}}


# The authors give each method its own rates. The last variant shows what that alone does.
VARIANTS = {
    "ca-fed": {"algorithm": {"name": "ca-fed"}} | rates(0.01, 0.3),
    "inverse": {"algorithm": {"weighting": "inverse"}} | rates(0.03, 0.03),
    # raysim's F3AST starts with weights near 1, so the server's rate is divided by the cohort.
    "f3ast": {"algorithm": {"name": "f3ast"}, "round": {"clients": 12}} | rates(0.03, 0.03 / 12),
    "adafed": {"algorithm": {"weighting": "adafed"}} | rates(0.001, 1.0),
    "inverse-at-ca-fed-rates": {"algorithm": {"weighting": "inverse"}} | rates(0.01, 0.3),
}


class AuthorsOptimizers(raysim.Rule):
    """A client keeps its momentum from round to round, and the server decays the weights too."""

    client_state = ("velocity",)
    reads_model = True
    linear = False  # The audit need not follow it.

    def gradient(self, gradient: Tensor, local: raysim.Local) -> Tensor:
        return local.state["velocity"].mul_(MOMENTUM).add_(gradient + DECAY * local.model).clone()

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        return update - DECAY * sums["global model"]


def task() -> tuple[dict[str, Shard], np.ndarray]:
    """The shards of a logistic model, and [clients, 2] each one's availability and correlation."""
    rng = np.random.default_rng(DATA_SEED)
    truth = rng.normal(size=FEATURES)
    x, x_test = (rng.normal(size=(CLIENTS, rows, FEATURES)) for rows in (TRAINING_ROWS, TEST_ROWS))
    flipped = FLIPPED * (np.arange(CLIENTS) >= CLIENTS / 2)[:, None]
    y, y_test = (
        rng.binomial(1, flipped + (1 - 2 * flipped) / (1 + np.exp(-each @ truth)))
        for each in (x, x_test)
    )
    chains = np.empty((CLIENTS, 2))
    chains[rng.permutation(CLIENTS)] = [chain for count, *chain in KINDS for _ in range(count)]
    shards = zip(x, y, x_test, y_test, strict=True)
    return {f"client{number}": shard for number, shard in enumerate(shards)}, chains


def trace(names: list[str], chains: np.ndarray, rounds: int, seed: int) -> pd.DataFrame:
    """Each client's two-state chain, as the seconds in which it is there. A round takes one."""
    rng, (share, correlation) = np.random.default_rng(seed), chains.T
    states = [rng.random(CLIENTS) < share]
    for _ in range(rounds - 1):
        states.append(rng.random(CLIENTS) < correlation * states[-1] + (1 - correlation) * share)
    # A trace must name every client, so all are there once the run is over.
    start, client = np.nonzero([*states, np.ones(CLIENTS, bool)])
    return pd.DataFrame({"client": np.array(names)[client], "start": start, "end": start + 1})


def is_logged(number: pd.Series) -> pd.Series:
    """The rounds after which the authors' code scores the model, and over which it averages."""
    return (number % 10 == 0) | ((number <= 40) & (number % 3 == 2))


def accuracy_of(model: nn.Module, shards: dict[str, Shard]) -> float:
    x, y = (np.concatenate([shard[part] for shard in shards.values()]) for part in (2, 3))
    return float(((model(torch.tensor(x).float())[:, 0] > 0).numpy() == y).mean())


def figures(seed: int, rounds: int, folder: Path) -> pd.DataFrame:
    """Each variant's test accuracy in percent. All see the same clients come and go."""
    shards, chains = task()
    trace([*shards], chains, rounds, seed).to_csv(folder / "trace.csv", index=False)
    fleet = {"seconds_per_step": 0.1, "trace": {"path": str(folder / "trace.csv")}}
    job = {
        "seed": seed,
        "rounds": rounds,
        "local": {"epochs": 2, "batch_size": 32},
        "server": {"optimizer": "momentum", "momentum": MOMENTUM},
        "round": {"interval": 1},
        "evaluate": {"every": 1},
        "segments": {"all": fleet},
        "variants": VARIANTS,
    }
    torch.manual_seed(seed)
    model = nn.Linear(FEATURES, 1)
    sweep = raysim.sweep(
        job,
        folder / "runs",
        model=model,
        data=shards,
        loss=nn.BCEWithLogitsLoss(),
        rules=[AuthorsOptimizers()],
        actors=0,
        report=False,
        progress=False,
    )
    curves = sweep.rounds.pivot(index="round", columns="variant", values="test_accuracy")
    logged = curves[is_logged(curves.index.to_series())]
    at_start = accuracy_of(model, shards)  # The authors' average includes the untrained model.
    columns = {
        "Mean of the logged rounds": (logged.sum() + at_start) / (len(logged) + 1),
        "Best logged round": logged.max(),
        "Mean of all rounds": curves.mean(),
    }
    return 100 * pd.DataFrame(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=150)
    asked = parser.parse_args()
    if min(asked.seeds, asked.rounds) < 2:
        parser.error("--seeds and --rounds must be at least 2")
    by_seed = []
    for seed in range(asked.seeds):
        with tempfile.TemporaryDirectory() as folder:
            by_seed.append(figures(seed, asked.rounds, Path(folder)))
    lead = "CA-Fed's lead in the first, paired by seed"
    for table in by_seed:
        table[lead] = table.iloc[:, 0]["ca-fed"] - table.iloc[:, 0]
    grouped = pd.concat(by_seed).groupby(level=0, observed=True)
    means, deviations = grouped.mean(), grouped.std()
    print(f"| Method | {' | '.join(means)} |\n{'|---' * (1 + means.shape[1])}|")
    for name in VARIANTS:
        cells = [f"{means.at[name, each]:.2f} ± {deviations.at[name, each]:.2f}" for each in means]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
