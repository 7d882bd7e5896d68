"""A sweep's runs on workers, several at once."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import raysim
from raysim.experiment.batch import sharing
from raysim.results import checkpoint
from raysim.util.machine import GIB
from tests.cluster.nodes import until
from tests.support import assert_same_results, command, quadratic, w, weights

# Each round halves the way to 8, or with local.lr = 0.25 goes a quarter of it.
JOB = quadratic({"a": {"clients": 2, "target": 8.0}}, rounds=6, local={"lr": 0.5, "steps": 1})
RATES = {"local.lr": [0.5, 0.25]}
ENDS = [8 * (1 - 0.5**6), 8 * (1 - 0.75**6)]
on_ray = pytest.mark.usefixtures("shared_ray")


def swept(job=JOB, out="out", **keys):
    return raysim.sweep(job, out, **{"parallel": 2, "report": False, "progress": False} | keys)


def hosts(sweep):
    """For each run, the processes that it ran in."""
    return [tuple(actor["pid"] for actor in run.info["actors"]) for run in sweep.runs]


def running(folder="out"):
    return [raysim.load(file.parent) for file in sorted(Path(folder).glob("*/run.json"))]


@on_ray
@pytest.mark.slow
def test_timelines_are_the_same_however_many_run_together():
    keys = {"overrides": {"rounds": 8, "audit.twins": []}, "seeds": 2}
    keys["vary"] = {"round.selection": ["uniform", "power-of-choice"]}
    together, singly = swept("phones", parallel=3, **keys), swept("phones", "1", parallel=1, **keys)
    assert len(set(hosts(together))) == 3
    timeline = ["round", "client", "outcome", "seconds", "steps_done", "weight"]
    for run, other in zip(together.runs, singly.runs, strict=True):
        pd.testing.assert_frame_equal(run.updates[timeline], other.updates[timeline])
        for name, value in weights(other).items():
            np.testing.assert_allclose(weights(run)[name], value, atol=1e-5)
        if "power-of-choice" in run.name:  # Rounding could change whom it chooses.
            assert_same_results(run, other)
        else:
            assert len(other.info["actors"]) > 2


@on_ray
def test_callbacks_run_in_the_caller_and_a_failure_stops_only_its_own_run():
    seen = defaultdict(list)

    def callback(row):
        assert threading.current_thread() is threading.main_thread()
        seen[row["local.lr"]].append(row["round"])
        if (row["local.lr"], row["round"]) == (0.1, 2):
            raise ValueError("no more")
        return (row["local.lr"], row["round"]) == (0.25, 3)

    expected = r"2 of 4 runs .*\n.*0\.1.*round 2: ValueError: no more(?s:.*)\n.*1e\+300.*diverged"
    with pytest.raises(raysim.RunError, match=expected):
        swept(vary={"local.lr": [0.1, 1e300, 0.5, 0.25]}, callbacks=callback)
    assert [seen[rate] for rate in (0.1, 0.5, 0.25)] == [[1, 2], [1, 2, 3, 4, 5, 6], [1, 2, 3]]
    assert [w(run) for run in raysim.load("out").runs] == [ENDS[0], 8 * (1 - 0.75**3)]
    assert sorted(run.status for run in running()) == ["failed"] * 2 + ["finished"] * 2


@on_ray
def test_ctrl_c_saves_every_run_and_the_same_command_goes_on():
    job, reached = JOB | {"rounds": 100_000}, {}

    def interrupt(row):
        reached[row["local.lr"]] = row["round"]
        if len(reached) == 2 and min(reached.values()) >= 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        swept(job, vary=RATES, callbacks=interrupt)
    saved = {run.job["local"]["lr"]: len(run.rounds) for run in running()}
    assert [run.status for run in running()] == ["interrupted"] * 2
    assert all(reached[rate] - 1 <= saved[rate] <= reached[rate] for rate in reached)

    rows = []
    sweep = swept(job, vary=RATES, callbacks=[rows.append, lambda row: True])
    assert {row["local.lr"]: row["round"] - 1 for row in rows} == saved
    ends = [8 * (1 - (1 - rate) ** (saved[rate] + 1)) for rate in RATES["local.lr"]]
    assert [w(run) for run in sweep.runs] == pytest.approx(ends)
    assert len(running()) == 2


@on_ray
def test_a_run_outlives_its_worker():
    rounds = []

    def kill(row):
        if row["local.lr"] == 0.5:
            rounds.append(row["round"])
        if rounds == [1, 2, 3] and row["local.lr"] == 0.5:
            (run,) = [run for run in running() if run.job["local"]["lr"] == 0.5]
            os.kill(run.info["actors"][0]["pid"], signal.SIGKILL)

    sweep = swept(vary=RATES, callbacks=kill)
    assert [w(run) for run in sweep.runs] == pytest.approx(ENDS)
    assert rounds == sweep.runs[0].rounds["round"].tolist() == [1, 2, 3, 4, 5, 6]
    assert [len(run.info.get("losses", [])) for run in sweep.runs] == [1, 0]


@on_ray
@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"), [("os._exit(1)", "was killed"), ("time.sleep(999)", "hang_timeout")]
)
def test_a_run_that_keeps_losing_its_worker_fails_alone(fault, said, monkeypatch):
    monkeypatch.setattr("raysim.cluster.workers.pool.MOST_LOSSES", 2)
    Path("bad.py").write_text(
        "import os, time, raysim\n"
        "class Bad(raysim.Rule):\n"
        "    def step(self, update, state):\n"
        f"        if any(w.startswith('ray::') for w in open('/proc/self/cmdline')): {fault}\n"
        "        return update\n"
    )
    Path("cluster.toml").write_text("hang_timeout = 4")
    with pytest.raises(raysim.RunError, match=f"1 of 2 runs(?s:.*){said}.*2 lost processes"):
        swept(vary={"algorithm.name": ["bad.py:Bad", "fedavg"]}, cluster="cluster.toml")
    assert [w(run) for run in raysim.load("out").runs] == ENDS[:1]


@on_ray
@pytest.mark.slow
def test_a_module_a_rule_and_a_data_function_reach_the_workers():
    class Halve(raysim.Rule):
        def step(self, update, state):
            return update / 2

    def rows(client):
        return np.ones((4, 1), "float32"), np.full((4, 1), 2.5 + 3 * client, "float32")

    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    job = {"rounds": 1, "segments": {"a": {"clients": 2}}, "local": {"steps": 1}}
    objects = {"model": model, "data": rows, "rules": [Halve()]}
    sweep = swept(job, vary=RATES, loss=lambda out, y: ((out - y) ** 2).mean() / 2, **objects)
    assert [weights(run)["weight"].item() for run in sweep.runs] == [4 * 0.5 / 2, 4 * 0.25 / 2]
    assert all(len(each) == 1 and each != (os.getpid(),) for each in hosts(sweep))


@pytest.mark.parametrize("where", [{"actors": 0}, pytest.param({}, marks=pytest.mark.slow)])
def test_a_twin_that_runs_share_is_trained_once_and_each_has_a_copy(where, request):
    if not where:
        request.getfixturevalue("shared_ray")
    job = JOB | {"audit": {"twins": ["ideal"]}}
    swept(job, vary=RATES | {"segments.a.dropout": [0.3, 0.6]}, **where)
    sweep = swept(job, vary=RATES | {"segments.a.dropout": [0.9]}, **where)
    moved = [raysim.load(shutil.move(run.path, f"moved-{at}")) for at, run in enumerate(sweep.runs)]
    shutil.rmtree("out")
    by_rate = defaultdict(set)
    for run in moved:
        twin, rate = run.twins["ideal"], run.job["local"]["lr"]
        assert w(twin) == pytest.approx(8 * (1 - (1 - rate) ** 6))
        by_rate[rate].add(tuple(twin.rounds["wall_seconds"]))  # as good as a serial number
    assert (len(moved), [len(each) for each in by_rate.values()]) == (6, [1, 1])


@on_ray
@pytest.mark.slow
def test_many_plans_go_to_workers_with_their_reports_and_summaries(capsys):
    job = quadratic({"a": {"clients": 5}, "b": {"clients": 5, "availability": 0.4}}, rounds=9)
    Path("cluster.toml").write_text("cpus = 2")
    keys = {"parallel": "auto", "report": True, "progress": True, "cluster": "cluster.toml"}
    sweep = swept(job, seeds=12, plan=True, **keys)
    assert "12 runs, 2 at a time" in capsys.readouterr().err
    singly = swept(job, "singly", seeds=12, plan=True, parallel=1)
    pd.testing.assert_frame_equal(sweep.updates, singly.updates, check_exact=True)
    pd.testing.assert_frame_equal(sweep.summary, singly.summary, check_exact=True)
    assert all("This is a plan" in (run.path / "report.html").read_text() for run in sweep.runs)


@on_ray
@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "changes", "reason"),
    [
        ("actors = 2", {}, "the number of actors is given"),
        ("gpus_per_actor = 0.5", {}, "the actors have GPUs"),
        ("", {"clock": "wall", "time_scale": 0.001}, "the wall clock measures real time"),
    ],
)
def test_runs_that_cannot_share_go_one_at_a_time_on_actors(keys, changes, reason, capsys):
    Path("cluster.toml").write_text(keys)
    sweep = swept(JOB | changes, vary=RATES, cluster="cluster.toml", progress=True)
    assert f"2 runs go one at a time, as {reason}." in capsys.readouterr().err
    assert [w(run) for run in sweep.runs] == pytest.approx(ENDS)
    (shared,) = set(hosts(sweep))
    assert len(shared) == 3


@on_ray
@pytest.mark.slow
def test_no_more_run_at_once_than_the_memory_holds(monkeypatch):
    # 1 GiB is kept for Ray, and a worker with so small a job counts as just over half of one.
    monkeypatch.setattr("raysim.cluster.runtime.nodes.free_memory", lambda: 2.2 * GIB)
    assert len(set(hosts(swept(seeds=6, parallel=6)))) <= 2


def test_a_report_that_was_left_out_can_be_drawn_later():
    assert command("sweep", "hospitals", "--plan", "--no-report", "--out", "out").exit_code == 0
    (run,) = raysim.load("out").runs
    assert not (run.path / "report.html").exists()
    assert command("report", run.path).exit_code == 0
    assert "This is a plan" in (run.path / "report.html").read_text()


@pytest.mark.parametrize("given", [0, -1, "many", 1.5, True, None])
def test_parallel_must_be_auto_or_a_count(given):
    with pytest.raises(raysim.InputError, match='--parallel: must be "auto" or a whole number'):
        swept(parallel=given)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_process_and_goes_on_from_its_checkpoints():
    Path("cluster.toml").write_text("checkpoint_every = 0.1")
    changes = {"rounds": 100_000, "audit.twins": []}
    words = "sweep phones --seeds 2 --parallel 2 --cluster cluster.toml --out out"
    words += " --set rounds=100000 --set audit.twins=[]"
    caller = subprocess.Popen([sys.executable, "-m", "raysim", *words.split()])
    try:
        until(lambda: len({*Path("out").glob("*/checkpoint/round-*")}) >= 2, caller)
        until(lambda: all(checkpoint.latest(run.path) for run in running()), caller)
        family = psutil.Process(caller.pid).children(recursive=True)
        with pytest.raises(raysim.InputError, match="this sweep is still going on"):
            swept("phones", overrides=changes, seeds=2, actors=0)
    finally:
        caller.kill()
        caller.wait()
    until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))
    saved = [checkpoint.round_of(checkpoint.latest(run.path)) for run in running()]
    sweep = swept("phones", overrides=changes, seeds=2, actors=0, callbacks=lambda row: True)
    assert [run.rounds["round"].tolist() for run in sweep.runs] == [
        list(range(1, last + 2)) for last in saved
    ]


@on_ray
@pytest.mark.slow
def test_the_last_run_of_a_sweep_that_was_cut_short_rounds_as_it_would_have():
    keys = {"overrides": {"rounds": 20, "audit.twins": []}, "seeds": 3}
    whole = swept("phones", "whole", **keys)
    shutil.copytree("whole", "out")
    shutil.rmtree(Path("out", whole.runs[-1].path.name))
    assert_same_results(swept("phones", **keys).runs[-1], whole.runs[-1])
    # A run that is added by itself has all the CPUs, on client actors beside a driver.
    added = swept("phones", **keys | {"seeds": 4}).runs[-1]
    assert added.info["actors"][0]["role"] == "driver"


@on_ray
@pytest.mark.slow
def test_runs_that_went_one_at_a_time_for_want_of_memory_continue_so(monkeypatch):
    with monkeypatch.context() as scarce:
        scarce.setattr(sharing, "worker_bytes", lambda *_: 10_000 * GIB)
        first = swept(seeds=2)
    for run in first.runs:
        shutil.rmtree(run.path)
    assert [run.info["actors"][0]["role"] for run in swept(seeds=2).runs] == ["driver"] * 2
