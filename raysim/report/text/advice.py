"""The table of `raysim advise` as text."""

from raysim.audit.advice import Advice
from raysim.report.text.grid import Grid, each, grid_of


def trained_grid(advice: Advice) -> Grid:
    """The job as it is, and then the others by their gain."""
    table = advice.table[advice.table["seeds"] > 0]
    own = table.iloc[0]
    table = table.loc[[own.name, *table[1:].sort_values("gain", ascending=False).index]]
    score, form = ("accuracy", ".3f") if table["test_accuracy"].notna().any() else ("loss", ".4g")
    columns = {
        "setting": table["setting"] + table["is_best"].map({True: " (advised)", False: ""}),
        "seeds": table["seeds"].astype(str),
        "distance": each(table["distance"], ".3f"),
        f"the group's {score}": each(table[f"group_{score}"], form),
        "its gain": each(table["gain"], form),
        f"others' {score}": each(table[f"others_{score}"], form),
    }
    for name, title in {"seconds": "time", "bytes": "bytes", "steps": "steps"}.items():
        columns[title] = each(table[name] / own[name], ".2f") + "×"
    return grid_of(columns)
