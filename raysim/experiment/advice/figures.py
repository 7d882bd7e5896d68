"""The figures by which one run of a setting is judged."""

import math

import numpy as np
import pandas as pd

from raysim.audit.attackers import among_honest, attackers_of, is_honest, of_honest
from raysim.audit.labels import by_label
from raysim.audit.run import Run
from raysim.experiment.advice.group import Group

SCORES = [f"{who}_{score}" for score in ("accuracy", "loss") for who in ("group", "others", "test")]


def figures_of(run: Run, group: Group, original: Run) -> dict[str, float]:
    """`original` is the unchanged job on the same seed. docs/advice.md defines each figure."""
    rounds, weights = run.rounds, run.updates["effective_weight"]
    clients, attackers = among_honest(run, run.clients), attackers_of(run)
    if group.by == "label":
        table = _honest_labels(run, clients) if len(attackers) else run.labels
        share, count = table["effective_share"], table["fair_share"]
        is_member = table["label"].isin(group.labels).to_numpy()
    else:
        table = clients
        is_member = group.members(original)[is_honest(run, run.clients)]
        share, count = _shares(table), table["test_rows"]
    audit = among_honest(run, run.audit)
    distance = (_shares(audit) - audit["fair_share"]).abs().sum() / 2
    if group.by != "segment":
        distance = max(distance, abs((share - table["fair_share"])[is_member].sum()))
    is_heard = bool(weights.any())
    figures = {
        "distance": float(distance) if is_heard else 1.0,
        "group_share": float(share[is_member].sum()),
        "group_fair_share": float(table["fair_share"][is_member].sum()),
        "weight_noise": float(np.linalg.norm(weights) / weights.abs().sum()) if is_heard else 1.0,
        "seconds": float(rounds["end"].to_numpy().max(initial=0)),
        "bytes": float(rounds["bytes_down"].sum() + rounds["bytes_up"].sum()),
        "steps": float(rounds["steps_done"].sum()),
        "epsilon": float(rounds["epsilon"].max()) if "epsilon" in rounds else math.nan,
    }
    spent = run.clients.reindex(columns=["epsilon"])["epsilon"]
    figures["group_epsilon"] = float(spent[group.members(original)].max())
    # The last round may run past the duration, by however long it happens to take.
    figures["seconds"] = min(figures["seconds"], run.job.get("duration", math.inf))
    for score in ("accuracy", "loss"):
        scores = _scores(table, score)
        figures |= {
            f"group_{score}": _mean(scores[is_member], count[is_member]),
            f"others_{score}": _mean(scores[~is_member], count[~is_member]),
            f"test_{score}": _mean(_scores(clients, score), clients["test_rows"]),
        }
    if len(attackers):
        figures["attacker_share"] = float(_shares(attackers).sum())
    return figures


def _honest_labels(run: Run, honest: pd.DataFrame) -> pd.DataFrame:
    """The labels table, with the shares of these clients alone."""
    sums = by_label(honest[["fair_share", "after_upload"]], of_honest(run, run.client_labels))
    sums = sums.reindex(run.labels["label"], fill_value=0).reset_index(drop=True)
    return run.labels.assign(fair_share=sums["fair_share"], effective_share=sums["after_upload"])


def gains(figures: pd.DataFrame, own: pd.DataFrame, who: str) -> pd.Series:
    """By seed: how much better `who` does than under the job's `own` figures."""
    score = score_of(own)
    if score == "share":
        return _by_share(figures, who) - _by_share(own, who).loc[figures.index]
    difference = figures[f"{who}_{score}"] - own[f"{who}_{score}"].loc[figures.index]
    return difference if score == "accuracy" else -difference


def score_of(figures: pd.DataFrame) -> str:
    """Plans have only shares."""
    scores = (each for each in ("accuracy", "loss") if figures[f"test_{each}"].notna().any())
    return next(scores, "share")


def error_of(figures: pd.DataFrame) -> pd.Series:
    """How far the shares are from fair, and how noisy the weights are that took them there."""
    return figures["distance"] + figures["weight_noise"]


def _by_share(figures: pd.DataFrame, who: str) -> pd.Series:
    """The group does better up to its fair share, and the whole fleet as its error falls."""
    if who == "group":
        return figures["group_share"].clip(upper=figures["group_fair_share"])
    return -error_of(figures) if who == "test" else figures["distance"] * math.nan


def _shares(table: pd.DataFrame) -> pd.Series:
    """Influence, where it is known and did not overshoot."""
    is_known = "influence" in table and bool((table["influence"] > -0.02).all())
    return table["influence" if is_known else "after_upload"]


def _scores(table: pd.DataFrame, score: str) -> pd.Series:
    """Of the models that the clients end up with: their own, if they have any."""
    columns = [f"personal_{score}", f"test_{score}"]
    own, shared = (each for _, each in table.reindex(columns=columns).astype(float).items())
    return own if own.notna().any() else shared


def _mean(values: pd.Series, counts: pd.Series) -> float:
    known = values.notna() & (counts > 0)
    return float(np.average(values[known], weights=counts[known])) if known.any() else math.nan
