"""What a finding is drawn from: a run's tables, and a few facts about how it was run."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from raysim.audit.attackers import among_honest, attackers_of, of_honest
from raysim.audit.groups import trait
from raysim.job.schema.values import is_users_code, listed
from raysim.results.run import RunTables
from raysim.util.arrays import Bools

_NOT_OF_THE_FLEET = ("clients", "members", "target", "labels", "shift", "scale")
# What a note of format 2 called the rules that it left out, where they need no word of caution.
_LEFT_OUT = "The tracer leaves out what is not linear: "
_ON_THE_SUM, _CLIP = ("Noise", "noise", "ServerAdam", "ServerYogi"), ("Clip", "clipping")


@dataclass(frozen=True)
class Evidence:
    segments: pd.DataFrame  # the audit table, indexed by segment
    clients: pd.DataFrame
    rounds: pd.DataFrame
    updates: pd.DataFrame
    client_labels: pd.DataFrame
    class_names: list[str] = field(default_factory=list)
    # The attackers' rows of the audit table. All the other tables are without them.
    attackers: pd.DataFrame = field(default_factory=pd.DataFrame)

    selects_uniformly: bool = False  # whether all eligible clients had the same chance of a place
    has_random_times: bool = True  # whether a client's time to finish is drawn anew in each round
    segments_are_alike: bool = False  # in every key that bears on who is accepted
    time_matters: bool = True  # whether a slow client can lose a place or an update
    is_on_wall_clock: bool = False
    has_users_selection: bool = True  # a selector or a schedule
    has_traces: bool = True
    traces_differ: bool = True  # between some two clients
    has_random_gates: bool = True
    reads_clients: bool = True  # whether a method may go by a client's number, loss or update
    remembers: bool = False  # whether the method lets absent clients shape the model
    forgets: bool = False  # whether it is known that it cannot, even if influence is not known
    weighs_by_history: bool = False  # whether a weight can depend on earlier rounds
    unknown: str | None = None  # why influence is not known, if it is not
    harmless: str | None = None  # the same, where that cannot shift the balance between clients
    unmeasured: list[str] = field(default_factory=list)  # rules that the figures leave out
    cutting: list[str] = field(default_factory=list)  # the rules behind `survived`
    aggregating: str | None = None  # the rule behind the credit

    @cached_property
    def unexplained(self) -> Bools:
        """[updates] Those lost to what can differ by client though no trait in the table does."""
        lost = ["failed", "interrupted"] if self.traces_differ else ["failed"]
        return self.updates["outcome"].isin(lost).to_numpy()

    @property
    def can_single_out(self) -> bool:
        """Whether clients with the same traits can lastingly fare differently, uploads aside."""
        return self.reads_clients or bool(self.unexplained.any())

    @property
    def attacker_share(self) -> float:
        """How far the model follows what the attackers sent."""
        if self.attackers.empty:
            return math.nan
        is_traced = self.measure_of(self.attackers) == self.measure_of(self.segments) == "influence"
        return float(self.attackers["influence" if is_traced else "after_upload"].sum())

    @property
    def is_overrun(self) -> bool:
        """Whether the attackers left the honest clients under half their share of the rows."""
        if self.attackers.empty:
            return False
        return bool(1 - self.attacker_share < (1 - self.attackers["fair_share"].sum()) / 2)

    def can_matter(self, by: str) -> bool:
        """Whether a trait differs by more than a little, and can bear on who is accepted."""
        values = trait(self.clients, by)
        is_idle = by in ("speed", "network") and not (self.time_matters or self.reads_clients)
        return bool(values.max() > 1.05 * values.min()) and not is_idle

    def measure_of(self, funnel: pd.DataFrame) -> str:
        """The last stage that can be trusted. A negative influence means that it overshot."""
        has_influence = "influence" in funnel and bool((funnel["influence"] > -0.02).all())
        return "influence" if has_influence and not self.unknown else "after_upload"


def evidence_of(run: RunTables, clients: pd.DataFrame) -> Evidence:
    info, job, updates, labels = run.info, run.job, of_honest(run, run.updates), run.labels
    keys, attackers = job["round"], attackers_of(run)
    segments = [each for name, each in job["segments"].items() if name not in attackers.index]
    has_own_rounds = bool(info.get("has_schedule") and not info.get("asynchronous"))
    is_steered = "schedule" in keys or any("dedicated" in each for each in segments)
    is_steered |= has_own_rounds or keys["stragglers"] == "carry"
    is_steered |= bool(info.get("asynchronous") or "fedbuff" in _algorithms(run))
    fleets = [{key: each[key] for key in each if key not in _NOT_OF_THE_FLEET} for each in segments]
    has_traces, data = any("trace" in each for each in segments), info.get("data_likeness")
    is_built_in = not any(map(is_users_code, [*_algorithms(run), keys["selection"]]))
    # A built-in rule on the local steps sees nothing of a client but its data and its steps.
    is_harmless = is_built_in and data in ("equal", "iid") and _are_steps_equal(updates)
    is_harmless &= bool(info.get("method_forgets"))
    unknown, unmeasured = info.get("influence_unknown"), info.get("unmeasured_rules", [])
    # The tracer leaves out an adaptive server step, so it cannot see old updates overshoot there.
    is_adaptive = job["server"]["optimizer"] in ("adam", "yogi")
    if is_adaptive and info.get("method_remembers") and _has_loss_doubled(updates):
        unmeasured = [*unmeasured, "the adaptive server optimiser"]
    reads_losses = bool(info.get("reads_losses")) or keys["selection"] in (
        "oort",
        "power-of-choice",
    )
    evidence = Evidence(
        segments=among_honest(run, run.audit).set_index("segment"),
        clients=among_honest(run, clients),
        rounds=run.rounds,
        updates=updates,
        client_labels=of_honest(run, run.client_labels),
        class_names=labels["name"].tolist(),
        attackers=attackers,
        selects_uniformly=keys["selection"] == "uniform" and not is_steered,
        has_random_times=bool(keys.get("slowed") or any(each.get("noise") for each in segments)),
        segments_are_alike=all(each == fleets[0] for each in fleets) and not has_own_rounds,
        has_random_gates=any("gates" in each for each in segments),
        time_matters=is_steered
        or "deadline" in keys
        or keys["over_select"] > 1
        or keys["selection"] in ("oort", "tiers")
        or any("gates" in each or "trace" in each for each in segments),
        is_on_wall_clock=job["clock"] == "wall",
        has_users_selection=is_users_code(keys["selection"]) or "schedule" in keys,
        has_traces=has_traces,
        traces_differ=info.get("traces_differ", has_traces),
        reads_clients=not is_built_in
        or "schedule" in keys
        or (reads_losses and data != "equal")
        or bool(info.get("aggregating_rule")),
        remembers=bool(info.get("method_remembers")),
        forgets=bool(info.get("method_forgets")),
        weighs_by_history=bool(info.get("weighs_by_history")),
        unknown=None if is_harmless else unknown,
        harmless=unknown if is_harmless else None,
        unmeasured=unmeasured,
        cutting=info.get("cutting_rules", []),
        aggregating=info.get("aggregating_rule"),
    )
    return evidence if info["format_version"] > 2 else _of_format_2(evidence, run)


def _are_steps_equal(updates: pd.DataFrame) -> bool:
    """Whether the accepted updates took the same number of steps, or nearly."""
    steps = updates["steps_done"][updates["outcome"].isin(["complete", "partial"])]
    return steps.empty or bool(steps.max() <= 1.05 * steps.min())


def _has_loss_doubled(updates: pd.DataFrame) -> bool:
    """From the first quarter of the rounds to the later half."""
    loss, along = updates["train_loss"], updates["round"] / updates["round"].max()
    return bool(loss[along > 0.5].mean() > 2 * loss[along <= 0.25].mean())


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
    known = (*_ON_THE_SUM, *(_CLIP if is_clipped else ()))
    unmeasured = [name for name in names if name not in known] + users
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
