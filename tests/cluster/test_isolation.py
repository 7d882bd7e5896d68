"""The real command with a Ray of its own, in a network that has nothing but loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import ray

import raysim
from tests.support import w

# As the installed command runs: -P keeps the current folder off the path.
RAYSIM = [sys.executable, "-P", "-m", "raysim"]
ENDLESS = ["phones", "--set", "rounds=1000000", "--actors", "1"]
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.fixture(scope="module")
def unshare():
    for command in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if shutil.which("unshare") and subprocess.run([*command, "true"]).returncode == 0:
            return command
    pytest.skip("network namespaces are not allowed here")


@pytest.fixture
def watched(unshare, tmp_path):
    def run(scenario, *arguments):
        home = tmp_path / "home"
        home.mkdir()
        with tempfile.TemporaryDirectory(dir="/tmp", prefix="t") as scratch:
            plain = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
            watcher = [*unshare, sys.executable, Path(__file__).with_name("watched.py"), scenario]
            result = subprocess.run(
                [*watcher, *RAYSIM, "run", *arguments, "--out", "out"],
                env=plain | {"HOME": str(home), "TMPDIR": scratch},
                capture_output=True,
                text=True,
                timeout=300,
            )
            assert result.returncode == 0, result.stderr
            assert not list(Path(scratch).glob("r*"))
        report, output = json.loads(result.stdout), Path("output.txt").read_text()
        assert report["left"] == []
        assert report["unroutable"] == 0
        assert set() < set(report["listening"]) <= LOOPBACK
        assert not list(home.iterdir())
        assert "Traceback" not in output
        return report["status"], output

    return run


def test_the_hospitals_job_keeps_to_itself_with_an_actor_each(watched):
    Path("statistics.py").write_text("raise SystemExit('a user file shadowed a module')")
    status, output = watched("succeed", "hospitals", "--set", "time_scale=0.1")
    run = raysim.load("out")
    assert (status, run.status) == (0, "finished")
    assert w(run) == pytest.approx(0.6046875)
    assert [actor.get("clients") for actor in run.info["actors"]] == [None, 1, 1, 1, 1]
    assert "Results are in out" in output


@pytest.mark.slow
def test_the_phones_job_shows_the_rural_segment_left_out(watched):
    status, output = watched("succeed", "phones")
    run = raysim.load("out")
    shares = run.clients.groupby("segment")[["fair_share", "effective_weight"]].sum()
    shares /= shares.sum()
    accuracy = run.segments.tail(2).set_index("segment")["test_accuracy"]
    assert (status, run.info["trainer"]) == (0, "stacked")
    assert shares.loc["rural", "fair_share"] == pytest.approx(0.3, abs=0.01)
    assert shares.loc["rural", "effective_weight"] < 0.1
    assert accuracy["urban"] > max(0.9, accuracy["rural"] + 0.1)
    assert "round 300/300" in output
    assert f"{accuracy['rural']:.3f}" in output


@pytest.mark.parametrize(
    "scenario",
    [
        "interrupt",
        pytest.param("terminate", marks=pytest.mark.slow),
        pytest.param("hang-up", marks=pytest.mark.slow),
    ],
)
def test_ctrl_c_and_its_like_keep_the_finished_rounds(watched, scenario):
    status, output = watched(scenario, *ENDLESS)
    run = raysim.load("out")
    assert (status, run.status) == (130, "interrupted")
    assert run.clients["selected"].sum() == run.rounds["selected"].sum() == len(run.updates) > 0
    assert (run.path / "model.safetensors").exists()
    assert "Interrupted" in output
    assert "raysim resume out" in output
    assert (run.path / "checkpoint" / f"round-{len(run.rounds):09}").is_dir()


@pytest.mark.slow
def test_ctrl_c_while_ray_starts(watched):
    assert watched("interrupt-early", *ENDLESS)[0] == 130


@pytest.mark.slow
def test_a_lost_actor_is_replaced_and_nothing_is_left_behind(watched):
    status, output = watched(
        "lose-actor", "phones", "--set", "rounds=2000", "--set", "audit.twins=[]"
    )
    run = raysim.load("out")
    assert (status, run.status) == (0, "finished")
    assert run.rounds["round"].tolist() == list(range(1, 2001))
    assert "A client actor was lost" in output


@pytest.mark.slow
def test_threads_take_turns_with_the_private_ray(unshare):
    script = """
from concurrent.futures import ThreadPoolExecutor
import raysim
def run(out):
    return raysim.run("hospitals", out, {"clock": "virtual"}, actors=1, progress=False).status
print(*ThreadPoolExecutor().map(run, "ab"))
"""
    watcher = [*unshare, sys.executable, Path(__file__).with_name("watched.py"), "succeed"]
    result = subprocess.run([*watcher, sys.executable, "-c", script], capture_output=True)
    assert json.loads(result.stdout)["left"] == []
    assert "finished finished" in Path("output.txt").read_text()


@pytest.mark.usefixtures("shared_ray")
def test_ray_keeps_to_loopback_where_there_is_a_lan_too():
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    processes = psutil.Process().children(recursive=True)
    ours = {process.pid for process in processes}
    sockets = [each for each in psutil.net_connections() if each.pid in ours]
    assert set() < {each.laddr.ip for each in sockets} <= LOOPBACK
