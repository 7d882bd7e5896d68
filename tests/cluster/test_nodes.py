"""The real commands on a real head and two workers, which share no files with the user."""

import os
import signal

import numpy as np
import pandas as pd
import pytest

import raysim
from raysim.results import checkpoint
from tests.cluster import nodes
from tests.cluster.nodes import ADDRESSES, DISK, PYTHON, RAY, RAYSIM, finish, has_rounds, until
from tests.support import weights

pytestmark = pytest.mark.slow

WORKERS = {ADDRESSES["a"], ADDRESSES["b"]}
ROUNDS = 40
JOB = f"""
rounds = {ROUNDS}
data = {{ source = "npz", path = "rows.npz" }}
model = {{ kind = "net.py:Net" }}
algorithm = {{ name = "scaffold" }}
local = {{ lr = 0.05, steps = 2, batch_size = 8 }}
round = {{ clients = 6, deadline = 8 }}
audit = {{ twins = [] }}
segments.near = {{ clients = 6, seconds_per_step = 1 }}
segments.far = {{ clients = 6, seconds_per_step = 3, dropout = 0.2 }}
"""
# A file on a worker's disk slows that worker down, so that a test can catch a run halfway.
NET = f"""
import os, time
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = nn.Linear(5, 8), nn.Linear(8, 3)

    def forward(self, x):
        if os.path.exists("{DISK}/brake"):
            time.sleep(0.2)
        return self.last(self.hidden(x).tanh())
"""


def furnish(desk):
    x = np.random.default_rng(0).normal(size=(600, 5))
    y = x[:, :3].argmax(axis=1)
    np.savez(desk / "rows.npz", x=x[:480], y=y[:480], x_test=x[480:], y_test=y[480:])
    (desk / "job.toml").write_text(JOB)
    (desk / "net.py").write_text(NET)
    (desk / "two.toml").write_text('actors = 2\ncpus_per_actor = 1\ncheckpoint_every = "1s"')


@pytest.fixture(scope="module")
def namespaces():
    if reason := nodes.obstacle():
        pytest.skip(reason)


@pytest.fixture(scope="module")
def lab(namespaces):
    with nodes.ray_cluster() as started:
        furnish(started.desk)
        yield started


@pytest.fixture(scope="module")
def alone(lab):
    """The job on the laptop's private Ray. The cluster's address in the environment is ignored."""
    command = [*RAYSIM, "run", "job.toml", "--actors", 2, "--out", "alone"]
    lab["laptop"].check(*command, RAY_ADDRESS=lab.address, OMP_NUM_THREADS="1")
    run = raysim.load(lab.desk / "alone")
    assert places(run) == ["127.0.0.1"] * 3
    assert run.rounds["test_accuracy"].iloc[-1] > 0.6
    return run


def joining(lab, out, cluster="two.toml"):
    return [
        *RAYSIM,
        "run",
        "job.toml",
        "--cluster",
        cluster,
        "--address",
        lab.address,
        "--out",
        out,
    ]


def places(run):
    return [actor["address"] for actor in run.info["actors"]]


def assert_same(run, expected):
    assert run.status == "finished"
    for name in ("rounds", "updates", "segments", "clients", "audit"):
        ours, theirs = (
            getattr(each, name).drop(columns="wall_seconds", errors="ignore")
            for each in (run, expected)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, obj=name)
    np.testing.assert_equal(weights(run), weights(expected))


def assert_refused(result, *words):
    status, output = result
    assert status == 2, output
    assert len(output.splitlines()) <= 4, output
    for word in words:
        assert word in " ".join(output.split())


def assert_no_trace(laptop):
    assert {process.name() for process in laptop.processes()} == {"sh", "cat"}
    assert not list(laptop.disk.glob("r[sa]*"))
    assert not list((laptop.disk / "home").glob(".ray*"))


def test_the_workers_cannot_see_the_users_files(lab):
    for name, sees in {"laptop": True, "head": True, "a": False, "b": False}.items():
        for file in ("rows.npz", "net.py", "job.toml"):
            assert (lab[name].run("test", "-e", lab.desk / file)[0] == 0) == sees
        assert "default" not in lab[name].check("ip", "route")


@pytest.mark.parametrize("machine", ["head", "laptop"])
def test_the_cluster_gives_the_laptops_result(lab, alone, machine):
    unroutable = lab["laptop"].unroutable()
    output = lab[machine].check(*joining(lab, machine))
    # A node's agent looks up the route to a public address once, and sends nothing there.
    assert lab["laptop"].unroutable() - unroutable <= (machine == "laptop")
    run = raysim.load(lab.desk / machine)
    assert_same(run, alone)
    assert places(run)[0] == ADDRESSES[machine]
    assert set(places(run)[1:]) == WORKERS
    assert "Traceback" not in output
    assert_no_trace(lab["laptop"])


def test_even_loads_on_one_node_give_the_result_of_two_nodes_that_cannot_share(lab):
    keys = ['model={kind="mlp",hidden=[1000,1000]}', "algorithm.name=fedavg", "rounds=6"]
    changes = [f"--set={key}" for key in (*keys, "local.steps=8", "round.deadline=none")]
    here = [*RAYSIM, "run", "job.toml", "--cluster", "two.toml", "--out", "one-node"]
    lab["head"].check(*here, *changes)
    lab["head"].check(*joining(lab, "two-nodes"), *changes)
    one, two = (raysim.load(lab.desk / name) for name in ("one-node", "two-nodes"))
    accepted = one.updates.query("outcome == 'complete'")
    surplus = (1 - 2 * (accepted["client"] % 2)).groupby(accepted["round"]).sum()
    assert surplus.abs().max() >= 2  # so that some round's work was cut
    assert set(places(two)[1:]) == WORKERS
    assert_same(two, one)


def test_two_runs_from_one_machine_do_not_share_a_fate(lab, alone):
    short = lab["laptop"].start(*joining(lab, "short"), "--set", "rounds=1")
    until(lambda: list(lab["laptop"].disk.glob("rs*/session_2*/sockets/raylet")), short)
    lab["laptop"].check(*joining(lab, "long"))
    status, output = finish(short)
    assert status == 0, output
    first, second = raysim.load(lab.desk / "short"), raysim.load(lab.desk / "long")
    assert_same(second, alone)
    assert first.info["actors"][0]["node"] != second.info["actors"][0]["node"]
    assert_no_trace(lab["laptop"])


def test_a_segment_stays_on_the_nodes_with_its_label(lab):
    pins = '[pin]\nnear = { site = "b" }\nfar = { site = "a" }'
    (lab.desk / "pinned.toml").write_text(f"actors = 2\ncpus_per_actor = 1\n{pins}")
    sizes = ["--set", "segments.near.clients=9", "--set", "segments.far.clients=3"]
    lab["head"].check(*joining(lab, "pinned", "pinned.toml"), *sizes, "--set", "rounds=2")
    actors = raysim.load(lab.desk / "pinned").info["actors"][1:]
    hosted = {actor["address"]: actor["clients"] for actor in actors}
    assert hosted == {ADDRESSES["b"]: 9, ADDRESSES["a"]: 3}


def test_a_submitted_job_leaves_its_results_on_the_head(lab, alone):
    def submit(out):
        options = ["--address", lab.dashboard, "--working-dir", "upload"]
        job = ["run", "job.toml", "--cluster", "two.toml", "--out", out]
        return lab["laptop"].run(*RAY, "job", "submit", *options, "--", *RAYSIM, *job)

    (lab.desk / "upload").mkdir()
    furnish(lab.desk / "upload")
    status, output = submit(f"{DISK}/submitted")
    assert status == 0, output
    run = raysim.load(lab["head"].disk / "submitted")
    assert_same(run, alone)
    assert set(places(run)[1:]) == WORKERS

    status, output = submit("relative")
    assert status != 0
    assert "which Ray deletes" in " ".join(output.split())


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"RAY_AUTH_TOKEN": "wrong"}, "refused the token in RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_TOKEN": None}, "needs its token"),
    ],
)
def test_the_wrong_token_is_refused(lab, variables, words):
    assert_refused(lab["laptop"].run(*joining(lab, "refused"), **variables), words)
    assert not (lab.desk / "refused").exists()
    assert_no_trace(lab["laptop"])


def test_the_dashboards_port_is_not_taken_for_the_head(lab):
    result = lab["laptop"].run(*RAYSIM, "run", "job.toml", "--address", "head:8265")
    assert_refused(result, "not a Ray head")


@pytest.mark.parametrize(
    ("keys", "missing"),
    [("gpus_per_actor = 0.5", "GPU"), ('pin.far = { site = "moon" }', "moon")],
)
def test_a_request_that_cannot_be_met_names_what_is_missing(lab, keys, missing):
    (lab.desk / "greedy.toml").write_text(f'wait = "1h"\n{keys}')
    assert_refused(lab["head"].run(*joining(lab, "greedy", "greedy.toml")), missing)


def test_a_model_object_travels_and_a_private_ray_can_come_before_and_after(lab):
    script = f"""
import raysim, ray, torch
from net import Net
from raysim.cluster.runtime.local import local_ray

model = Net()
def run(out, **where):
    changes = {{"rounds": 3, "model": None}}
    raysim.run("job.toml", out, changes, model=model, actors=1, progress=False, **where)

run("object-alone")
run("object", address="{lab.address}")
with local_ray(1, 0):
    assert ray.get(ray.remote(lambda: ray.util.get_node_ip_address()).remote()) == "127.0.0.1"
"""
    (lab.desk / "script.py").write_text(script)
    (lab["laptop"].disk / "token").write_text(f"{lab.token}\n")
    token = {"RAY_AUTH_TOKEN": None, "RAY_AUTH_TOKEN_PATH": f"{DISK}/token"}
    lab["laptop"].check(PYTHON[0], "script.py", **token)
    run, expected = raysim.load(lab.desk / "object"), raysim.load(lab.desk / "object-alone")
    assert places(run)[1] in WORKERS
    for name, value in weights(expected).items():
        np.testing.assert_allclose(weights(run)[name], value, atol=1e-6)
    assert_no_trace(lab["laptop"])


def test_ray_client_is_refused(lab):
    script = f"""
import ray, raysim
ray.init("ray://{ADDRESSES["head"]}:10002")
try:
    raysim.run("job.toml")
except raysim.InputError as error:
    print(error)
"""
    options = ["--mode=legacy", f"--address={lab.address}", f"--host={ADDRESSES['head']}"]
    server = lab["head"].start(*PYTHON, "-m", "ray.util.client.server", *options, "--port=10002")
    try:
        until(lambda: ":10002" in lab["head"].check("ss", "--listening", "--tcp", "-n"), server)
        assert "raysim cannot use Ray Client" in lab["head"].check(*PYTHON, "-c", script)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        finish(server)


def test_a_killed_caller_takes_its_node_with_it(lab):
    script = f"""
import os
from raysim.cluster.runtime.attached import attached_ray
with attached_ray("{lab.address}"):
    print("joined", flush=True)
    os.kill(os.getpid(), 9)
"""
    laptop = lab["laptop"]
    assert laptop.run(*PYTHON, "-c", script)[1] == "joined\n"
    until(lambda: len(laptop.processes()) == 2)
    assert_no_trace(laptop)


def test_a_sweep_on_several_nodes_keeps_its_folders_and_checkpoints_on_the_callers(lab, alone):
    (lab.desk / "sweep.toml").write_text('cpus_per_actor = 3\ncheckpoint_every = "1s"')
    command = [*joining(lab, "study", "sweep.toml"), "--seeds", 2, "--parallel", 2]
    command[command.index("run")] = "sweep"
    brakes = [lab[name].disk / "brake" for name in ("a", "b")]

    def runs():
        return [raysim.load(file.parent) for file in sorted(lab.desk.glob("study/*/run.json"))]

    for brake in brakes:
        brake.touch()
    running = lab["head"].start(*command)
    until(lambda: sum(bool(checkpoint.latest(run.path)) for run in runs()) == 2, running)
    assert {place for run in runs() for place in places(run)} == WORKERS
    (caller,) = [each for each in lab["head"].processes() if "sweep" in each.cmdline()[:5]]
    caller.kill()
    finish(running)
    early = [run.rounds["wall_seconds"][0] for run in runs()]
    for brake in brakes:
        brake.unlink()

    lab["head"].check(*command)
    first, second = runs()
    assert [first.rounds["wall_seconds"][0], second.rounds["wall_seconds"][0]] == early
    assert len(second.rounds) == ROUNDS
    assert "<h1>seed=1</h1>" in (second.path / "report.html").read_text()
    timeline = ["round", "client", "outcome", "seconds", "weight"]
    pd.testing.assert_frame_equal(first.updates[timeline], alone.updates[timeline])
    for name, value in weights(alone).items():
        np.testing.assert_allclose(weights(first)[name], value, atol=1e-5)


def test_a_run_outlives_a_worker_node(lab, alone):
    (lab["b"].disk / "brake").touch()
    running = lab["head"].start(*joining(lab, "survivor"))
    until(lambda: has_rounds(lab.desk / "survivor"), running)
    before = raysim.load(lab.desk / "survivor")
    assert set(places(before)[1:]) == WORKERS
    assert len(before.rounds) < ROUNDS
    lab["b"].kill()
    status, output = finish(running)
    assert status == 0, output
    run = raysim.load(lab.desk / "survivor")
    assert_same(run, alone)
    assert set(places(run)[1:]) == {ADDRESSES["a"]}
    assert run.info["losses"]
