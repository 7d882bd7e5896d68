"""The worst-served group, in a form that holds for every seed."""

from dataclasses import dataclass, field, replace

import numpy as np

from raysim.audit.attackers import among_honest, is_honest
from raysim.audit.groups import trait
from raysim.audit.run import Run, gap_of
from raysim.audit.words.subjects import subject
from raysim.util.arrays import Bools


@dataclass(frozen=True)
class Group:
    """Some segments, some classes, or the clients between two ranks by a trait."""

    name: str  # It begins a sentence.
    by: str  # "segment", "label", "client", or a trait
    cause: str | None
    segments: list[str] = field(default_factory=list)  # that it is made of
    short: list[str] = field(default_factory=list)  # all the segments that lack their fair share
    labels: list[int] = field(default_factory=list)
    ranks: tuple[int, int] = (0, 0)
    is_certain: bool = True  # False if the audit can follow the updates only as far as the server.

    @property
    def shortfall(self) -> str:
        of_what = "" if self.is_certain else " of the work that reaches the server"
        return f"{self.name} gets less than its fair share{of_what}"

    def members(self, original: Run) -> Bools:
        """[clients] On the seed of this run of the unchanged job. Each seed deals new traits."""
        clients = original.clients
        if self.by == "segment":
            return clients["segment"].isin(self.segments).to_numpy()
        if self.by == "label":
            counts = original.client_labels
            holders = counts["client"][counts["label"].isin(self.labels)]
            return clients["client"].isin(holders).to_numpy() & is_honest(original, clients)
        served = clients["after_upload"] / clients["fair_share"]
        values = served if self.by == "client" else trait(clients, self.by)
        values = values.where(is_honest(original, clients))
        return (values.rank(method="first") - 1).between(*self.ranks).to_numpy()


def group_in(run: Run) -> Group:
    """Of a run that reports a gap."""
    return replace(_group_in(run), is_certain=run.summary["verdict"] == "gap")


def _group_in(run: Run) -> Group:
    gap, clients = gap_of(run), among_honest(run, run.clients)
    cause = run.summary["largest_cause"]
    if gap is None or not run.rounds["accepted"].any():
        everyone = among_honest(run, run.audit)["segment"].tolist()
        return Group("The whole fleet", "segment", cause, everyone, everyone)
    name = subject(gap, clients)
    if gap.by == "segment":
        segments = gap.short if gap.is_pooled else [gap.worst]
        name = f"The group of {len(segments):,} under-served segments" if gap.is_pooled else name
        return Group(name, gap.by, cause, segments, gap.short)
    if gap.by == "label":
        labels = run.labels["label"][run.labels["name"].isin(gap.short)].tolist()
        name = f"The group of c{name[1:]}" if gap.is_pooled else name
        return Group(name, gap.by, cause, labels=labels)
    assert gap.members is not None
    if gap.by == "client":
        size = int(gap.members.sum())
        name = f"The worst-served group ({size:,} of the clients)"
        return Group(name, gap.by, cause, ranks=(0, size - 1))
    ranks = np.asarray(trait(clients, gap.by).rank(method="first") - 1)[gap.members]
    return Group(name, gap.by, cause, ranks=(int(ranks.min()), int(ranks.max())))
