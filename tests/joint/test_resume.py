"""A run that was stopped, killed or extended equals one that was not."""

import shutil
import signal
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import raysim
from raysim.joint.sites.training import TrainingSite
from raysim.results.locks import sole_caller
from tests.joint.federation import UNRELIABLE, assert_identical, job, plan, train
from tests.support import command

CHANGES = UNRELIABLE | {"round.absent": "stale", "evaluate.every": 4, "compare": ["absences"]}


def resume(path, overrides=None, **others):
    return raysim.resume(path, overrides, progress=False, **others)


def at_call(method, count, action):
    """Do something just after a site's method has been called so many times."""
    real, calls = getattr(TrainingSite, method), []

    def counted(site, *arguments):
        calls.append(result := real(site, *arguments))
        if len(calls) == count:
            action()
        return result

    return mock.patch.object(TrainingSite, method, counted)


def test_an_extended_run_is_the_longer_run():
    short = train(job(rounds=7), CHANGES)
    assert short.rounds["test_loss"].notna().tolist() == [at in (4, 7) for at in range(1, 8)]
    assert_identical(resume(short.path, {"rounds": 12}), train(job(), CHANGES))
    assert [each.name for each in (short.path / "checkpoint").iterdir()] == ["round-000000012"]


# The first is between the label site's step and the others'. The second is in measuring a cost.
@pytest.mark.parametrize(("steps", "is_cut_short"), [(5, True), (15, False)])
def test_ctrl_c_saves_a_run_that_resumes_to_the_same_bits(steps, is_cut_short):
    with (
        at_call("step", steps, lambda: signal.raise_signal(signal.SIGINT)),
        pytest.raises(KeyboardInterrupt) as stop,
    ):
        raysim.train_jointly(job(), "my run", CHANGES, actors=0, progress=False)
    stopped = raysim.load("my run")
    assert stop.value.__notes__ == [f"To continue: raysim resume '{stopped.path}'"]
    assert (stopped.status, len(stopped.rounds) < 12) == ("interrupted", is_cut_short)
    assert stopped.finding.endswith("measured when the run finishes.")
    assert_identical(resume("my run"), train(job(), CHANGES))


@pytest.mark.slow
@pytest.mark.parametrize(("method", "count"), [("step", 1), ("learn", 6), ("save", 8)])
def test_a_killed_run_resumes_from_its_last_whole_checkpoint(method, count):
    changes = CHANGES | {"checkpoint_every": 0 if count > 1 else 30, "compare": [], "rounds": 8}
    with at_call(method, count, lambda: shutil.copytree("out", "killed")):
        whole = raysim.train_jointly(job(), "out", changes, actors=0, progress=False)
    assert raysim.load("killed").status == "running"
    assert len(raysim.load("killed").rounds) < 8
    assert_identical(resume("killed"), whole)


@pytest.mark.slow
def test_a_moved_table_is_followed_and_a_changed_one_refused():
    keys = job(rounds=3)
    run, expected = train(keys), train(keys, {"rounds": 5})
    table = pd.read_parquet(moved := Path(keys["sites"]["lab"]["path"]).rename("moved.parquet"))
    table.assign(a=table.a + 1).to_parquet("changed.parquet")
    with pytest.raises(raysim.InputError, match=r"sites.lab: .* have changed"):
        resume(run.path, {"rounds": 5, "sites.lab.path": "changed.parquet"})
    assert (run.status, run.job["rounds"], len(run.predictions)) == ("finished", 3, 8)
    assert_identical(resume(run.path, {"rounds": 5, "sites.lab.path": moved}), expected)


@pytest.mark.slow
def test_what_a_resume_cannot_do_is_refused_and_the_run_is_kept():
    Path("on.csv").write_text("client,start,end\nlab,0,99\n")
    run = train(job(rounds=3), {"sites.lab.trace.path": "on.csv"})
    before = {file: file.read_bytes() for file in run.path.rglob("*.*") if file.is_file()}

    def refused(*words):
        result = command("resume", run.path, *words)
        assert result.exit_code == 2
        return result.stderr

    assert "may change only rounds" in refused("--set", "training.lr=1")
    assert "at least the 3" in refused("--set", "rounds=2")
    assert "only be given a longer duration" in refused("--set", "duration=2")
    assert "address: does not apply to joint" in refused("--address", "local")
    with sole_caller(run.path):
        assert "still going on" in refused()
    saved = run.path / "checkpoint/round-000000003"
    for file, old, new, said in [
        (saved / "site-2.safetensors", b"weights", b"weighty", "is missing or damaged"),
        (saved / "caller.safetensors", b"complete", b"complute", "is damaged"),
        (run.path / "job.toml", b"seed = 0", b"seed = 1", "has been edited"),
        (run.path / "joint.json", b'version": 1', b'version": 2', "reads up to 1"),
        (Path("on.csv"), b"99", b"98", "a trace or a capacity table has changed"),
    ]:
        file.write_bytes((content := file.read_bytes()).replace(old, new))
        assert said in refused("--set", "rounds=4")
        file.write_bytes(content)
    assert command("resume", run.path).exit_code == 0
    assert {file: file.read_bytes() for file in before} == before
    assert "is a plan" in command("resume", plan(job()).path).stderr
