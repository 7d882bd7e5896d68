"""What the causes cost, in words. Parts are ranked only where the seeds tell them apart."""

from collections.abc import Sequence

import pandas as pd

from raysim.audit.intervals import interval
from raysim.audit.words.figures import listed

_CAUSES = {
    "gates": "the gates",
    "dropout": "dropout",
    "over-selection": "over-selection",
    "deadline": "the deadline",
}


def score_in(costs: pd.DataFrame) -> str:
    return "accuracy" if costs["accuracy"].notna().any() else "loss"


def amount(values: Sequence[float], score: str) -> str:
    """A mean, with its interval if it has one. Accuracy and share are in points."""
    scale, form = (1, ".3g") if score == "loss" else (100, ".1f")
    found = interval(values)
    mean = format(scale * found.mean, f"z{form}").replace("-", "−", found.mean < 0)
    return mean if pd.isna(found.half) else f"{mean} ± {scale * found.half:{form}}"


def unit(score: str) -> str:
    return "in loss" if score == "loss" else f"points of {score}"


def cost_sentences(by_seed: Sequence[pd.DataFrame], segment: str | None = None) -> list[str]:
    """From each seed's costs table. By default they are of the segment that lost the most."""
    costs = pd.concat(by_seed, keys=range(len(by_seed)), names=["seed"]).reset_index("seed")
    score = score_in(costs)
    costs = costs.dropna(subset=score)
    if not costs[score].any():
        return []
    if segment not in set(costs["segment"]):
        segment = str(costs.groupby("segment", sort=False)[score].sum().idxmax())
    own = costs[costs["segment"] == segment]
    parts = own.pivot(index="seed", columns="cause", values=score)
    parts = parts[[cause for cause in _CAUSES if costs[score][costs["cause"] == cause].any()]]
    whole = f"{amount(parts.sum(axis=1).tolist(), score)} {unit(score)}"
    over = f"Over {len(parts)} seeds, the" if len(parts) > 1 else "The"
    said = f"{over} gap between segment {segment} and its ideal twin is {whole}"
    if len(parts.columns) == 1:
        return [f"{said}, all of it from {_CAUSES[parts.columns[0]]}."]
    each = [
        f"{amount(parts[cause].tolist(), score)} from {_CAUSES[cause]}" for cause in parts.columns
    ]
    return [f"{said}: {listed(each)}.", _ranking(parts)]


def _ranking(parts: pd.DataFrame) -> str:
    """`parts` is [seeds, causes]."""
    if len(parts) == 1:
        return "One seed cannot rank these parts; a sweep over seeds gives them intervals."
    first, *others = parts.mean().sort_values(ascending=False, kind="stable").index
    # Rounding is no difference, even where every seed has it.
    least = 1e-6 * parts.abs().to_numpy().max()
    close = [cause for cause in others if interval(parts[first] - parts[cause]).low <= least]
    if not close:
        return f"The largest part is from {_CAUSES[first]}."
    tied = [_CAUSES[cause] for cause in parts.columns if cause in (first, *close)]
    return f"These seeds cannot tell which of {listed(tied)} cost the most."
