"""Findings in plain words."""

from raysim.audit.finding import SMALL, Finding
from raysim.audit.groups import by_cause

WORK_MATTERS = 0.05
_CAUSES = {
    "gates": "not being eligible (gates and availability)",
    "selection": "selection, as it had fewer turns",
    "dropout": "dropout",
    "over-selection": "over-selection",
    "deadline": "the deadline",
    "weighting": "the weighting",
    "work": "unequal work",
    "memory": "when it was heard, as later rounds count more",
}


def sentences(findings: list[Finding], remembers: bool) -> list[str]:
    """The headline first, and then what qualifies it.

    Under a method that `remembers` absent clients, weights no longer say whose model it is.
    """
    finding, *hidden = findings
    if finding.nobody_heard:
        blame = f". The cause is {_cause(finding)}" if finding.cause else ""
        return [f"No update was accepted, so nobody shaped the model{blame}."]
    if finding.unknown:
        return _withheld(findings)
    if not finding.is_real:
        said = [_no_gap(finding)]
    elif remembers:
        said = [_headline(finding, "model" if finding.by == "segment" else "weight")]
    else:
        said = [_headline(finding), *_qualifications(finding)]
    wider = [f"Among the clients the gap is wider. {_headline(each)}" for each in hidden]
    return said if remembers else said + wider


def _withheld(findings: list[Finding]) -> list[str]:
    """No verdict on the model. A gap in what reached the server is still a fact."""
    said = [f"Influence is not known, so the audit gives no verdict: {findings[0].unknown}."]
    if gaps := [each for each in findings if each.is_real]:
        headlines = [_headline(each, "work that reached the server") for each in gaps]
        return [*said, "It can follow the updates as far as the server.", *headlines]
    return [*said, "In the work that reached the server, no group stands out."]


def _no_gap(finding: Finding) -> str:
    funnel, distance = finding.funnel, finding.distance
    unheard, clients = int(funnel["never_heard"].sum()), int(funnel["clients"].sum())
    aside = f" Even so, {unheard:,} of {clients:,} clients were never heard." if unheard else ""
    group = "segment" if finding.by == "segment" else f"fifth of the clients by {finding.by}"
    if len(funnel) == 1:
        return (
            f"The clients are alike in rows, speed and availability: no group is favoured.{aside}"
        )
    if distance < SMALL / 10:
        return f"No gap: every {group} got its fair share.{aside}"
    if distance > finding.chance:
        return f"No {group} stands out: the gap is only {distance:.1%}.{aside}"
    return (
        f"No {group} stands out: the gap of {distance:.1%} is within what sampling alone would "
        f"give, up to {finding.chance:.1%}.{aside}"
    )


def _headline(finding: Finding, whole: str = "model") -> str:
    row = finding.funnel.loc[finding.worst]
    fair, got = row["fair_share"], row[finding.measure]
    lost = -by_cause(finding.funnel)[finding.cause][finding.worst]
    # An earlier stage can give a group more than it holds, and then a loss in points only confuses.
    cost = f", which cost it {100 * lost:.1f} points" if lost <= fair + 1e-9 else ""
    return (
        f"{_subject(finding)} holds {fair:.1%} of the rows and got {got:.1%} of the {whole}. "
        f"The largest cause is {_cause(finding)}{cost}."
    )


def _subject(finding: Finding) -> str:
    if finding.by == "segment":
        return f"Segment {finding.worst}"
    sizes = finding.funnel["clients"]
    is_fifth = abs(sizes[finding.worst] / sizes.sum() - 0.2) < 0.03
    kind = "fifth" if is_fifth else "group"
    return f"The {finding.worst} {kind} ({sizes[finding.worst]:,} of the clients)"


def _cause(finding: Finding) -> str:
    if finding.cause == "deadline" and finding.mostly_abandoned:
        return "rounds abandoned with too few updates"
    return _CAUSES[finding.cause]


def _qualifications(finding: Finding) -> list[str]:
    funnel, said = finding.funnel, []
    row = funnel.loc[finding.worst]
    if finding.cause == "over-selection" and finding.late_anyway:
        said.append("Most of those updates would have missed the deadline too.")
    ideal, gap = row[f"ideal_{finding.measure}"], row["fair_share"] - row[finding.measure]
    # The algorithm's own part is what weighting and work take on both fleets.
    own = min(
        row["after_deadline"] - row["after_work"],
        row["ideal_after_selection"] - row["ideal_after_work"],
        row["fair_share"] - ideal,
    )
    if finding.ideal_distance > finding.chance and own > gap / 10:
        said.append(
            f"On an ideal fleet it would get only {ideal:.1%}: that much of the gap is the "
            "algorithm's own, not the fleet's."
        )
    work = (funnel["after_work"] - funnel["after_weighting"]).abs()
    if work.max() > WORK_MATTERS:
        group = finding.worst if work[finding.worst] > WORK_MATTERS else str(work.idxmax())
        name = group if finding.by == "segment" else f"the {group} clients"
        said.append(
            f"Extra steps bring diminishing returns, so the true share of {name} lies between "
            f"{funnel['after_weighting'][group]:.1%}, by weight alone, and "
            f"{funnel['after_work'][group]:.1%}, by work."
        )
    return said
