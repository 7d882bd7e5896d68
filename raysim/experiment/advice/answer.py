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

_NOTHING_HELPS = "Nothing helps within these limits."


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


def no_gap(record: Record, runs: Sequence[Run]) -> Answer:
    verdicts = [run.summary["verdict"] for run in runs]
    clear = verdicts.count("no gap")
    if 2 * clear > len(runs) and not any(map(reports_gap, runs)):
        said = f"The audit finds no gap on {clear} of {len(runs)} seeds, and a gap on none."
        return Answer("nothing to fix", record.original, ["There is nothing to fix.", said])
    unclear = next(run for run in runs if run.summary["verdict"] != "no gap")
    lines = [
        "The audit cannot tell whether anyone is left out, so no change is advised.",
        f"Its verdicts on {len(runs)} seeds are {listed([*map(json.dumps, verdicts)])}.",
        f"On seed {unclear.job['seed']} it says: {' '.join(sentences_of(unclear))}",
    ]
    return Answer("not known", record.original, lines)


def unscored(record: Record, group: Group) -> Answer:
    said = (
        f"{group.name} gets less than its due, but it has no scored test rows, so no gain could "
        "be measured. See data.test_fraction and evaluate.sample."
    )
    return Answer("not known", record.original, [said])


def none_found(record: Record, group: Group, allow: Collection[str]) -> Answer:
    """No setting came as far as the confirmation."""
    tried = [each for each in record.screened if each.changes]
    fairer = [each for each in tried if record.is_fairer(each)]
    able = [each for each in fairer if not record.broken(each) and each not in record.errors]
    said = f"{group.name} gets less than its due. "
    if not fairer:
        said += f"Of {count(len(tried), 'setting')} tried, none brought the shares closer to fair."
    elif not able:
        said += f"Every fairer setting that was tried, {len(fairer)} in all, was ruled out."
    else:
        said += (
            "Fairer settings were trained, and none raised its score without lowering the whole "
            "fleet's."
        )
    return Answer(
        "nothing helps", record.original, [_NOTHING_HELPS, said, *_ways_on(record, group, allow)]
    )


def from_confirmation(
    record: Record, group: Group, fresh: Confirmation, allow: Collection[str]
) -> Answer:
    winner, figures, own = fresh.winner, fresh.figures, fresh.own
    best = f"The best setting of the search was {winner.name}."
    if figures is None:
        why = f"It failed on a fresh seed: {record.errors[winner]}"
        return Answer("nothing helps", record.original, [_NOTHING_HELPS, f"{best} {why}"])
    score, gain = score_of(own), gains(figures, own, "group")
    gap = None if fresh.ideal is None else gains(fresh.ideal, own, "group")
    facts = _facts(group, fresh, figures, gap)
    if broken := record.broken_by(figures, own):
        why = f"On fresh seeds it passed {_limits(broken)}. {_price(figures, own)}"
    elif interval(gains(figures, own, "test")).high < 0:
        why = f"On fresh seeds the whole fleet {_change(figures, own, 'test')}."
    elif not interval(gain).low > 0:
        why = (
            f"On {len(own)} fresh seeds the group's gain was {amount(gain.tolist(), score)} "
            f"{unit(score)}, which could be none. More --seeds could show a small one."
        )
        if gap is not None and not interval(gap).low > 0:
            said = (
                f"{group.name} gets less than its due, but its gap to the ideal twin is "
                f"{amount(gap.tolist(), score)} {unit(score)}, which could be none."
            )
            lines = ["There is nothing to fix that these seeds can measure.", said, f"{best} {why}"]
            return Answer("nothing to fix", record.original, lines, facts)
    else:
        return Answer("change", winner, _advice(record, group, fresh, figures, facts), facts)
    said = f"{group.name} gets less than its due. {best} {why}"
    lines = [_NOTHING_HELPS, said, *_ways_on(record, group, allow)]
    return Answer("nothing helps", record.original, lines, facts)


def _advice(
    record: Record, group: Group, fresh: Confirmation, figures: pd.DataFrame, facts: dict[str, Any]
) -> list[str]:
    own, winner = fresh.own, fresh.winner
    gained = f"{group.name} {_change(figures, own, 'group')}."
    if facts["recovered"] is not None:
        gained += f" That is {facts['recovered']:.0%} of its gap to the ideal twin."
    lines = [f"Change {count(len(winner.changes), 'key')}: {winner.name}", gained]
    if gains(figures, own, "others").notna().any():
        lines.append(f"Everyone else {_change(figures, own, 'others')}.")
    method = (
        f"These are means and 95% intervals on {len(own)} seeds that the search never saw. It "
        f"screened {count(len(record.screened) - 1, 'setting')} and trained "
        f"{len(record.trained) - 1}."
    )
    return [*lines, _price(figures, own), method]


def _change(figures: pd.DataFrame, own: pd.DataFrame, who: str) -> str:
    score, gain = score_of(own), gains(figures, own, who)
    before, after = (each[f"{who}_{score}"].mean() for each in (own, figures))
    size = amount((gain if gain.mean() >= 0 else -gain).tolist(), score)
    if score == "loss":
        way = "lower" if gain.mean() >= 0 else "higher"
        return f"has a loss that is {size} {way}, from {before:.4g} to {after:.4g}"
    way = "gains" if gain.mean() >= 0 else "loses"
    return f"{way} {size} {unit(score)}, from {before:.3f} to {after:.3f}"


def _price(figures: pd.DataFrame, own: pd.DataFrame) -> str:
    times = [
        f"{figures[name].mean() / own[name].mean():,.2f} times the {title}"
        for name, title in PRICES.items()
        if own[name].any()
    ]
    said = [f"It takes {listed(times)}."] if times else []
    if own["epsilon"].notna().any():
        said.append(f"Its ε is {figures['epsilon'].max():.3g}, against {own['epsilon'].max():.3g}.")
    return " ".join(said)


def _ways_on(record: Record, group: Group, allow: Collection[str]) -> list[str]:
    """What stood in the way that the user could lift."""
    said = []
    fairer = (each for each in record.screened if record.is_fairer(each))
    if ruled_out := [each for each in fairer if record.broken(each)]:
        nearest = min(ruled_out, key=lambda each: record.multiples(each).max())
        figures, own = record.screened[nearest], record.screened[record.original]
        said.append(
            f"A fairer setting, {nearest.name}, passes {_limits(record.broken(nearest))}. "
            + _price(figures, own)
        )
    if record.errors:
        first = next(iter(record.errors.values()))
        said.append(f"{count(len(record.errors), 'setting')} could not run. The first: {first}")
    if group.cause == "gates" and "gates" not in allow:
        said.append(
            "The largest cause is not being eligible. With --allow gates the search may relax "
            "gates, which spends people's batteries and data plans."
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
        "score": score_of(own),
        "seeds": own.index.tolist(),
        "gain": asdict(gain),
        "others_gain": asdict(interval(gains(figures, own, "others"))),
        "recovered": gain.mean / gap.mean() if gap is not None and has_gap else None,
        **{name: figures[name].mean() / own[name].mean() for name in PRICES if own[name].any()},
    }
