"""The tables of a log's audit. docs/logs.md says what their columns mean."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysim.audit.funnel import Funnel, ratio
from raysim.audit.groups import audit_by
from raysim.logs.deployment import Deployment
from raysim.logs.reading.invitations import by_round
from raysim.logs.updates import Weights
from raysim.results.tables import OUTCOMES
from raysim.schedule.log import Outcome

LEAST_HEARD = "least_heard"
_REPEATING = ["round", "segment", "outcome", "steps_done"]


def clients_table(deployment: Deployment, weights: Weights) -> pd.DataFrame:
    """Without the roster's own columns."""
    roster, invitations, eligibility = (
        deployment.roster,
        deployment.invitations,
        deployment.eligibility,
    )
    size, fair = len(roster), roster.rows / roster.rows.sum()
    funnel, eligible = Funnel(fair), np.full(size, np.nan)
    # With no online table every round counts alike, as if all clients were eligible for it.
    eligible_per_share = np.full(invitations.rounds, float(size))
    if eligibility:
        units = ratio(roster.rows.sum(), eligibility.by_round(roster.rows), otherwise=0)
        funnel.totals["after_gates"] += fair * eligibility.by_client(units)
        eligible_per_share = eligibility.by_round(np.ones(size, np.int64)) * units
        eligible = eligibility.by_client(np.ones(invitations.rounds))
    multiple = eligible_per_share / invitations.cohorts
    for each in weights:
        client, outcome = invitations.client[each.span], invitations.outcome[each.span]
        due = fair[client] * multiple[invitations.round[each.span]]
        funnel.add_invited(client, outcome, due, each.weight, each.effective, each.survived)
    columns = {
        "client": np.arange(size),
        "name": roster.names.to_pandas(),
        "segment": pa.array(roster.segment_names, pa.large_string())
        .take(roster.segment)
        .to_pandas(),
        "rows": roster.rows,
        "availability": eligible / invitations.rounds,
        "eligible": eligible,
        "selected": np.bincount(invitations.client, minlength=size),
        "accepted": np.bincount(invitations.client[invitations.accepted], minlength=size),
        "effective_weight": funnel.totals["after_work"],
    }
    unknown = {} if eligibility else {"after_gates": np.nan}
    return pd.DataFrame(columns | funnel.shares() | unknown)


def audit_table(deployment: Deployment, clients: pd.DataFrame) -> pd.DataFrame:
    table = audit_by(clients, pd.Series(deployment.roster.segment, name="segment"), None)
    return table.assign(segment=deployment.roster.segment_names, influence=np.nan)


def roster_columns(deployment: Deployment, clients: pd.DataFrame) -> pd.DataFrame:
    """The roster's own columns, under names that the audit's do not have."""
    others, taken, names = (
        deployment.roster.others,
        {*clients, LEAST_HEARD, "clients", "never_heard"},
        [],
    )
    for name in others:
        own = str(name)
        while own in taken or (own != name and own in others):
            own = f"roster_{own}"
        taken.add(own)
        names.append(own)
    return others.set_axis(names, axis=1)


def rounds_table(deployment: Deployment, weights: Weights) -> pd.DataFrame:
    invitations, eligibility = deployment.invitations, deployment.eligibility
    sums, ends = np.zeros((2, invitations.rounds)), invitations.columns.get("ended_at")
    for each in weights:
        np.add.at(sums[0], invitations.round[each.span], each.weight)
        np.add.at(sums[1], invitations.round[each.span], each.effective)
    columns = {
        "round": invitations.round_names,
        "start": np.nan if invitations.starts is None else invitations.starts,
        "end": np.nan
        if ends is None
        else by_round(np.fmax, ends, invitations.round, invitations.rounds),
        "eligible": eligibility.by_round(np.ones(eligibility.clients, np.int64))
        if eligibility
        else np.nan,
        "selected": invitations.cohorts,
        "accepted": invitations.counts[:, : Outcome.PARTIAL + 1].sum(axis=1),
        **dict(zip(OUTCOMES, invitations.counts.T, strict=True)),
        "weight_sum": sums[0],
        "effective_weight": sums[1],
    }
    return pd.DataFrame(columns)


def write_updates(file: Path, deployment: Deployment, weights: Weights) -> None:
    invitations, roster, columns = (
        deployment.invitations,
        deployment.roster,
        deployment.invitations.columns,
    )
    rounds, writer = pa.array(invitations.round_names), None
    for each in weights:
        span, client = each.span, invitations.client[each.span]
        unknown, accepted = np.full(len(client), np.nan), invitations.accepted[span]
        has_times = deployment.has("selected_at", "ended_at")
        numbers = {
            "steps_done": columns["steps_done"][span] if "steps_done" in columns else unknown,
            "seconds": columns["ended_at"][span] - columns["selected_at"][span]
            if has_times
            else unknown,
            "weight": each.weight,
            "progress": each.progress,
            "effective_weight": each.effective,
            "survived": np.where(accepted, each.survived, np.nan)
            if "survived" in columns
            else unknown,
        }
        table = pa.table(
            {
                "round": rounds.take(invitations.round[span]),
                "client": client.astype(np.int64),
                "segment": pa.array(roster.segment_names).take(roster.segment[client]),
                "outcome": pa.array(OUTCOMES).take(invitations.outcome[span]),
                **{name: pa.array(values, from_pandas=True) for name, values in numbers.items()},
            }
        )
        writer = writer or pq.ParquetWriter(file, table.schema, use_dictionary=_REPEATING)
        writer.write_table(table)
    assert writer
    writer.close()
