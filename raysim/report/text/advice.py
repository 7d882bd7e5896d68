"""The table of `raysim advise` as text."""

from raysim.audit.advice import Advice
from raysim.report.text.grid import Grid, each, grid_of


def is_planned(advice: Advice) -> bool:
    """Whether the search used plans alone."""
    return bool(advice.table[["test_accuracy", "test_loss"]].isna().all(axis=None))


def trained_grid(advice: Advice) -> Grid:
    """The job as it is, and then the others by their gain."""
    table = advice.table[advice.table["seeds"] > 0]
    own = table.iloc[0]
    table = table.loc[[own.name, *table[1:].sort_values("gain", ascending=False).index]]
    score, form = ("accuracy", ".3f") if table["test_accuracy"].notna().any() else ("loss", ".4g")
    scores = {
        f"the group's {score}": each(table[f"group_{score}"], form),
        "its gain": each(table["gain"], form),
        f"others' {score}": each(table[f"others_{score}"], form),
    }
    if is_planned(advice):
        scores = {
            "the group's share": each(table["group_share"], ".1%"),
            "weight noise": each(table["weight_noise"], ".3g"),
        }
    columns = {
        "setting": table["setting"] + table["is_best"].map({True: " (advised)", False: ""}),
        "seeds": table["seeds"].astype(str),
        "distance": each(table["distance"], ".3f"),
        **scores,
    }
    for name, title in {"seconds": "time", "bytes": "bytes", "steps": "steps"}.items():
        columns[title] = each(table[name] / own[name], ".2f") + "×"
    return grid_of(columns)
