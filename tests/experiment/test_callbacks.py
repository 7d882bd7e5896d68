"""Callbacks, and stopping at a target accuracy."""

import os

import pandas as pd
import pytest

import raysim
from raysim.experiment.callbacks import as_one
from raysim.job.load import load_job
from tests.support import assert_same_results, in_process, quadratic, resume_on, w

JOB = quadratic({"a": {"clients": 2, "target": [2, 6]}}, rounds=9, local={"lr": 0.5, "steps": 1})
both_backends = pytest.mark.parametrize(
    "where", ["simulate", pytest.param("on_ray", marks=pytest.mark.xdist_group("ray"))]
)


@both_backends
def test_they_see_each_row_of_the_table_in_the_calling_process(request, where):
    rows, pids = [], set()
    callbacks = [rows.append, lambda row: pids.add(os.getpid()), lambda row: 17]
    run = request.getfixturevalue(where)(JOB, {"evaluate.every": 4}, callbacks=callbacks)
    seen, table = pd.DataFrame(rows), run.rounds
    others = table.columns.drop(["wall_seconds", "dedicated"])
    assert (list(seen), pids) == (list(table), {os.getpid()})
    pd.testing.assert_frame_equal(seen[others], table[others], check_exact=True)


@both_backends
def test_one_that_returns_true_makes_that_round_the_last_and_it_is_evaluated(request, where):
    run = request.getfixturevalue(where)(JOB, callbacks=[lambda row: row["round"] == 3])
    assert (run.status, run.info["ended_early"]) == ("finished", "A callback stopped it.")
    assert (len(run.rounds), w(run)) == (3, 3.5)
    assert run.summary["test_loss"] == pytest.approx((1.5**2 + 2.5**2) / 4)


@both_backends
def test_one_that_raises_fails_the_run_and_nothing_is_lost(request, folders, simulate, where):
    with pytest.raises(raysim.RunError, match="callback failed in round 4: ZeroDivisionError"):
        request.getfixturevalue(where)(JOB, callbacks=[lambda row: 1 / (4 - row["round"])])
    assert (raysim.load("run-0").status, len(raysim.load("run-0").rounds)) == ("failed", 3)
    assert w(resume_on(in_process(2), "run-0")) == w(simulate(JOB, hosts=2))


def test_a_run_that_a_callback_stopped_can_go_on(simulate):
    often, rows = {"evaluate.every": 1}, []
    cut = simulate(JOB, often, callbacks=[lambda row: row["round"] == 3])
    resumed = resume_on(in_process(), cut.path, callbacks=[rows.append])
    assert [row["round"] for row in rows] == [4, 5, 6, 7, 8, 9]
    assert_same_results(resumed, simulate(JOB, often))
    assert resumed.info["ended_early"] is None


def test_a_round_that_is_played_again_after_a_fault_is_not_shown_twice():
    seen = []
    callback = as_one([lambda row: seen.append(row["round"]) or row["round"] == 3])
    assert [callback({"round": n}) for n in (1, 2, 1, 2, 3, 2, 3)] == [0, 0, 0, 0, 1, 0, 1]
    assert seen == [1, 2, 3]


def test_plans_and_sweeps_have_them_too():
    rows = []
    keys = {"callbacks": [rows.append, lambda row: row["round"] == 2], "progress": False}
    assert len(raysim.plan(JOB, **keys).rounds) == 2
    raysim.sweep(JOB, vary={"local.lr": [0.1]}, seeds=2, plan=True, **keys)
    labels = [(row["local.lr"], row["seed"], row["round"]) for row in rows[2:]]
    assert labels == [(0.1, 0, 1), (0.1, 0, 2), (0.1, 1, 1), (0.1, 1, 2)]


def test_a_run_stops_at_the_first_evaluation_that_reaches_its_target(simulate):
    changes = {"rounds": 40, "evaluate": {"every": 3, "target_accuracy": 0.7}}
    whole = simulate("phones", changes)
    first = int(whole.rounds.query("test_accuracy >= 0.7")["round"].min())
    run = simulate("phones", changes | {"evaluate.stop_at_target": True, "audit.twins": ["ideal"]})
    assert 3 < len(run.rounds) == len(run.twins["ideal"].rounds) == first < 40
    assert run.summary["seconds_to_target"] == whole.summary["seconds_to_target"]
    assert f"target_accuracy, 0.7, in round {first}" in run.info["ended_early"]
    assert_same_results(run, simulate("phones", changes | {"rounds": first}))


def test_a_run_that_reached_its_target_goes_no_further_when_it_is_resumed(simulate):
    keys = {"every": 3, "target_accuracy": 0.7, "stop_at_target": True}
    expected, run = (simulate("phones", {"rounds": 40, "evaluate": keys}) for _ in range(2))
    assert_same_results(resume_on(in_process(), run.path, {"rounds": 50}), expected)


@pytest.mark.parametrize(
    ("keys", "said"),
    [({}, "needs evaluate.target_accuracy"), ({"target_accuracy": 0.5, "every": 0}, "evaluations")],
)
def test_a_stop_that_could_never_come_is_refused(keys, said):
    with pytest.raises(raysim.InputError, match=f"evaluate.stop_at_target: .*{said}"):
        load_job(JOB, {"evaluate": keys | {"stop_at_target": True}})
