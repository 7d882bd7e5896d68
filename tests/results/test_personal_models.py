"""Saved personal models, against arithmetic and against a module that is scored by hand."""

import copy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import raysim
from raysim.engine.backends.in_process import InProcess
from raysim.engine.messages import Stopped
from tests.support import in_process, quadratic, resume_on, run_on

# Each step goes half of the way. After n rounds the shared model is at 1 - 1 / 2^n.
BOWLS = quadratic(
    {"a": {"clients": 1, "target": 4.0}, "b": {"clients": 1, "target": -2.0}},
    rounds=2,
    local={"lr": 0.5, "steps": 1},
    personalization={"method": "finetune", "save": True},
)
NAMES = ["../../up", "/etc/x", "0"]
JOB = {"rounds": 2, "local": {"lr": 0.2, "epochs": 2, "batch_size": 10}}
FINETUNED = {"personalization": {"method": "finetune", "save": True}}


class Net(nn.Module):
    """With a frozen layer, buffers, and a weight under two names."""

    def __init__(self, classes=3):
        super().__init__()
        self.base = nn.Linear(4, 8).requires_grad_(False)
        self.norm, self.first, self.second = nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.head = nn.Linear(8, classes)

    def forward(self, x):
        return self.head(self.second(self.first(self.norm(self.base(x))).tanh()))


def rows_of(client):
    """Its training rows and its test rows. Each client has other labels for the same inputs."""
    x = np.random.default_rng(client).normal(client, size=(70, 4)).astype("f4")
    y = (x[:, :3].argmax(1) + client) % 3
    return x[:40], y[:40], x[40:], y[40:]


def data():
    return {name: rows_of(at) for at, name in enumerate(NAMES)}


def models_of(run):
    return [run.personal_weights(client)["w"].item() for client in (0, 1)]


def assert_scores_are_reproduced(run):
    for row in run.clients.itertuples():
        x, y = map(torch.tensor, rows_of(NAMES.index(row.name))[2:])
        for client in (row.name, row.client):
            output = run.load_personal(client, Net()).eval()(x).detach()
            assert (output.argmax(1) == y).double().mean() == pytest.approx(row.personal_accuracy)
            loss = nn.functional.cross_entropy(output, y).item()
            assert loss == pytest.approx(row.personal_loss, rel=1e-5)
        assert row.personal_loss != pytest.approx(row.test_loss, rel=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        FINETUNED,
        {"personalization": {"method": "local", "save": True, "epochs": 2}},
        {"algorithm.name": "ditto", "personalization.save": True},
        {"algorithm.name": "fedper", "personalization.save": True},
    ],
    ids=["finetune", "local", "ditto", "fedper"],
)
def test_a_loaded_model_scores_what_the_run_says(simulate, changes):
    assert_scores_are_reproduced(simulate(JOB, changes, hosts=2, model=Net, data=data()))


@pytest.mark.slow
def test_they_are_saved_from_ray_too(on_ray):
    assert_scores_are_reproduced(on_ray(JOB, FINETUNED, model=Net, data=data()))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "run"
    return run_on(in_process(), JOB, FINETUNED, path, model=Net, data=data())


def test_files_are_named_by_number_and_hold_no_frozen_weight(saved):
    files = sorted(file.name for file in (saved.path / "personal").iterdir())
    assert files == ["0.safetensors", "1.safetensors", "2.safetensors"]
    assert set(saved.personal_weights("0")) == set(Net().state_dict()) - {
        "base.weight",
        "base.bias",
        "second.weight",
    }


@pytest.mark.parametrize(
    ("client", "said"),
    [
        ("/etc/y", "no client '/etc/y'. Did you mean /etc/x"),
        (3, "no client 3. The numbers are 0 to 2"),
        (-1, "no client -1"),
        (True, "must be a name or a number, not bool"),
    ],
)
def test_an_unknown_client_is_refused(saved, client, said):
    with pytest.raises(raysim.InputError, match=said):
        saved.personal_weights(client)


def with_another_layer():
    net = Net()
    net.more = nn.Linear(1, 1)
    return net


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Net(classes=4), r"has head\.\w+ of shape \[4"),
        (lambda: nn.Linear(4, 3), "lacks base.bias"),
        (with_another_layer, "has more.weight, more.bias, which"),
    ],
)
def test_another_module_is_refused_and_left_as_it_was(saved, make, said):
    module = make()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(raysim.InputError, match=said):
        saved.load_personal(0, module)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_nothing_is_saved_without_the_key(simulate):
    run = simulate(BOWLS, {"personalization.save": None})
    assert not (run.path / "personal").exists()
    with pytest.raises(raysim.InputError, match=r"needs personalization\.save = true"):
        run.personal_weights(0)


def test_saving_needs_a_method(simulate):
    with pytest.raises(raysim.InputError, match=r"personalization\.method: is missing"):
        simulate(BOWLS, {"personalization.method": None})


def test_an_extension_replaces_them(simulate):
    run = simulate(BOWLS)
    assert models_of(run) == [(0.75 + 4) / 2, (0.75 - 2) / 2]
    run = resume_on(in_process(), run.path, {"rounds": 3})
    assert models_of(run) == [(0.875 + 4) / 2, (0.875 - 2) / 2]


def test_they_are_written_as_they_come_and_a_stop_leaves_none_until_the_resume(simulate):
    path, on_disk = simulate(BOWLS).path, []

    class Stops(InProcess):
        def personalize(self, shared, clients):
            if clients[0] == 1:
                on_disk.extend(file.name for file in path.glob("*personal*/*"))
                raise Stopped
            return super().personalize(shared, clients)

    with mock.patch("raysim.engine.evaluation.personal.CHUNK_BYTES", 1):
        run = resume_on(in_process(kind=Stops), path, {"rounds": 3})
    assert (on_disk, list(path.glob("*personal*"))) == (["0.safetensors"], [])
    with pytest.raises(raysim.InputError, match="its status is interrupted"):
        run.personal_weights(0)
    Path(path, ".personal.partial").mkdir()  # As a kill would leave it.
    assert models_of(resume_on(in_process(), path)) == [(0.875 + 4) / 2, (0.875 - 2) / 2]


def test_a_client_that_was_not_scored_has_none_and_the_run_says_so(simulate):
    run = simulate(BOWLS, {"segments.a.clients": 3, "evaluate.sample": 1})
    assert any(note.endswith("evaluate.sample: 2.") for note in run.info["notes"])
    unscored = run.clients["client"][run.clients["personal_loss"].isna()].iloc[0]
    with pytest.raises(raysim.InputError, match=r"lies outside evaluate\.sample"):
        run.personal_weights(unscored)


def test_a_damaged_file_is_named(simulate):
    run = simulate(BOWLS)
    (run.path / "personal/1.safetensors").write_bytes(b"torn")
    with pytest.raises(raysim.InputError, match=r"1\.safetensors: is missing or damaged"):
        run.personal_weights(1)
