"""The audit by site, in words. It says no more than the table of sites holds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from raysim.joint.results.tables import CAUSES

_CAUSES = {
    "gate_closed": "had a gate closed",
    "unavailable": "was not available",
    "interrupted": "was interrupted by a gate",
    "dropped": "dropped out",
    "late": "was late",
}
_STAND_INS = {
    "zeros": "Zeros stood in for an absent site's output.",
    "stale": "An absent site's last output for each person stood in for it.",
}

Row = Mapping[str, Any]


def sentences(sites: Sequence[Row], rounds: int, info: Row) -> Iterator[str]:
    if not rounds:
        yield "No round was run."
        return
    label = next(site for site in sites if site["has_labels"])
    absent = sorted((s for s in sites if s["heard"] < rounds), key=lambda site: site["heard"])
    if not absent:
        yield "Every site took part in every round."
    for site in absent:
        yield _attendance(site, rounds)
        yield from _cost(site)
    if any(not site["has_labels"] for site in absent) and info["absent"] in _STAND_INS:
        yield _STAND_INS[info["absent"]]
    if lost := rounds - label["steps"]:
        yield f"The batch was lost, and nobody trained, in {lost:,} of the {rounds:,} rounds."
    for site in sites:
        if site["held_up"]:
            yield (
                f"Site {site['site']} was away when {site['held_up']:,} of the rounds could have "
                "started, and they waited for it."
            )
    if any(not math.isnan(site["cost_loss"]) for site in absent):
        yield (
            "Each change in loss is for this seed, with ± two standard errors over the "
            f"{info['test']:,} test people; another seed can give a different result."
        )
    elif absent and not info["trained"]:
        yield "A plan trains nothing, so what the absences cost is not known."
    elif absent and info["status"] != "finished":
        yield "What the absences cost is measured when the run finishes."
    elif absent:
        yield 'What the absences cost was not measured. compare = ["absences"] measures it.'


def _attendance(site: Row, rounds: int) -> str:
    causes = sorted((cause for cause in CAUSES if site[cause]), key=lambda cause: -site[cause])
    *first, last = (f"{_CAUSES[cause]} in {site[cause]:,}" for cause in causes)
    listed = f"{', '.join(first)} and {last}" if first else last
    return f"Site {site['site']} took part in {site['heard']:,} of {rounds:,} rounds: it {listed}."


def _cost(site: Row) -> Iterator[str]:
    cost, margin = site["cost_loss"], 2 * site["cost_error"]
    if math.isnan(cost):
        return
    if cost == margin == 0:
        yield "Having that site in every round would not have changed the test loss."
        return
    verdict = "" if abs(cost) > margin else ", which cannot be told from no change"
    yield (
        f"Having that site in every round would have {'lowered' if cost > 0 else 'raised'} the "
        f"test loss by {_short(abs(cost))} ± {_short(margin)}{verdict}."
    )


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}"
