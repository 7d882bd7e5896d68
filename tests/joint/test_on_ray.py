"""Sites as real actors, on both clocks."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import ray
import tomli_w

import raysim
from raysim.cluster.actors.sites import SiteActors
from tests.joint.federation import (
    UNRELIABLE,
    PooledModel,
    assert_identical,
    heard_in,
    job,
    outcomes,
    train,
)
from tests.support import needs_psi

pytestmark = pytest.mark.slow  # Each actor takes seconds to load torch.

CHANGES = UNRELIABLE | {"round.absent": "stale", "matching": "psi"}


@needs_psi
def test_actors_give_the_bits_that_one_process_gives(shared_ray):
    keys = job(rounds=6, compare=["absences"])
    run = train(keys, CHANGES, actors=None)
    assert run.info["actors"] == 3
    assert_identical(run, train(keys, CHANGES))


def test_on_the_wall_clock_a_late_site_is_cut_off_and_is_heard_once_it_has_time(shared_ray):
    """Waiting for one output of the scanner would take over an hour."""
    keys = job(rounds=3, clock="wall", time_scale=0.4)
    changes = {
        "round.deadline": {"from_round": {"1": 2, "3": 4}},
        "sites.lab.seconds_per_step": 3,
        "sites.scan.seconds_per_step": 10_000,
        "sites.clinic.seconds_per_step": 0.1,
    }
    run = raysim.resume(train(keys, changes, actors=None).path, {"rounds": 4})
    assert outcomes(run, "lab") == ["late", "late", "complete", "complete"]
    assert outcomes(run, "scan") == ["late"] * 4
    assert run.info["actors"] == 3
    PooledModel(keys, {"clock": "virtual"}).fit(heard_in(run)).assert_is_the_model_of(run)


def test_on_the_wall_clock_real_work_that_outlasts_the_deadline_is_late(shared_ray):
    """The deadline is two nanoseconds of real time. On the virtual clock nobody would miss it."""
    run = train(job(rounds=3, clock="wall", time_scale=1e-9, round={"deadline": 2}), actors=None)
    assert run.sites["late"].tolist() == [3, 0, 3]
    assert "In 6 cases the real machine took longer" in run.info["notes"][0]


@needs_psi
def test_a_lost_actor_fails_the_run_and_a_resume_makes_it_whole(shared_ray):
    real = SiteActors.send

    def send(sites, site, method, *arguments):
        if method == "step" and arguments[0] > 5:
            ray.kill(sites.actor("clinic"))
        return real(sites, site, method, *arguments)

    changes = CHANGES | {"checkpoint_every": 0, "rounds": 30}
    with mock.patch.object(SiteActors, "send", send), pytest.raises(raysim.RunError, match="lost"):
        raysim.train_jointly(job(), "out", changes, progress=False)
    assert raysim.load("out").status == "failed"
    assert_identical(raysim.resume("out", actors=0), train(job(), changes))


def test_ctrl_c_at_the_terminal_leaves_a_run_that_resumes():
    Path("job.toml").write_text(tomli_w.dumps(keys := job(rounds=10**6, checkpoint_every=0.2)))
    line = [sys.executable, "-m", "raysim", "joint", "job.toml", "--out", "out"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True) as child:
        while not Path("out/sites.parquet").exists():
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.05)
        os.killpg(child.pid, signal.SIGINT)
        said = child.communicate()[1]
    assert (child.returncode, raysim.load("out").status) == (130, "interrupted"), said
    assert "To continue: raysim resume" in said
    longer = {"rounds": len(raysim.load("out").rounds) + 3}
    assert_identical(raysim.resume("out", longer, actors=0), train(keys, longer))
