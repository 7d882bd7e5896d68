"""What a finding is drawn from: a run's tables, and a few facts about how it was run."""

from dataclasses import dataclass, field, replace

import pandas as pd

from raysim.job.schema.values import is_users_code, listed
from raysim.results.run import RunTables

# What a note of format 2 called the rules that it left out, where they need no word of caution.
_LEFT_OUT = "The tracer leaves out what is not linear: "
_ACCOUNTED_FOR = ("Clip", "Noise", "ServerAdam", "ServerYogi")


@dataclass(frozen=True)
class Evidence:
    segments: pd.DataFrame  # the audit table, indexed by segment
    clients: pd.DataFrame
    rounds: pd.DataFrame
    updates: pd.DataFrame
    client_labels: pd.DataFrame
    class_names: list[str] = field(default_factory=list)

    selects_uniformly: bool = False  # whether all eligible clients had the same chance of a place
    has_random_times: bool = True  # whether a client's time to finish is drawn anew in each round
    has_users_methods: bool = False
    remembers: bool = False  # whether the method lets absent clients shape the model
    unknown: str | None = None  # why influence is not known, if it is not
    unmeasured: list[str] = field(default_factory=list)  # rules that the figures leave out
    cutting: list[str] = field(default_factory=list)  # the rules behind `survived`
    aggregating: str | None = None  # the rule behind the credit

    def measure_of(self, funnel: pd.DataFrame) -> str:
        """The last stage that can be trusted. A negative influence means that it overshot."""
        has_influence = "influence" in funnel and bool((funnel["influence"] > -0.02).all())
        return "influence" if has_influence and not self.unknown else "after_upload"


def evidence_of(run: RunTables, clients: pd.DataFrame) -> Evidence:
    info, job, updates, labels = run.info, run.job, run.updates, run.labels
    keys, segments = job["round"], job["segments"].values()
    is_steered = "schedule" in keys or any("dedicated" in each for each in segments)
    is_steered |= bool(info.get("asynchronous") or "fedbuff" in _algorithms(run))
    evidence = Evidence(
        segments=run.audit.set_index("segment"),
        clients=clients,
        rounds=run.rounds,
        updates=updates,
        client_labels=run.client_labels,
        class_names=labels["name"].tolist(),
        selects_uniformly=keys["selection"] == "uniform" and not is_steered,
        has_random_times=bool(keys.get("slowed") or any(each.get("noise") for each in segments)),
        has_users_methods=any(map(is_users_code, [*_algorithms(run), keys["selection"]])),
        remembers=bool(info.get("method_remembers")),
        unknown=info.get("influence_unknown"),
        unmeasured=info.get("unmeasured_rules", []),
        cutting=info.get("cutting_rules", []),
        aggregating=info.get("aggregating_rule"),
    )
    return evidence if info["format_version"] > 2 else _of_format_2(evidence, run)


def _algorithms(run: RunTables) -> list[str]:
    names: list[str] = listed(run.job["algorithm"]["name"])
    return names


def _of_format_2(evidence: Evidence, run: RunTables) -> Evidence:
    """Only the clip was measured then, and influence left it out."""
    segments, clients, updates = evidence.segments, evidence.clients, evidence.updates
    notes = [note for note in run.info["notes"] if note.startswith(_LEFT_OUT)]
    names = [name for note in notes for name in note[len(_LEFT_OUT) : -1].split(", ")]
    users = [name.rpartition(":")[2] for name in _algorithms(run) if is_users_code(name)]
    is_clipped = "clip_factor" in updates and bool(updates["clip_factor"].notna().any())
    unmeasured = [name for name in names if name not in _ACCOUNTED_FOR[not is_clipped :]] + users
    if evidence.remembers:  # A segment's influence belongs to those of its clients that were heard.
        heard = clients["fair_share"] * (clients["accepted"] > 0)
        within = (heard / heard.groupby(clients["segment"]).transform("sum")).fillna(0)
        clients = clients.assign(influence=within * clients["segment"].map(segments["influence"]))
    return replace(
        evidence,
        segments=segments.drop(columns=["influence"] if is_clipped else []),
        clients=clients,
        updates=updates.assign(survived=updates["clip_factor"] if is_clipped else 1.0),
        unmeasured=[*dict.fromkeys(unmeasured)],
        cutting=["clipping"] if is_clipped else [],
    )
