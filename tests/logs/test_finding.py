"""A log's finding says who was left out, and no more than the log shows."""

import html
import tomllib

import numpy as np
import pandas as pd
import pytest

import raysim
from tests.logs.deployments import ROSTER, audited, four_clients


def drawn(chances, rounds=200, cohort=10, seed=0):
    """Each round invites clients by these chances, and all of them complete."""
    luck, chances = np.random.default_rng(seed), np.asarray(chances, float)
    cohorts = [
        luck.choice(len(chances), cohort, False, chances / chances.sum()) for _ in range(rounds)
    ]
    columns = {"round": np.repeat(np.arange(rounds), cohort), "client": np.concatenate(cohorts)}
    return pd.DataFrame(columns).assign(outcome="complete")


def roster(clients, **columns):
    return pd.DataFrame({"client": range(clients), "rows": 50} | columns)


def test_clients_that_were_never_invited_are_the_finding():
    audit = audited(drawn([1] * 40), roster(60, segment=["in"] * 40 + ["out"] * 20))
    assert audit.summary[["verdict", "worst_served", "largest_cause"]].tolist() == [
        "gap",
        "out",
        "not invited",
    ]
    assert audit.summary["distance"] == pytest.approx(1 / 3)
    assert audit.finding.startswith(
        "Segment out holds 33.3% of the rows and got 0.0% of the work that reached the server. The "
        "largest cause is not being invited, which cost it 33.3 points of share. Of 60 clients, 20 "
        "never had an update accepted, which leaves out 33.3% of the rows. Of those, "
        "20 were never "
        "invited."
    )
    assert audit.finding.endswith(f"raysim advise {audit.name}/fitted.toml")


def test_with_no_roster_there_is_no_all_clear():
    audit = audited(drawn([1] * 40))
    assert audit.summary["verdict"] == "not known"
    assert "clients that were never seen are missing from this picture" in audit.finding


def test_it_says_which_columns_would_show_more():
    log, hints = (
        four_clients(),
        ["--online", "A weight column", "A steps_done column", "With ended_at,"],
    )
    bare = audited(log.drop(columns=["steps_done", "ended_at"]).assign(n_steps=1), ROSTER).finding
    assert [hint for hint in hints if hint not in bare] == []
    assert "other columns (n_steps)" in bare
    online = pd.DataFrame({"client": [*"abc"], "start": log["selected_at"][0], "end": None})
    whole = audited(log.assign(weight=0.5), ROSTER, online).finding
    assert [hint for hint in hints if hint in whole] == []
    assert "1 was never eligible" in whole


def test_a_gap_is_found_by_any_column_of_the_roster():
    region, memory = np.tile(["north", "south", "west", "east"], 25), np.arange(100) * 0.5
    clients = roster(100, segment=np.repeat(["x", "y"], 50), region=region, memory=memory)
    by_region = audited(drawn(np.where(region == "west", 0.3, 1)), clients)
    assert by_region.summary[["worst_served_by", "worst_served"]].tolist() == ["region", "west"]
    assert by_region.finding.startswith("The clients whose region is west (25 of them) hold 25.0%")
    assert "--column segment=region" in by_region.info["notes"][-1]
    west = by_region.audit_by("region").set_index("region").loc["west", "after_upload"]
    assert west == pytest.approx(np.mean(region[by_region.updates["client"]] == "west"))
    by_memory = audited(drawn(np.where(memory < 10, 0.2, 1)), clients)
    assert by_memory.summary[["worst_served_by", "worst_served"]].tolist() == ["memory", "0 to 9.5"]


def test_a_group_that_no_column_names_is_picked_on_one_half_and_judged_on_the_other():
    audit = audited(drawn([0.1] * 60 + [1] * 240, cohort=60), roster(300))
    assert audit.summary[["verdict", "worst_served_by"]].tolist() == ["gap", "client"]
    assert np.flatnonzero(audit.clients["least_heard"]).tolist() == [*range(60)]
    assert "picked from the first half" in audit.finding


@pytest.mark.parametrize(("sites", "joins"), [(10, 80), (25, 100)])
def test_one_site_that_joins_late_or_never_is_named(sites, joins):
    log = drawn([1] * sites, rounds=100, cohort=sites)
    audit = audited(log[(log["client"] != 3) | (log["round"] >= joins)], roster(sites))
    assert audit.finding.startswith("Some under-served clients (3) hold")


@pytest.mark.parametrize("seed", range(3))
def test_luck_is_no_gap(seed):
    clients = roster(50, segment=np.repeat([*"abcde"], 10), os=np.tile([*"xy"], 25), age=range(50))
    assert audited(drawn([1] * 50, seed=seed), clients).summary["verdict"] == "no gap"


def test_one_long_absence_is_no_lasting_gap_and_no_all_clear():
    """Segment b is away for the first third of the rounds."""
    log = drawn([1] * 20, rounds=90)
    log = log[(log["client"] < 10) | (log["round"] >= 30)]
    audit = audited(log, roster(20, segment=np.repeat([*"ab"], 10)))
    assert audit.summary["distance"] > 0.15
    assert audit.summary["verdict"] == "too short"


def test_a_few_rounds_are_too_short_to_tell():
    assert (
        audited(drawn([1] * 50, rounds=2), roster(50, segment=np.repeat([*"abcde"], 10))).summary[
            "verdict"
        ]
        == "too short"
    )
    assert audited(drawn([1] * 500, rounds=50), roster(500)).summary["verdict"] == "too short"


def test_a_log_in_which_nobody_was_heard():
    audit = audited(four_clients().assign(outcome="late"), ROSTER)
    assert audit.summary[["verdict", "distance", "largest_cause"]].tolist() == [
        "gap",
        1,
        "deadline",
    ]


def test_names_stay_text_in_the_page_and_in_the_job():
    name = '<b>$x$ "a.b"\n]\x1b'
    clients = ROSTER.assign(segment=["near", "near", name, name], **{"<i>": [1, 2, None, 2]})
    audit = raysim.audit_log(four_clients(40), clients, "out")
    page = (audit.path / "report.html").read_text()
    assert [each for each in ("<b>", "<i>", "\x1b") if each in page] == []
    assert html.escape("<b>$x$") in page
    assert [*tomllib.loads(audit.fitted.read_text())["segments"]] == ["near", name]
    for plot in (
        raysim.plots.shares,
        raysim.plots.funnel,
        raysim.plots.causes,
        raysim.plots.eligibility,
    ):
        assert plot(audit).axes[0].has_data()
    with pytest.raises(raysim.InputError, match="not the audit of a log"):
        raysim.plots.timeline(audit)
