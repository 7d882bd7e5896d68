"""A log's funnel, against arithmetic and against the simulated run that the log came from."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysim
from raysim.engine.backends.planner import Planner
from raysim.results.tables import FUNNEL
from tests.logs.deployments import ROSTER, START, audited, exported, four_clients, funnel
from tests.support import command, quadratic, run_on

UNEVEN = {"distribution": "lognormal", "median": 4, "sigma": 0.6}
FLEET = {
    "town": {"clients": 12, "rows": UNEVEN | {"median": 40}, "seconds_per_step": UNEVEN}
    | {"dropout": 0.1, "gates": {"idle": {"share": 0.7, "spell": "3m"}}},
    "farm": {"clients": 8, "rows": 90, "seconds_per_step": UNEVEN | {"median": 9}, "noise": 0.3}
    | {"availability": 0.6, "gates": {"idle": {"share": 0.5, "spell": "5m"}}},
}
JOB = quadratic(
    FLEET,
    rounds=40,
    local={"lr": 0.05, "epochs": 1, "batch_size": 20},
    round={"clients": 4, "over_select": 1.5, "deadline": 25, "interval": 120, "min_clients": 2},
)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    run = run_on(Planner(), JOB, None, folder / "run")
    raysim.export_log(run, folder)
    return run, *(folder / f"{name}.csv" for name in ("log", "roster", "online"))


def assert_stages(found, run, stages):
    expected = run.clients.set_index("name")[stages]
    pd.testing.assert_frame_equal(found[stages], expected, rtol=1e-10, atol=1e-14)


def test_four_clients_by_hand():
    """Each round gives a and b half the weight each. b does half the steps."""
    audit = audited(four_clients(), ROSTER)
    clients = audit.clients.set_index("name")
    assert clients["fair_share"].tolist() == [1 / 8, 1 / 8, 1 / 4, 1 / 2]
    assert clients["after_gates"].isna().all()
    assert clients["after_selection"].tolist() == pytest.approx([1 / 4, 1 / 4, 1 / 2, 0])
    assert clients["after_weighting"].tolist() == pytest.approx([1 / 2, 1 / 2, 0, 0])
    assert clients["after_upload"].tolist() == pytest.approx([2 / 3, 1 / 3, 0, 0])
    far = audit.causes.set_index("segment").loc["far"]
    assert far[far.abs() > 1e-9].to_dict() == pytest.approx(
        {"not invited": -1 / 4, "deadline": -0.5}
    )
    assert "gates" not in far
    assert audit.audit["influence"].isna().all()
    assert audit.summary[["never_heard", "never_invited"]].tolist() == [2, 1]


def test_an_online_table_tells_gates_from_selection():
    """d is online for the first two rounds of four, and is passed over in them."""
    spells = [(name, START, None) for name in "abc"] + [("d", START - 5, START + 7200)]
    audit = audited(
        four_clients(), ROSTER, pd.DataFrame(spells, columns=["client", "start", "end"])
    )
    assert audit.clients["eligible"].tolist() == [4, 4, 4, 2]
    assert audit.clients["after_gates"].tolist() == pytest.approx([3 / 16, 3 / 16, 3 / 8, 1 / 4])
    assert audit.rounds["eligible"].tolist() == [4, 4, 3, 3]
    far = audit.causes.set_index("segment").loc["far"]
    assert far[["gates", "selection"]].tolist() == pytest.approx([-1 / 8, -1 / 8])


def test_a_log_with_everything_gives_back_its_runs_funnel(whole):
    run, *tables = whole
    audit = audited(*tables)
    assert run.rounds[["interrupted", "dropped", "late", "surplus", "abandoned"]].sum().all()
    assert_stages(audit.clients.set_index("name"), run, [*FUNNEL, "selected", "accepted"])
    np.testing.assert_allclose(audit.audit[FUNNEL], run.audit[FUNNEL], rtol=1e-10)
    assert audit.clients["eligible"].tolist() == run.clients["eligible"].tolist()
    shared = audit.rounds.columns.drop("end")
    np.testing.assert_allclose(audit.rounds[shared], run.rounds[shared], atol=1e-6)
    shared = ["round", "client", "segment", "outcome", "effective_weight"]
    pd.testing.assert_frame_equal(audit.updates[shared], run.updates[shared])


@pytest.mark.parametrize(
    "changes",
    [
        {"round.stragglers": "partial", "algorithm.weighting": "population"},
        {"segments.farm.dedicated": {"when": "lagging"}, "round.selection": "stratified"},
        {"segments.farm.relax": {"gates": ["idle"], "when": "lagging"}},
        {"server.lr": {"schedule": "cosine", "peak": 1}, "algorithm.name": "fednova"},
    ],
    ids=["partial", "dedicated", "relaxed", "rates"],
)
def test_so_does_that_of_a_run_with_remedies(plan, changes):
    run = plan(JOB, changes)
    assert_stages(funnel(*exported(run)), run, FUNNEL)


def test_so_does_that_of_a_trained_run_with_cut_uploads(simulate):
    fleet = {"a": {"clients": 6, "availability": 0.7}, "b": {"clients": 3, "labels": [1]}}
    job = {"rounds": 4, "data": {"source": "digits"}, "compression": {"top_k": 0.1}}
    run = simulate(job | {"segments": fleet})
    assert not np.allclose(run.clients["after_upload"], run.clients["after_work"])
    assert_stages(funnel(*exported(run)), run, FUNNEL)


def test_what_can_still_be_known_is_the_same_without_a_column(whole):
    run, log, roster, online = whole
    before_work, before_weighting = FUNNEL[:-2], FUNNEL[:-3]
    for withheld, stages in [
        (["weight"], FUNNEL),  # This run weighs by rows.
        (["ended_at", "steps_done"], FUNNEL),
        (["progress", "steps_done", "weight"], before_work),
    ]:
        found = funnel(log, roster, online, columns=dict.fromkeys(withheld, "none"))
        assert_stages(found, run, stages)
    assert found["after_work"].tolist() == found["after_weighting"].tolist()

    for found in (
        funnel(log, roster),
        funnel(log, roster, online, columns={"selected_at": "none"}),
    ):
        assert_stages(found, run, ["fair_share", "after_weighting", "after_work", "after_upload"])
        assert found["after_gates"].isna().all()
        # These lack only how many rows the eligible clients of each round held.
        stages = before_weighting[2:]
        np.testing.assert_allclose(
            found.groupby("segment", sort=False)[stages].sum(), run.audit[stages], atol=0.02
        )


def test_with_equal_rows_only_the_gates_need_the_online_table(plan):
    run = plan(JOB, {"segments.town.rows": 90})
    assert_stages(funnel(*exported(run)[:2]), run, [s for s in FUNNEL if s != "after_gates"])


@given(
    st.lists(
        st.tuples(
            st.sampled_from("abcd"), st.sampled_from("xyz"), st.integers(0, 9), st.integers(0, 5)
        ),
        min_size=1,
        max_size=30,
    )
)
def test_a_client_is_eligible_while_all_its_gates_are_open(spells):
    log = pd.DataFrame({"round": range(8), "client": "e", "outcome": "complete"})
    gates = {gate for _, gate, *_ in spells}
    rows = [(client, gate, start, start + length) for client, gate, start, length in spells]
    rows += [("e", gate, 0, 99) for gate in gates]
    online = pd.DataFrame(rows, columns=["client", "gate", "start", "end"])
    found = funnel(log.assign(selected_at=log["round"]), None, online)["eligible"]

    def is_open(client, gate, time):
        return any(row[:2] == (client, gate) and row[2] <= time < row[3] for row in rows)

    for client, count in found.items():
        assert count == sum(all(is_open(client, gate, t) for gate in gates) for t in range(8))


def test_weights_that_are_counts_are_scaled_in_each_round():
    rows = [(1, "a", 30), (1, "b", 10), (2, "a", 500), (2, "b", 0)]
    log = pd.DataFrame(rows, columns=["round", "client", "weight"]).assign(outcome="complete")
    assert funnel(log)["after_weighting"].tolist() == [7 / 8, 1 / 8]
    as_given = funnel(log.assign(weight=log["weight"] / 1000))["after_weighting"]
    assert as_given.tolist() == pytest.approx([53 / 54, 1 / 54])


def test_in_an_asynchronous_log_a_client_can_work_twice_in_a_step():
    """In every step, a arrives twice, and b once with work that it began a step earlier."""
    rows = [
        (step, client, 10 * step + began, 10 * step + ended)
        for step in range(1, 9)
        for client, began, ended in [("a", 0, 4), ("a", 4, 8), ("b", -6, 10)]
    ]
    log = pd.DataFrame(rows, columns=["round", "client", "selected_at", "ended_at"])
    found = funnel(pd.concat([log, log[:5]]).assign(outcome="complete"))
    assert found["accepted"].tolist() == [16, 8]
    assert found["after_weighting"].tolist() == pytest.approx([2 / 3, 1 / 3])


def test_an_asynchronous_run_is_not_exported(plan):
    run = plan(quadratic(FLEET, rounds=3), {"algorithm.name": "fedbuff"})
    with pytest.raises(raysim.InputError, match="is asynchronous"):
        raysim.export_log(run)


@pytest.mark.slow
def test_the_command_needs_neither_ray_nor_torch(whole):
    _, log, roster, online = whole
    line = [sys.executable, "-X", "importtime", "-m", "raysim", "audit", log]
    result = subprocess.run(
        [*line, "--roster", roster, "--online", online], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-2000:]
    imported = {line.rpartition("| ")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"pandas", "ray", "torch"} == {"pandas"}
    audit = raysim.load("runs/audit")
    assert " ".join(audit.info["finding"]) in " ".join(result.stdout.split())
    page = (audit.path / "report.html").read_text()
    assert page.count("<img") == 3
    assert "The fitted job beside the log" in page
    assert command("report", audit.path, "--out", "again.html").exit_code == 0
    assert (audit.path.parent.parent / "again.html").read_text() == page
