"""The search's answer in a few plain lines. It claims a gain only if fresh seeds showed one."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import pandas as pd

from raysim.audit.intervals import interval
from raysim.audit.run import Run, reports_gap, sentences_of
from raysim.audit.words.costs import amount, unit
from raysim.audit.words.figures import listed
from raysim.experiment.advice.candidate import Candidate
from raysim.experiment.advice.figures import gains, score_of
from raysim.experiment.advice.group import Group
from raysim.experiment.advice.limits import PRICES
from raysim.experiment.advice.record import Record
from raysim.report.terminal.console import count

_NOTHING_HELPS, _NOTHING_TO_FIX = "Nothing helps within these limits.", "There is nothing to fix."
_SMALL = {"accuracy": 0.02, "share": 0.01, "loss": 0.05}  # The last is a part of the group's loss.


@dataclass(frozen=True)
class Answer:
    verdict: Literal["change", "nothing to fix", "nothing helps", "not known"]
    best: Candidate
    lines: list[str]
    figures: dict[str, Any] = field(default_factory=dict)  # from the fresh seeds


@dataclass(frozen=True)
class Confirmation:
    """Figures by fresh seed."""

    winner: Candidate
    figures: pd.DataFrame | None  # unless it failed
    own: pd.DataFrame
    ideal: pd.DataFrame | None
    is_personal: bool = False  # whether the scores are of the clients' own models


def no_gap(record: Record, runs: Sequence[Run]) -> Answer:
    verdicts = [run.summary["verdict"] for run in runs]
    clear = verdicts.count("no gap")
    if 2 * clear > len(runs) and not any(map(reports_gap, runs)):
        said = f"The audit finds no gap on {clear} of {len(runs)} seeds, and a gap on none."
        return Answer("nothing to fix", record.original, [_NOTHING_TO_FIX, said])
    unclear = next(run for run in runs if run.summary["verdict"] != "no gap")
    lines = [
        "The audit cannot tell whether anyone is left out, so no change is advised.",
        f"Its verdicts on {len(runs)} seeds are {listed([*map(json.dumps, verdicts)])}.",
        f"On seed {unclear.job['seed']} it says: {' '.join(sentences_of(unclear))}",
    ]
    return Answer("not known", record.original, lines)


def unscored(record: Record, group: Group) -> Answer:
    said = (
        f"{group.shortfall}, but it has no scored test rows, so no gain could "
        "be measured. See data.test_fraction and evaluate.sample."
    )
    return Answer("not known", record.original, [said])


def none_found(record: Record, group: Group, allow: Collection[str]) -> Answer:
    """No setting came as far as the confirmation."""
    tried = [each for each in record.screened if each.changes]
    if fairer := [each for each in tried if record.is_fairer(each)]:
        why = f"Every fairer setting that was tried, {len(fairer)} in all, was ruled out."
    else:
        why = f"Of {count(len(tried), 'setting')} tried, none cut the distance from fair by 5%."
    lines = [_NOTHING_HELPS, f"{group.shortfall}. {why}", *_ways_on(record, group, allow)]
    return Answer("nothing helps", record.original, lines)


def from_confirmation(
    record: Record, group: Group, fresh: Confirmation, allow: Collection[str]
) -> Answer:
    winner, figures, own = fresh.winner, fresh.figures, fresh.own
    said = f"{group.shortfall}. The best setting of the search was {winner.name}."
    if figures is None:
        why = f"It failed on a fresh seed: {record.errors[winner]}"
        return Answer("nothing helps", record.original, [_NOTHING_HELPS, f"{said} {why}"])
    score, gain = score_of(own), interval(gains(figures, own, "group"))
    gap = None if fresh.ideal is None else gains(fresh.ideal, own, "group")
    facts, broken = _facts(group, fresh, figures, gap), record.broken_by(figures, own)
    is_harmful = interval(gains(figures, own, "test")).high < 0
    if gain.low > 0 and not (broken or is_harmful):
        return Answer("change", winner, _advice(record, group, fresh, figures, facts), facts)

    # An interval that holds 0 is no sign of a small effect, unless its other end is small too.
    small = _SMALL[score] * (own["group_loss"].abs().mean() if score == "loss" else 1)
    said += f" With it, on {len(own)} fresh seeds, the group {_change(figures, own, 'group')}."
    if gap is not None and interval(gap).high <= small:
        harmless = (
            f"{group.shortfall}, but that costs it little or nothing: on {len(own)} fresh seeds "
            f"its gap to the ideal twin is {amount(gap.tolist(), score)} {unit(score)}."
        )
        return Answer("nothing to fix", record.original, [_NOTHING_TO_FIX, harmless], facts)
    if broken:
        said += f" But it exceeds {_limits(broken)}. {_price(figures, own)}"
    elif is_harmful and score == "share":
        said += f" But the fleet as a whole is served worse. {_fairness(figures, own)}"
    elif is_harmful:
        said += f" But the whole fleet {_change(figures, own, 'test')}."
    elif gain.high > small:
        lines = [
            "These seeds cannot tell whether anything helps, so no change is advised.",
            f"{said} That could be a real gain, or none. Give more --seeds to find out.",
        ]
        return Answer("not known", record.original, lines, facts)
    lines = [_NOTHING_HELPS, said, *_ways_on(record, group, allow)]
    return Answer("nothing helps", record.original, lines, facts)


def _advice(
    record: Record, group: Group, fresh: Confirmation, figures: pd.DataFrame, facts: dict[str, Any]
) -> list[str]:
    own, winner, is_planned = fresh.own, fresh.winner, facts["score"] == "share"
    gained = f"{group.name} {_change(figures, own, 'group')}."
    if is_planned:
        gained += (
            f" Its fair share is {own['group_fair_share'].mean():.1%}. {_fairness(figures, own)}"
        )
    if facts["recovered"] is not None:
        gained += f" That is {facts['recovered']:.0%} of its gap to the ideal twin."
    lines = [f"Change {count(len(winner.changes), 'key')}: {winner.name}", gained]
    if gains(figures, own, "others").notna().any():
        lines.append(f"Everyone else {_change(figures, own, 'others')}.")
    if "attacker_share" in figures:
        before, after = (each["attacker_share"].mean() for each in (own, figures))
        lines.append(f"The attackers' share of the model goes from {before:.1%} to {after:.1%}.")
    method = (
        f"These are means and 95% intervals on {len(own)} seeds that the search never saw. The "
        f"search screened {count(len(record.screened) - 1, 'setting')} and trained "
    )
    nothing = "none, so what this does to accuracy is not known."
    method += nothing if is_planned else f"{len(record.trained) - 1}."
    if fresh.is_personal:
        method += " The scores are those of the clients' own models."
    return [*lines, _price(figures, own), method]


def _change(figures: pd.DataFrame, own: pd.DataFrame, who: str) -> str:
    score, gain = score_of(own), gains(figures, own, who)
    before, after = (each[f"{who}_{score}"].mean() for each in (own, figures))
    size = amount((gain if gain.mean() >= 0 else -gain).tolist(), score)
    if score == "loss":
        way = "lower" if gain.mean() >= 0 else "higher"
        return f"has a loss that is {size} {way}, from {before:.4g} to {after:.4g}"
    way = "gains" if gain.mean() >= 0 else "loses"
    form = ".1%" if score == "share" else ".3f"
    return f"{way} {size} {unit(score)}, from {before:{form}} to {after:{form}}"


def _fairness(figures: pd.DataFrame, own: pd.DataFrame) -> str:
    noise = figures["weight_noise"].mean() / own["weight_noise"].mean()
    return (
        f"The distance from fair goes from {own['distance'].mean():.3f} to "
        f"{figures['distance'].mean():.3f}, and the weights are {noise:.2f} times as noisy."
    )


def _price(figures: pd.DataFrame, own: pd.DataFrame) -> str:
    times = [
        f"{figures[name].mean() / own[name].mean():,.2f} times the {title}"
        for name, title in PRICES.items()
        if own[name].any()
    ]
    said = [f"It takes {listed(times)}."] if times else []
    if own["epsilon"].notna().any():
        now, was = (each[["epsilon", "group_epsilon"]].max().tolist() for each in (figures, own))
        said.append(
            f"The highest ε of any client is {now[0]:.3g}, against {was[0]:.3g} before. In the "
            f"group it is {now[1]:.3g}, against {was[1]:.3g}."
        )
    return " ".join(said)


def _ways_on(record: Record, group: Group, allow: Collection[str]) -> list[str]:
    """What stood in the way that the user could lift."""
    said = []
    fairer = (each for each in record.screened if record.is_fairer(each))
    if ruled_out := [each for each in fairer if record.broken(each)]:
        nearest = min(ruled_out, key=lambda each: record.multiples(each).max())
        figures, own = record.screened[nearest], record.screened[record.original]
        said.append(
            f"A fairer setting, {nearest.name}, exceeds {_limits(record.broken(nearest))}. "
            + _price(figures, own)
        )
    if record.errors:
        first = next(iter(record.errors.values()))
        said.append(f"{count(len(record.errors), 'setting')} could not run. The first: {first}")
    if group.cause == "gates" and "gates" not in allow:
        said.append(
            "The largest cause is not being eligible. With --allow gates the search may relax "
            "gates, which uses up people's batteries and data plans."
        )
    return said


def _limits(names: list[str]) -> str:
    return listed([f"the limit on {n}" if n in PRICES else "the job's own ε" for n in names])


def _facts(
    group: Group, fresh: Confirmation, figures: pd.DataFrame, gap: pd.Series | None
) -> dict[str, Any]:
    own, gain = fresh.own, interval(gains(figures, fresh.own, "group"))
    has_gap = gap is not None and interval(gap).low > 0
    return {
        "setting": fresh.winner.name,
        "group": group.name,
        "segment": group.segments[0] if len(group.segments) == 1 else None,
        "score": score_of(own),
        "is_personal": fresh.is_personal,
        "seeds": own.index.tolist(),
        "gain": asdict(gain),
        "others_gain": asdict(interval(gains(figures, own, "others"))),
        "recovered": gain.mean / gap.mean() if gap is not None and has_gap else None,
        **{name: figures[name].mean() / own[name].mean() for name in PRICES if own[name].any()},
    }
