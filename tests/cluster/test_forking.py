"""The private Ray's quick start, which rests on Ray's private names. These notice a change."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
import torch

import raysim
from raysim.cluster.runtime.private_names import TESTED_RELEASE
from tests.support import w

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")

# A run on a Ray of its own, and then what is left of that.
SCRIPT = """
import os, psutil, sys, tempfile, raysim
from pathlib import Path
def parents(row):
    pids = [actor["pid"] for actor in raysim.load("out").info["actors"]]
    print(*{{psutil.Process(pid).parent().name() for pid in pids}}, end=" ")
def run():
    keys = {{"clock": "virtual"}}
    raysim.run("hospitals", "out", keys, actors=2, progress=False, callbacks=[parents])
{}
print("left:", psutil.Process().children(recursive=True))
"""


def output_of(lines):
    done = subprocess.run([sys.executable, "-c", SCRIPT.format(lines)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def ours(word):
    """This process's descendants that have this word in their command."""
    family = psutil.Process().children(recursive=True)
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if each in family and word in (each.info["cmdline"] or ())
    ]


@pytest.fixture
def new_actor(shared_ray):
    class Caller:
        def call(self, function):
            return function()

    made = []

    def new(**options):
        made.append(actor := ray.remote(Caller).options(num_cpus=0, **options).remote())
        return lambda function: ray.get(actor.call.remote(function))

    yield new
    for actor in made:
        ray.kill(actor)


def test_this_release_of_ray_has_been_tried():
    """If not, name it in forking/handle.py and see that tests/cluster passes, slow tests too."""
    assert ray.__version__.split(".")[:2] == TESTED_RELEASE.split(".")


def test_workers_are_forks_of_one_quiet_process_that_has_torch(new_actor):
    first, second = new_actor(), new_actor()
    assert first(lambda: "raysim.engine.simulation" in sys.modules)
    server = psutil.Process(first(os.getppid))
    assert second(os.getppid) == server.pid
    assert server.ppid() == os.getpid()
    assert (server.num_threads(), server.net_connections("inet")) == (1, [])
    assert first(os.getpgrp) != second(os.getpgrp)  # Ray ends a worker's whole group.


def test_forks_draw_their_own_numbers_and_have_their_own_variables(new_actor):
    first, second = new_actor(num_gpus=0.1), new_actor()
    for draw in (lambda: np.random.rand(), lambda: torch.rand(4).tolist()):  # noqa: NPY002
        assert first(draw) != second(draw)
    assert first(lambda: os.environ["CUDA_VISIBLE_DEVICES"]) == "0"
    assert second(lambda: os.environ.get("CUDA_VISIBLE_DEVICES")) != "0"
    assert second(lambda: os.environ.get("JE_ARROW_MALLOC_CONF")) is None


def test_a_fork_computes_on_several_threads(new_actor):
    def work():
        before = psutil.Process().num_threads()
        torch.set_num_threads(3)
        total = torch.ones(10**6).sum().item()
        return total, psutil.Process().num_threads() - before >= 2

    assert new_actor()(work) == (10**6, True)


def test_a_worker_ends_with_the_process_that_ray_started_for_it(new_actor):
    call = new_actor()
    worker = psutil.Process(call(os.getpid))
    name = call(lambda: ray.get_runtime_context().get_worker_id())
    (launcher,) = [each for each in ours(f"--worker-id={name}") if each != worker]
    launcher.kill()
    worker.wait(60)


def test_only_this_user_can_ask_for_a_fork(shared_ray):
    folder = ray._private.worker.global_worker.node.get_temp_dir_path()
    assert Path(folder, "forks").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_a_worker_with_an_environment_of_its_own_is_started_by_ray(new_actor):
    call = new_actor(runtime_env={"env_vars": {"COLOUR": "teal"}})
    assert call(lambda: os.environ["COLOUR"]) == "teal"
    assert psutil.Process(call(os.getppid)).name() == "raylet"


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        "from raysim.cluster.forking import handle; handle.TESTED_RELEASE = '2.0'",
        "from raysim.cluster.startup import Startup\n"
        "Startup.open.__defaults__ = (['no_such_module'],)",
    ],
    ids=["another release of Ray", "the server has died"],
)
def test_where_it_cannot_fork_ray_starts_its_own_workers(lines):
    assert output_of(f"{lines}\nrun()") == "raylet left: []"
    assert w(raysim.load("out")) == pytest.approx(0.6046875)


@pytest.mark.slow
def test_a_ray_that_cannot_start_says_why():
    lines = """
os.environ["RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"] = "1"
try:
    run()
except raysim.RunError as error:
    print(error)
try:
    raysim.sweep("hospitals", "sweep", seeds=2, parallel=1, progress=False)
except raysim.RunError as error:
    print(error)
"""
    said = output_of(lines)
    assert said.startswith("Ray did not start: ")
    assert "2 of 2 runs" in said
    assert said.count("Ray did not start: ") == 3
    assert "object store memory" in said
    assert said.endswith("left: []")


def test_bad_data_is_refused_with_nothing_left_of_the_ray_that_was_starting():
    Path("rows.npz").write_text("not an archive")
    lines = """
from raysim.cluster.runtime import local
local.scratch_folder = lambda: tempfile.mkdtemp(dir=".")
job = {"data": {"source": "npz", "path": "rows.npz"}, "segments": {"all": {"clients": 2}}}
try:
    raysim.run(job | {"rounds": 1}, actors=2)
except raysim.InputError as error:
    print("rows.npz" in str(error), os.listdir(), end=" ")
"""
    assert output_of(lines) == "True ['rows.npz'] left: []"


@pytest.mark.slow
def test_every_process_ends_when_the_caller_is_killed():
    lines = """
def wait(row):
    print(flush=True)
    input()
raysim.run("hospitals", "out", {"clock": "virtual"}, actors=2, progress=False, callbacks=[wait])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", SCRIPT.format(lines)], **pipes) as caller:
        caller.stdout.readline()
        family = caller.children(recursive=True)
        caller.kill()
    assert len(family) > 6
    alive = psutil.wait_procs(family, timeout=30)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
