"""A run's findings in plain words."""

from raysim.audit.verdict.evidence import Evidence
from raysim.audit.verdict.finding import Finding, Findings
from raysim.audit.words import figures
from raysim.audit.words.figures import listed
from raysim.audit.words.subjects import description, subject

_MATTERS = 0.05  # of the whole: a part that is worth a sentence of its own
_REACHED = "work that reached the server"


def sentences(findings: Findings, evidence: Evidence) -> list[str]:
    """Failures and attackers first, then the verdict, and then what qualifies it."""
    said, headline = [*_failures(evidence), *_attackers(evidence)], findings.headline
    if (straw := findings.last_straw) is not None:
        cause = straw and figures.cause_in_words(straw, headline.account, evidence)
        blame = f". The cause is {cause}" if cause else ""
        if evidence.attacker_share > 0:
            return [*said, f"The server followed no honest client's own update{blame}."]
        return [*said, f"No update was accepted, so nobody shaped the model{blame}."]
    gaps = _gaps(findings, evidence)
    if evidence.unknown and findings.verdict == "gap":
        return [*said, *gaps, f"Influence is not known, as {evidence.unknown}."]
    if evidence.unknown:
        said.append(f"Influence is not known, so the audit gives no verdict: {evidence.unknown}.")
        if gaps:
            return [*said, "The audit can follow the updates only as far as the server.", *gaps]
        return [*said, f"In the {_REACHED}, no group stands out."]
    if evidence.is_overrun and not gaps:
        return [
            *said,
            "No group of honest clients stands out, but their total share is too small to rule out "
            "a gap.",
        ]
    if not evidence.unmeasured:
        return said + (gaps or _no_gap(findings, evidence)) + _harmless(evidence)
    rules = listed(evidence.unmeasured)
    limit = (
        f"These figures leave out the effect of {rules}, which could shift the balance between "
        "clients: that was not measured here."
    )
    return [*said, *(gaps or [f"Leaving {rules} aside, no group stands out."]), limit]


def _harmless(evidence: Evidence) -> list[str]:
    told = (
        f"{evidence.harmless}, so these shares are based on the updates' weights. The audit "
        "assumes that the rule favours nobody, as the clients' data is alike and their steps are "
        "equal."
    )
    return [told] if evidence.harmless else []


def _failures(evidence: Evidence) -> list[str]:
    failed = evidence.updates[evidence.updates["outcome"] == "failed"]
    if failed.empty:
        return []
    where = ""
    if len(evidence.segments) > 1 and failed["segment"].nunique() == 1:
        where = f", all in segment {failed['segment'].iloc[0]}"
    return [
        f"Of {len(evidence.updates):,} updates, {len(failed):,} failed with an error{where}; "
        "see the error column of the updates table."
    ]


def _attackers(evidence: Evidence) -> list[str]:
    if (attackers := evidence.attackers).empty:
        return []
    names = attackers.index.tolist()
    said = (
        f"The attackers, segment{'s' * (len(names) > 1)} {listed(names, 4)}, hold "
        f"{attackers['fair_share'].sum():.1%} of the rows and got {evidence.attacker_share:.1%} of "
        f"the {_whole(evidence)}"
    )
    if evidence.is_overrun:
        said += ", which leaves the honest clients under half their fair share"
    return [f"{said}.", "The shares that follow are among the honest clients."]


def _gaps(findings: Findings, evidence: Evidence) -> list[str]:
    headline, said = findings.headline, []
    if headline.is_real:
        said += [*_gap(headline, evidence), *_qualifications(headline, evidence)]
    if findings.hidden:
        if not headline.is_real:
            said.append(
                f"The segments hide a gap: between segments it is only {headline.distance:.1%}."
            )
        said += ["Among the clients the gap is wider.", *_gap(findings.hidden, evidence)]
    if said and findings.leading.by != "segment":
        said += _second_trait(findings, evidence)
    if (classes := findings.classes) and said:
        whose = figures.shares(classes.account, _whole(evidence), classes.is_pooled)
        are = "are starved: they" if classes.is_pooled else "is starved: it"
        said.append(f"{subject(classes, evidence.clients)} {are} {whose}.")
    elif classes:
        said += _gap(classes, evidence)
    return said


def _gap(finding: Finding, evidence: Evidence) -> list[str]:
    account, clients, plural = finding.account, evidence.clients, finding.is_pooled
    shares = figures.shares(account, _whole(evidence), plural)
    said = [f"{subject(finding, clients)} {shares}. {figures.blame(account, evidence, plural)}"]
    if account.got < -0.0005:
        said.append("A negative share means that the model moved away from those clients.")
    if finding.by == "segment" and not plural and (others := finding.short[1:]):
        said.append(f"Less than a fair share went to {listed(others)} too.")
    return said + description(finding, clients)


def _second_trait(findings: Findings, evidence: Evidence) -> list[str]:
    """The largest other gap by fifths, if another cause is behind it."""
    first = findings.leading
    others = [each for each in findings.others if each.is_real and each.by != first.by]
    others = [each for each in others if each.account.cause != first.account.cause]
    return _gap(max(others, key=lambda each: each.loss), evidence)[:1] if others else []


def _whole(evidence: Evidence) -> str:
    return _REACHED if evidence.unknown else "model"


def _no_gap(findings: Findings, evidence: Evidence) -> list[str]:
    finding, clients = findings.headline, evidence.clients
    distance, unheard = finding.distance, int((clients["accepted"] == 0).sum())
    group = "segment" if finding.by == "segment" else f"fifth of the clients by {finding.by}"
    if findings.verdict == "too short":
        said = (
            "The run is too short to tell: no gap is larger than sampling noise, but some group "
            "could still be getting under half its fair share. Run more rounds, or more clients a "
            "round."
        )
    elif len(finding.funnel) == 1:
        said = "The clients are alike in rows, speed and availability: no group is favoured."
    elif distance < 0.0005:
        said = f"No gap: every {group} got its fair share."
    elif distance > finding.chance:
        said = f"No {group} stands out: the gap is only {distance:.1%}."
    else:
        said = (
            f"No {group} stands out: the gap of {distance:.1%} is within what sampling alone would "
            f"give, up to {finding.chance:.1%}."
        )
    never = (
        [f"Even so, {unheard:,} of {len(clients):,} clients never had an update accepted."]
        if unheard
        else []
    )
    return [said, *never, *_offsetting([finding, *findings.others], evidence)]


def _offsetting(findings: list[Finding], evidence: Evidence) -> list[str]:
    """A share can be fair because one cause gives back what another took."""

    def offset(finding: Finding) -> float:
        parts = finding.account.parts.drop([*finding.account.lucky, "memory"], errors="ignore")
        return float(min(parts.max(), -parts.min())) - max(_MATTERS, finding.chance)

    finding = max(findings, key=offset)
    if offset(finding) < 0:
        return []
    account, who = finding.account, subject(finding, evidence.clients)
    return [
        f"Causes offset each other. {who} {figures.shares(account, 'model')}. "
        + figures.balance(account, evidence)
    ]


def _qualifications(finding: Finding, evidence: Evidence) -> list[str]:
    funnel, account, said = finding.funnel, finding.account, []
    if account.cause == "over-selection" and account.late_anyway:
        said.append("Most of those updates would have missed the deadline too.")
    if evidence.remembers or evidence.unknown:
        return said  # The rest goes by weights.
    row, it = account.stages, "they" if finding.is_pooled else "it"
    ideal = row.get("ideal_influence" if finding.by == "segment" else "ideal_after_work", 1.0)
    # The algorithm's own part is what weighting and work take on both fleets.
    own = min(
        row["after_deadline"] - row["after_work"],
        row["ideal_after_selection"] - row["ideal_after_work"],
        account.fair - ideal,
    )
    if finding.ideal_distance > finding.chance and own > (account.fair - account.got) / 10:
        said.append(
            f"On an ideal fleet {it} would get only {ideal:.1%}: that much of the gap is the "
            "algorithm's own, not the fleet's."
        )
    work = (funnel["after_work"] - funnel["after_weighting"]).abs()
    if work.max() > _MATTERS:
        group = finding.worst if work[finding.worst] > _MATTERS else str(work.idxmax())
        name = group if finding.by == "segment" else f"the {group} clients"
        said.append(
            f"Extra steps bring diminishing returns, so the true share of {name} lies between "
            f"{funnel['after_weighting'][group]:.1%}, by weight alone, and "
            f"{funnel['after_work'][group]:.1%}, by work."
        )
    return said
