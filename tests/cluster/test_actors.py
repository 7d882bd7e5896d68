import dataclasses
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import ray

import raysim
from raysim.cluster.actors.packing import packed, unpacked
from raysim.cluster.backend import RayBackend
from raysim.engine.messages import Weights
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from raysim.job.schema.cluster import Resources
from tests.support import VIRTUAL, assert_same_results, w, weights

SHORT = {
    "audit.twins": [],
    "rounds": 20,
    "round.stragglers": "partial",
    "data.partition": "dirichlet",
}
TIMELINE = ["round", "client", "outcome", "steps_done", "seconds", "weight", "effective_weight"]


def test_a_job_run_twice_gives_identical_tables_and_weights(on_ray):
    assert_same_results(on_ray("phones", SHORT), on_ray("phones", SHORT))


@pytest.mark.parametrize("actors", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_the_number_of_actors_changes_only_rounding(on_ray, actors):
    on_two = on_ray("phones", SHORT)
    run = raysim.run("phones", overrides=SHORT, actors=actors, progress=False)
    assert len({actor["pid"] for actor in run.info["actors"]}) == actors + 1
    assert run.updates[TIMELINE].equals(on_two.updates[TIMELINE])
    assert run.rounds[["start", "end"]].equals(on_two.rounds[["start", "end"]])
    for name, values in weights(run).items():
        np.testing.assert_allclose(values, weights(on_two)[name], atol=1e-5)


def test_the_driver_is_sent_no_rows():
    prepared = prepare(load_job("phones"))
    setup = prepared.setup(Path())
    assert len(setup.data_summary.labels.rows) <= 100 * 10  # a count for each client and class
    setup = dataclasses.replace(
        setup, data_summary=dataclasses.replace(setup.data_summary, labels=None)
    )
    assert len(pickle.dumps(setup)) < prepared.shards.nbytes / 50


@pytest.mark.usefixtures("shared_ray")
def test_a_users_ray_lends_cpu_and_gpu_fractions_and_gets_them_back():
    Path("gpu.toml").write_text("cpus_per_actor = 0.5\ngpus_per_actor = 0.25")
    before = ray.available_resources()
    run = raysim.run("hospitals", "out", VIRTUAL, cluster="gpu.toml", progress=False)
    driver, *clients = run.info["actors"]
    assert w(run) == pytest.approx(0.6046875)
    assert [(each["clients"], each["cpus"], each["gpus"]) for each in clients] == [
        (1, 0.5, 0.25)
    ] * 4
    assert driver["pid"] != os.getpid()
    assert ray.is_initialized()
    assert [ray.available_resources()[key] for key in ("CPU", "GPU")] == [before["CPU"], 1]
    with pytest.raises(raysim.InputError, match=r"5 × 0.25 GPUs do not fit"):
        raysim.run("phones", "other", cluster="gpu.toml", actors=5)
    assert not Path("other").exists()


@pytest.mark.usefixtures("shared_ray")
def test_an_actor_holds_its_share_while_it_lives():
    prepared = prepare(load_job("phones"))
    free = ray.available_resources()["CPU"]
    with RayBackend(Resources(actors=1, cpus_per_actor=0.5, gpus_per_actor=0.25)) as backend:
        backend.load(prepared.setup(), prepared.shards)
        assert [ray.available_resources()[key] for key in ("CPU", "GPU")] == [free - 0.5, 0.75]
        Path("busy.toml").write_text("gpus_per_actor = 1\nwait = 1")
        with pytest.raises(
            raysim.RunError, match=r"no room within 1 s.* GPUs do not fit on the 0.75"
        ):
            raysim.run("phones", cluster="busy.toml", progress=False)


@pytest.mark.parametrize(("values", "is_packed"), [(1000, True), (10**6, False)])
def test_only_a_message_that_fits_in_a_call_is_packed(values, is_packed):
    message = packed(Weights(np.arange(values, dtype=np.float32)))
    assert isinstance(message, bytes) == is_packed
    assert unpacked(message).parameters.tolist() == list(range(values))


@pytest.mark.parametrize("hidden", [1000, 5000], ids=["within the call", "through the store"])
def test_a_larger_model_trains_as_it_does_in_this_process(on_ray, simulate, hidden):
    keys = {"rounds": 2, "model": {"kind": "mlp", "hidden": [hidden]}}
    assert_same_results(on_ray("phones", keys), simulate("phones", keys, hosts=2))
