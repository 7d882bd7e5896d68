"""Five trials of its rates for each method: three of the clients', and then two of the server's."""

from collections.abc import Callable

import pandas as pd

from .remedies import Changes

LOCAL_RATES, FACTORS = (0.03, 0.1, 0.3), (0.5, 2)
# From a stage's name and its variants, to each one's `accuracy` and `loss`, indexed by name.
Score = Callable[[str, dict[str, Changes]], pd.DataFrame]


def tuned(remedies: dict[str, Changes], score: Score) -> dict[str, Changes]:
    """Each remedy with the rates at which its final model is most accurate, over all classes."""

    def scored(stage: str, trials: dict[str, list[Changes]]) -> pd.DataFrame:
        rows = [
            {"variant": f"{name} {at}", "remedy": name, "changes": changes}
            for name, own in trials.items()
            for at, changes in enumerate(own)
        ]
        scores = score(stage, {row["variant"]: row["changes"] for row in rows})
        return pd.DataFrame(rows).join(scores, on="variant")  # One that diverged has no scores.

    local = {
        name: [changes | {"local.lr": lr} for lr in LOCAL_RATES]
        for name, changes in remedies.items()
    }
    first = scored("local-rates", local)
    second = scored("server-rates", {name: _nearby(each) for name, each in _best(first).items()})
    best = _best(pd.concat([first, second]))
    return {name: best[name] for name in remedies}


def _best(trials: pd.DataFrame) -> dict[str, Changes]:
    ranked = trials.sort_values(["accuracy", "loss"], ascending=[False, True], kind="stable")
    return dict(sorted(ranked.drop_duplicates("remedy")[["remedy", "changes"]].to_numpy().tolist()))


def _nearby(changes: Changes) -> list[Changes]:
    """`regions` has no rate on the server, so it gets two more on the clients."""
    key = "local.lr" if changes.get("algorithm.name") == "regions" else "server.lr"
    return [changes | {key: factor * changes.get(key, 1)} for factor in FACTORS]
