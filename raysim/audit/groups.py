"""The funnel for any grouping of the clients, and its gaps by cause."""

import itertools
from typing import Any

import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from raysim.results.tables import FUNNEL, IDEAL_FUNNEL
from raysim.util.arrays import Bools, Ints
from raysim.util.errors import InputError, suggest

# The groupings that every run is audited by: the column, and names for its two ends.
FIFTHS = {
    "rows": ("rows", "smallest", "largest"),
    "speed": ("seconds_per_step", "fastest", "slowest"),
    "availability": ("expected_availability", "least available", "most available"),
    "network": ("seconds_on_network", "best connected", "worst connected"),
    "dropout": ("dropout", "most reliable", "least reliable"),
}
# Each cause's part of a gap is the change across these stages of the funnel.
CAUSES = {
    "gates": [("fair_share", "after_gates"), ("after_selection", "after_interruption")],
    "selection": [("after_gates", "after_selection")],
    "failures": [("after_interruption", "after_failure")],
    "dropout": [("after_failure", "after_dropout")],
    "over-selection": [("after_dropout", "after_surplus")],
    "deadline": [("after_surplus", "after_deadline")],
    "weighting": [("after_deadline", "after_weighting")],
    "work": [("after_weighting", "after_work")],
    "upload": [("after_work", "after_upload")],
    "memory": [("after_upload", "influence")],
}
# In place of the first two, for a log that does not say who was eligible.
_WITHOUT_GATES = {
    "not invited": [("fair_share", "after_selection")],
    "interruption": [("after_selection", "after_interruption")],
}


def audit_by(clients: pd.DataFrame, by: "str | pd.Series", bins: int | None) -> pd.DataFrame:
    if isinstance(by, str) and by not in clients:
        raise InputError(f"The clients have no column {by!r}. {suggest(by, clients.columns)}")
    values = clients[by] if isinstance(by, str) else _aligned(by, clients)
    name = str(values.name or "group")
    if bins is None:
        return _Summands(clients).by(values.rename(name))
    if bins < 1 or not pd.api.types.is_numeric_dtype(values):
        raise InputError(f"bins must be at least 1, and {name!r} must be a numeric column.")
    return _in_bins(_Summands(clients), values, bins_of(values, bins))


def trait(clients: pd.DataFrame, by: str) -> pd.Series:
    return clients[FIFTHS[by][0]]


def fifths_by_trait(clients: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, Ints]]:
    """The funnel of each fifth by its name, and each client's row there. Equal clients form one."""
    tables, summands = {}, _Summands(clients)
    for by, (column, lowest, highest) in FIFTHS.items():
        values = clients[column]
        if by in ("network", "dropout") and values.astype("float32").nunique() == 1:
            continue
        group = bins_of(values, 5)
        table = _in_bins(summands, values, group).drop(columns="bin")
        middle = [f"{place} {lowest}" for place in ("2nd", "3rd", "4th")]
        names = [lowest, *middle[: len(table) - 2], highest] if len(table) > 1 else ["all"]
        tables[by] = table.set_axis(pd.Index(names, name="group")), group.to_numpy(int) - 1
    return tables


def fifths(clients: pd.DataFrame) -> pd.DataFrame:
    tables = {by: table for by, (table, _) in fifths_by_trait(clients).items()}
    return pd.concat(tables, names=["by"]).reset_index()


def split(clients: pd.DataFrame, members: Bools, name: str) -> pd.DataFrame:
    """The funnel of these clients, and of the others."""
    table = _Summands(clients).by(pd.Series(~members, name="others")).drop(columns="others")
    return table.set_axis(pd.Index([name, "other"], name="group"))


def by_cause(funnel: pd.DataFrame) -> pd.DataFrame:
    """What each cause gave each group, or took from it. A row sums to the group's whole gap."""
    causes = {cause: stages for cause, stages in CAUSES.items() if stages[0][1] in funnel}
    if len(funnel) and funnel["after_gates"].isna().all():
        causes = _WITHOUT_GATES | {c: causes[c] for c in causes if c not in ("gates", "selection")}
    shares = {
        name: funnel[name].to_numpy(float) for name in (*FUNNEL, "influence") if name in funnel
    }
    parts = {
        cause: sum(shares[after] - shares[before] for before, after in stages)
        for cause, stages in causes.items()
    }
    return pd.DataFrame(parts, index=funnel.index)


def part_of_due(audit: pd.DataFrame) -> pd.Series:
    """What each segment got over its fair share: by influence, or else by effective weight."""
    return audit["influence"].fillna(audit["after_upload"]) / audit["fair_share"]


def _aligned(values: pd.Series, clients: pd.DataFrame) -> pd.Series:
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if len(series) != len(clients) or not series.index.sort_values().equals(clients.index):
        raise InputError(
            f"Give one value for each of the {len(clients):,} clients, indexed by client number."
        )
    return series.sort_index()


def bins_of(values: pd.Series, bins: int) -> pd.Series:
    """Numbers from 1, for groups of about equal size. Equal values stay in one group."""
    # Through single precision, so that rounding does not tell equal values apart.
    middle = (values.astype("float32").rank() - 0.5) / values.count()
    group: pd.Series[Any] = middle * bins // 1
    # Many equal values can leave a sliver between two groups. It joins the next.
    sizes = group.value_counts().sort_index()
    for number, following in itertools.pairwise(sizes.index[1:]):
        if sizes[number] < values.count() / bins / 2 <= sizes[following]:
            group = group.replace(number, following)
    return group.rank(method="dense").astype("Int64").rename("bin")


def _in_bins(summands: "_Summands", values: pd.Series, group: pd.Series) -> pd.DataFrame:
    table = summands.by(group)
    ends = values.groupby(group, dropna=False).agg(["min", "max"]).to_numpy(float)
    table.insert(1, "low", ends[:, 0])
    table.insert(2, "high", ends[:, 1])
    return table


class _Summands:
    """What the clients add to their groups. Each column is combined as it is for a segment."""

    def __init__(self, clients: pd.DataFrame) -> None:
        self._clients = clients
        shares = [
            *FUNNEL,
            *clients.columns.intersection([*IDEAL_FUNNEL, "after_clipping", "influence"]),
        ]
        never_heard = (clients["accepted"] == 0).astype(int)
        counts = pd.DataFrame({"clients": 1, "rows": clients["rows"], "never_heard": never_heard})
        self._totals = pd.concat([counts, clients[shares]], axis=1)
        means = [(clients[names], weight) for names, weight in _averaged(clients) if names]
        none = clients.iloc[:, :0]
        self._weighted = pd.concat([none, *(e.mul(weight, axis=0) for e, weight in means)], axis=1)
        self._weights = pd.concat([none, *(e.notna().mul(w, axis=0) for e, w in means)], axis=1)

    def by(self, group: pd.Series) -> pd.DataFrame:
        clients = self._clients

        def grouped(table: pd.DataFrame) -> "DataFrameGroupBy[Any, Any]":
            return table.groupby(group, dropna=False, observed=True)

        means = grouped(self._weighted).sum(min_count=1) / grouped(self._weights).sum()
        table = pd.concat([grouped(self._totals).sum(min_count=1), means], axis=1)
        if "personal_loss" in clients:
            # A model that diverged has no loss, and a mean of the others would hide that.
            diverged = clients["personal_loss"].isna() & clients["test_loss"].notna()
            has_one = grouped(diverged.to_frame()).any().to_numpy()[:, 0]
            table.loc[has_one, ["personal_loss", "personal_loss_on_others"]] = float("nan")
        if "epsilon" in clients:
            table[["epsilon"]] = grouped(clients[["epsilon"]]).max()
        # Grouping by a column that is also summed, such as rows, keeps the group's value.
        return table.drop(columns=[group.name], errors="ignore").reset_index()


def _averaged(clients: pd.DataFrame) -> list[tuple[list[str], pd.Series]]:
    """The columns that are means, and what a client counts for in them."""
    if "test_rows" not in clients:  # A real system's log has no scores.
        return []
    rows, segment = clients["test_rows"], clients["segment"]
    scored = rows.where(clients["test_loss"].notna(), 0)
    # Under evaluate.sample, a scored client stands for the unscored of its segment.
    stands_for = rows.groupby(segment).transform("sum") / scored.groupby(segment).transform("sum")
    scores = [
        name
        for name in clients.columns
        if name != "test_rows" and name.startswith(("test_", "personal_", "shared_"))
    ]
    of_updates = [name for name in ("clipped", "compression_error") if name in clients]
    return [(scores, scored * stands_for), (of_updates, clients["accepted"])]
