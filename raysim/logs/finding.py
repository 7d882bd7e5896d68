"""A log's verdict in plain words and in figures, and what the log cannot show."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from raysim.audit.groups import audit_by, by_cause
from raysim.audit.verdict.causes import Account
from raysim.audit.verdict.evidence import Evidence
from raysim.audit.words import figures
from raysim.audit.words.figures import listed
from raysim.logs.deployment import Deployment
from raysim.logs.verdict import Shortfall, Verdict
from raysim.schedule.log import Outcome
from raysim.util.errors import some_of

_WHOLE = "work that reached the server"
_MOST_GAPS = 3
_CAUSES: dict[Any, str] = {
    Outcome.INTERRUPTED: "interruption",
    Outcome.DROPPED: "dropout",
    Outcome.FAILED: "failures",
    Outcome.LATE: "deadline",
    Outcome.SURPLUS: "over-selection",
    Outcome.ABANDONED: "deadline",
}


@dataclass(frozen=True)
class Finding:
    sentences: list[str]
    summary: dict[str, Any]
    groups: pd.DataFrame  # the funnel of the leading grouping, with a column `group`
    worst: str


def finding_of(deployment: Deployment, clients: pd.DataFrame, verdict: Verdict) -> Finding:
    leading, evidence = verdict.leading, _evidence(clients)
    groups, never = _funnel(clients, leading), clients["accepted"] == 0
    account, is_heard = _account(deployment, groups, leading), bool(clients["after_upload"].any())
    if not is_heard:
        cause = _CAUSES.get(deployment.invitations.counts.sum(axis=0).argmax(), "weighting")
        words = figures.cause_in_words(cause, account, evidence)
        said = [f"No update counted, so nobody shaped the model. The main cause is {words}."]
    elif verdict.gaps:
        cause, said = account.cause, _gaps(deployment, clients, verdict, evidence)
    else:
        cause, said = None, _no_gap(verdict, _distance(groups))
    if never.any() and is_heard:
        said.append(_never_heard(deployment, clients[never], len(clients)))
    if not deployment.roster.is_given:
        said.append(
            "There is no roster, so clients that were never seen are missing from this picture, "
            "and each of the others is assumed to hold the same number of rows."
        )
    summary = {
        "verdict": verdict.word,
        "distance": _distance(groups) if is_heard else 1.0,
        "grouped_by": leading.by,
        "worst_served": leading.names[leading.order[0]] if verdict.gaps else None,
        "worst_served_by": leading.by if verdict.gaps else None,
        "largest_cause": cause,
        "never_heard": int(never.sum()),
        "never_heard_share": float(clients["fair_share"][never].sum()),
        "never_invited": int((clients["selected"] == 0).sum()),
        "rounds": deployment.invitations.rounds,
        "seconds": deployment.seconds,
    }
    return Finding(said, summary, groups, leading.names[leading.order[0]])


def limits_of(deployment: Deployment) -> list[str]:
    """What the log cannot show, each with what would show it."""
    has, said = deployment.has, []
    if not deployment.roster.is_given:
        said.append(
            "A roster (--roster) would show who was never invited, and each client's fair share."
        )
    if not deployment.eligibility:
        needs = "" if deployment.invitations.starts is not None else ", with a selected_at column,"
        said.append(
            f"An online table (--online){needs} would tell clients that were not eligible from "
            "those that were eligible but not invited."
        )
    if not has("weight"):
        said.append(
            "Accepted updates are taken to be weighed by rows. A weight column would show the "
            "server's own weighting."
        )
    if not (has("steps_done") or has("progress")):
        said.append(
            "Accepted updates are taken to be of equal work. A steps_done column would show "
            "unequal work."
        )
    if missing := [name for name in ("selected_at", "ended_at") if not has(name)]:
        said.append(
            f"With {listed(missing)}, the fitted job would have speeds, a deadline and "
            "over-selection. As it is, it counts every lost update as dropout, and cannot say what "
            "another deadline would do."
        )
    if deployment.unread and not has("selected_at", "ended_at", "weight", "steps_done"):
        said.append(
            f"If one of the log's other columns ({some_of(deployment.unread)}) holds any of that, "
            "name it with --column."
        )
    return [
        *said,
        "No log shows what the server's method made of the updates, or a gap's cost in accuracy.",
    ]


def _gaps(
    deployment: Deployment, clients: pd.DataFrame, verdict: Verdict, evidence: Evidence
) -> list[str]:
    said = []
    for gap in verdict.gaps[:_MOST_GAPS]:
        account, plural = _account(deployment, _funnel(clients, gap), gap), gap.by != "segment"
        told = f"{_subject(gap, clients)} {figures.shares(account, _WHOLE, plural)}."
        if gap is verdict.leading or gap.by == "client":
            told += f" {figures.blame(account, evidence, plural)}"
        if gap.is_from_halves:
            told += (
                " They were picked from the first half of the rounds, and in the second half they "
                f"got {gap.share:.1%}."
            )
        elif others := [gap.names[at] for at in gap.order[1 : gap.short]]:
            those = "those with " if plural else ""
            told += f" Less than a fair share went to {those}{listed(others)} too."
        said.append(told)
    if len(said) > 1:
        said.append("These groups can overlap, so one gap may explain another.")
    return said


def _subject(gap: Shortfall, clients: pd.DataFrame) -> str:
    name, size = gap.names[gap.order[0]], int(gap.members.sum())
    if gap.by == "segment":
        return f"Segment {name}"
    if gap.by == "client":
        named = listed(clients["name"][gap.members].head(1000).tolist(), 4)
        return f"Some under-served clients ({named if size <= 1000 else f'{size:,} of them'})"
    who = f"with {name} rows" if gap.by == "rows" else f"whose {gap.by} is {name}"
    return f"The clients {who} ({size:,} of them)"


def _no_gap(verdict: Verdict, distance: float) -> list[str]:
    has_segments = len(verdict.by_segment.names) > 1
    ways = [*(["segment"] if has_segments else []), *verdict.columns]
    if verdict.word == "too short":
        return [
            "The log is too short to tell: no gap is larger than sampling noise, but some group "
            "could still be getting under half its fair share. Audit more rounds."
        ]
    said = [
        f"No group stands out by {listed(ways)}." if ways else "No group of clients stands out."
    ]
    if has_segments:
        said.append(f"The segments are {distance:.1%} from their fair shares.")
    if verdict.is_sparse:
        said.append(
            "The average client had too few updates accepted to reveal a group that no column of a "
            "roster identifies."
        )
    return said


def _never_heard(deployment: Deployment, unheard: pd.DataFrame, clients: int) -> str:
    def were(count: int) -> str:
        return f"{count:,} {'was' if count == 1 else 'were'}"

    said = f"Of {clients:,} clients, {len(unheard):,} never had an update accepted"
    if deployment.roster.is_given:
        said += f", which leaves out {unheard['fair_share'].sum():.1%} of the rows"
    never = {"invited": unheard["selected"] == 0, "eligible": unheard["eligible"] == 0}
    parts = [f"{were(int(each.sum()))} never {word}" for word, each in never.items() if each.any()]
    return f"{said}. Of those, {listed(parts)}." if parts else f"{said}."


def _funnel(clients: pd.DataFrame, shortfall: Shortfall) -> pd.DataFrame:
    table = audit_by(clients, pd.Series(shortfall.group, name="group"), None)
    return table.assign(group=[shortfall.names[at] for at in table["group"]])


def _account(deployment: Deployment, groups: pd.DataFrame, shortfall: Shortfall) -> Account:
    invitations, row = deployment.invitations, groups.iloc[[shortfall.order[0]]]
    counts = np.bincount(
        invitations.outcome[shortfall.members[invitations.client]], minlength=len(Outcome)
    )
    stages, parts = row.drop(columns="group").iloc[0], by_cause(row).iloc[0]
    is_abandoned = bool(counts[Outcome.ABANDONED] > counts[Outcome.LATE])
    return Account(
        stages, float(stages["after_upload"]), parts, str(parts.idxmin()), [], is_abandoned, False
    )


def _evidence(clients: pd.DataFrame) -> Evidence:
    """The words for causes ask it only about a run's rules, of which a log has none."""
    none = pd.DataFrame()
    return Evidence(none, clients, none, none, none)


def _distance(groups: pd.DataFrame) -> float:
    return float((groups["after_upload"] - groups["fair_share"]).abs().sum() / 2)
