"""FedAvg's worked values, through the command line and real actors, on both clocks."""

from pathlib import Path

import numpy as np
import pytest
import tomli_w
from safetensors.numpy import save_file

import raysim
from raysim.cluster.backend import RayBackend
from tests.support import command, quadratic, settings, w, weights


@pytest.fixture(params=["virtual", "wall"])
def run(request, backend, monkeypatch):
    """`raysim run`, but on actors that are already up: starting them takes seconds each time."""
    monkeypatch.setattr("raysim.cluster.backend.RayBackend", lambda *_: backend)
    monkeypatch.setattr(RayBackend, "__enter__", lambda backend: backend)
    monkeypatch.setattr("raysim.report.page.write_report", lambda folder: None)
    monkeypatch.setattr(RayBackend, "__exit__", lambda *_: None)

    def run(job, changes=None, time_scale=0.05):
        if not isinstance(job, str):
            Path("job.toml").write_text(tomli_w.dumps(job))
            job, time_scale = "job.toml", 0.3
        changes = {"clock": request.param, "time_scale": time_scale} | (changes or {})
        result = command("run", job, "--out", "out", *settings(changes))
        assert result.exit_code == 0, result.output
        return raysim.load("out")

    return run


DROP = {"round.stragglers": "drop"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 0.6046875),
        ({"algorithm.weighting": "equal"}, 0.1640625),
        ({"round.deadline": "none"}, 0.290625),
        ({"segments.H3.seconds_per_step": 1}, 0.571875),
        (DROP, 1.5649038),
        (DROP | {"algorithm.weighting": "population"}, 1.0171875),
    ],
)
def test_the_four_hospitals(run, changes, expected):
    assert w(run("hospitals", changes)) == pytest.approx(expected, abs=5e-8)


def test_too_few_hospitals_abandon_the_round(run):
    result = run("hospitals", DROP | {"round.min_clients": 3})
    assert w(result) == 0
    assert result.updates["outcome"].tolist() == ["abandoned", "abandoned", "late", "late"]


def test_the_hospitals_settle_in_the_wrong_place(run):
    assert w(run("hospitals", {"rounds": 10})) == pytest.approx(0.717996, abs=1e-6)


def test_at_a_small_rate_they_settle_further_off(run):
    # The server's rate shortens the way to the fixed point, and does not move it.
    changes = {"rounds": 6, "local.lr": 0.01, "server.lr": 27}
    assert w(run("hospitals", changes)) == pytest.approx(1.152925, abs=1e-6)


def test_models_average_by_rows(run):
    fleet = {"all": {"clients": 2, "rows": [3, 7], "target": [0.8, 0.5]}}
    assert w(run(quadratic(fleet))) == pytest.approx(0.59)


@pytest.mark.parametrize(("weighting", "expected"), [("samples", 0.04), ("equal", 2)])
def test_a_small_outlier_counts_by_its_weighting(run, weighting, expected):
    fleet = {"many": {"clients": 4, "rows": 249}, "odd": {"clients": 1, "rows": 4, "target": 10}}
    assert w(run(quadratic(fleet), {"algorithm.weighting": weighting})) == pytest.approx(expected)


def regression(start, x, y):
    np.savez("rows.npz", x=np.array(x, float), y=np.array(y, float))
    tensors = {"output.weight": np.array([start], "float32"), "output.bias": np.zeros(1, "float32")}
    save_file(tensors, "start.safetensors")
    return {
        "rounds": 1,
        "data": {"source": "npz", "path": "rows.npz", "test_fraction": 0},
        "model": {"kind": "linear", "weights": "start.safetensors"},
        "local": {"lr": 0.1, "steps": 1},
        "segments": {"all": {"clients": 1}},
    }


@pytest.mark.parametrize(("label", "loss"), [(2, 0), (4, 4)])
def test_the_squared_error_of_one_row(run, label, loss):
    assert run(regression([1, 0], [[2, 3]], [label])).rounds["train_loss"].item() == loss


def test_a_step_follows_the_mean_gradient_of_its_batch(run):
    # At w = 1 and x = 1, the labels 0 and -1 give the gradients 2 and 4.
    result = run(regression([1], [[1], [1]], [0, -1]))
    assert weights(result)["output.weight"].item() == pytest.approx(0.7)
