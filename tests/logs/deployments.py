"""Small logs whose answers are known by arithmetic, and ways to audit them quickly."""

import itertools
from pathlib import Path
from unittest import mock

import pandas as pd

import raysim
from raysim.logs.deployment import read_deployment
from raysim.logs.tables import clients_table
from raysim.logs.updates import Weights

START = 1_709_676_000  # 2024-03-05 22:00:00 UTC
ROSTER = pd.DataFrame(
    {
        "client": ["a", "b", "c", "d"],
        "rows": [100, 100, 200, 400],
        "segment": ["near", "near", "far", "far"],
    }
)
_numbers = itertools.count()


def four_clients(rounds=4):
    """Hourly rounds. a does 4 steps and b 2, c is late, and d is never invited."""
    turns = [("a", "complete", 30, 4), ("b", "partial", 50, 2), ("c", "late", 60, 1)]
    rows = [
        (number + 1, client, outcome, START + 3600 * number, START + 3600 * number + took, steps)
        for number in range(rounds)
        for client, outcome, took, steps in turns
    ]
    columns = ["round", "client", "outcome", "selected_at", "ended_at", "steps_done"]
    return pd.DataFrame(rows, columns=columns)


def audited(log, roster=None, online=None, **keys):
    """With no page, which takes a second to draw."""
    with mock.patch("raysim.report.log_page.log_page", return_value=""):
        return raysim.audit_log(log, roster, f"audit-{next(_numbers)}", online, **keys)


def read(log, roster=None, online=None, columns=None, outcomes=None, time_zone=None):
    return read_deployment(log, roster, online, columns, outcomes, time_zone)


def funnel(*tables, **keys):
    """The clients' table alone, by name."""
    deployment = read(*tables, **keys)
    return clients_table(deployment, Weights(deployment)).set_index("name")


def exported(run):
    folder = raysim.export_log(run, Path(f"log-{next(_numbers)}"))
    return [pd.read_csv(folder / f"{name}.csv") for name in ("log", "roster", "online")]
