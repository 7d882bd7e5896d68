"""Who a group is, in words."""

import numpy as np
import pandas as pd

from raysim.audit.groups import trait
from raysim.audit.verdict.finding import Finding
from raysim.audit.words.figures import listed

# For each trait: the words for less and for more of it, and how a value is written.
_TRAITS = {
    "availability": ("eligible less often", "eligible more often", "{:.0%} of the time"),
    "speed": ("faster", "slower", "{:,.3g} s a step"),
    "dropout": ("less likely to drop out", "more likely to drop out", "{:.0%} dropout"),
    "network": ("better connected", "worse connected", "{:,.3g} s on the network"),
    "rows": ("smaller", "larger", "{:,.0f} rows"),
}


def subject(finding: Finding, clients: pd.DataFrame) -> str:
    """It takes a plural verb if the finding `is_pooled`."""
    names, funnel = finding.short if finding.is_pooled else [finding.worst], finding.funnel
    if finding.by == "label":
        return (
            f"Classes {listed(funnel.index[funnel.index.isin(names)].tolist())}"
            if names[1:]
            else f"Class {names[0]}"
        )
    if finding.by == "segment" and finding.is_pooled:
        return f"Of the {len(funnel):,} segments, {len(names):,} ({listed(names, 4)})"
    if finding.by == "segment":
        return f"Segment {finding.worst}"
    size = int(funnel["clients"][finding.worst])
    if finding.by == "client" and finding.members is not None:
        named = listed(clients["name"].loc[finding.members].head(1000).tolist(), 4)
        who = f"A group of {size:,} clients" + (f" ({named})" if size <= 1000 else "")
        return who if size > 1 else f"Client {named}"
    kind = "fifth" if abs(size / len(clients) - 0.2) < 0.03 else "group"
    return f"The {finding.worst} {kind} ({size:,} of the clients)"


def description(finding: Finding, clients: pd.DataFrame) -> list[str]:
    """What sets a group apart that no one segment's name describes."""
    members = finding.members
    if members is None or members.all() or (finding.by == "segment" and not finding.is_pooled):
        return []
    its, differences = "Their" if finding.is_pooled else "Its", []
    for by, (less, more, form) in _TRAITS.items():
        values = trait(clients, by).to_numpy("float32")
        own, others = float(np.median(values[members])), float(np.median(values[~members]))
        low, high = np.quantile(values[~members], [0.2, 0.8])
        if not low <= own <= high and max(own, others) > 1.2 * min(own, others):
            word, number = less if own < others else more, form.partition(" ")[0]
            differences.append(f"{word} ({form.format(own)} against {number.format(others)})")
    said = [f"{its} median client is {listed(differences[:2])}."] if differences else []
    if finding.by != "segment" and clients["segment"].nunique() > 1:
        segments = clients["segment"][members].value_counts().index.tolist()
        if len(segments) == 1:
            said.append(f"The group lies within segment {segments[0]}.")
        elif len(segments) <= clients["segment"].nunique() / 2:
            said.append(f"The group lies within segments {listed(segments, 4)}.")
    return said
