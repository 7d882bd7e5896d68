"""`--actors 0`: the engine in the calling process."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import raysim
from raysim.cluster.backend import RayBackend
from raysim.job.schema.cluster import Resources
from tests.support import assert_same_results, in_process, quadratic, run_on, w

RAYSIM = [sys.executable, "-m", "raysim"]
SHORT = {"rounds": 4, "evaluate.every": 2}
CASES = {
    "plain": ("phones", SHORT),
    "scaffold, looped": ("phones", SHORT | {"algorithm.name": "scaffold", "local.trainer": "loop"}),
    "fedbuff": ("uplink", SHORT | {"algorithm.name": "fedbuff", "compression.bits": 4}),
    "private, ditto": ("private", SHORT | {"algorithm.name": "ditto"}),
    "the wall clock": ("hospitals", {"time_scale": 0.2}),
}


@pytest.fixture(scope="module")
def one_actor(shared_ray):
    with RayBackend(Resources(actors=1, cpus_per_actor=1)) as backend:
        yield backend


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_tables_and_weights_of_one_actor(one_actor, folders, name):
    here, there = (run_on(each, *CASES[name], next(folders)) for each in (in_process(), one_actor))
    assert_same_results(here, there)


@pytest.mark.slow
def test_a_run_and_its_resume_never_import_ray_and_leave_torch_as_it_was():
    code = (
        "import sys, torch, raysim; torch.set_num_threads(3); "
        "run = raysim.run('hospitals', 'out', {'clock': 'virtual'}, actors=0); "
        "run = raysim.resume('out', {'rounds': 2}); "
        "print(len(run.rounds), 'ray' in sys.modules, torch.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2 False 3\n"
    assert Path("out/report.html").exists()


DEBUGGED = """import raysim
class Mine(raysim.Rule):
    linear = False
    def upload(self, update, local):
        if local.number == 2:
            breakpoint()
        return update
"""


@pytest.mark.slow
@pytest.mark.parametrize(("last", "status", "rounds"), [("continue", 0, 3), ("quit", 130, 1)])
def test_the_debugger_stops_in_a_users_rule(monkeypatch, last, status, rounds):
    monkeypatch.setenv("PYTHONBREAKPOINT", "ray.util.rpdb.set_trace")  # as `ray.init` leaves it
    Path("mine.py").write_text(DEBUGGED)
    keys = ["clock=virtual", "rounds=3", "algorithm.name=mine.py:Mine"]
    done = subprocess.run(
        [
            *RAYSIM,
            "run",
            "hospitals",
            "--actors",
            "0",
            "--out",
            "out",
            *(f"--set={k}" for k in keys),
        ],
        input=f"p sorted(local.clients.tolist()), 6 * 7\n{last}\n",
        capture_output=True,
        text=True,
    )
    assert "-> return update\n(Pdb) ([0, 1, 2, 3], 42)" in done.stdout
    run = raysim.load("out")
    assert (done.returncode, len(run.rounds), run.rounds["failed"].sum()) == (status, rounds, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_which_then_resumes(simulate, number):
    job = quadratic({"a": {"clients": 3, "target": [1, 2, 6]}}, rounds=9, local={"lr": 0.1})

    def interrupt(row):
        if row["round"] == 4:
            signal.raise_signal(number)

    with pytest.raises((KeyboardInterrupt, SystemExit)):
        raysim.run(job, "out", callbacks=[interrupt], actors=0, progress=False)
    assert (raysim.load("out").status, len(raysim.load("out").rounds)) == ("interrupted", 4)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_results(raysim.resume("out", progress=False), simulate(job))


def test_the_wall_clock_is_really_waited_for(simulate):
    began = time.monotonic()
    run = simulate("hospitals", {"time_scale": 0.05, "rounds": 2})
    assert time.monotonic() - began >= 0.05 * run.rounds["end"].iloc[-1] > 0.5
    assert w(run) == pytest.approx(w(simulate("hospitals", {"clock": "virtual", "rounds": 2})))


def test_what_needs_a_cluster_is_refused():
    with pytest.raises(raysim.InputError, match="address: needs Ray"):
        raysim.run("phones", actors=0, address="head:6379")
    if not torch.cuda.is_available():
        Path("gpu.toml").write_text("gpus_per_actor = 1")
        with pytest.raises(raysim.InputError, match="finds no GPU"):
            raysim.run("phones", actors=0, cluster="gpu.toml")
