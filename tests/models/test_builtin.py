from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from raysim import InputError
from raysim.data.shards import DataSummary
from raysim.job.load import load_job
from raysim.models.builtin import build
from raysim.models.flat import flatten
from raysim.models.saved import read_weights

IMAGES = DataSummary(np.ones(1), np.ones(1), (1, 28, 28), 10, "classification")


def built(kind, seed=0):
    job = {"rounds": 1, "data": {"source": "mnist"}, "segments": {"all": {"clients": 1}}}
    return build(load_job(job, {"model.kind": kind, "seed": seed}), IMAGES)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("linear", 785 * 10),
        ("mlp", 785 * 200 + 201 * 200 + 201 * 10),
        ("lenet", 26 * 6 + 151 * 16 + 257 * 120 + 121 * 84 + 85 * 10),
    ],
)
def test_models_have_their_published_sizes(kind, parameters):
    assert len(flatten(built(kind))) == parameters


def test_the_seed_alone_decides_the_start_and_torchs_generator_is_untouched():
    first = flatten(built("mlp"))
    state = torch.manual_seed(5).get_state()
    assert torch.equal(flatten(built("mlp")), first)
    assert not torch.equal(flatten(built("mlp", seed=1)), first)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"extra": torch.zeros(1)}, "the model has output.weight, output.bias"),
        ({"output.bias": torch.zeros(3)}, r"output.bias of shape \[3\]; the model's is \[10\]"),
        ({"output.bias": torch.full([10], torch.nan)}, "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, expected):
    save_file(built("linear").state_dict() | change, "start.safetensors")
    with pytest.raises(InputError, match=expected):
        read_weights(Path("start.safetensors"), built("linear"))


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_resnet18_has_its_usual_sizes_and_names(norm):
    job = {"rounds": 1, "data": {"source": "cifar10"}, "segments": {"all": {"clients": 1}}}
    job = load_job(job | {"model": {"kind": "resnet18", "norm": norm}})
    small = build(job, replace(IMAGES, shape=(3, 32, 32)))
    large = build(job, replace(IMAGES, shape=(3, 224, 224), outputs=1000))
    assert (len(flatten(small)), len(flatten(large))) == (11_173_962, 11_689_512)
    assert "layer4.0.downsample.1.bias" in small.state_dict()
    assert ("bn1.running_mean" in small.state_dict()) == (norm == "batch")
    assert small(torch.rand(2, 3, 32, 32)).shape == (2, 10)


def test_the_lstm_learns_what_only_order_can_tell(simulate):
    x = np.random.default_rng(0).integers(0, 3, (400, 3))
    job = {
        "rounds": 6,
        "model": {"kind": "lstm", "hidden": 16, "embedding": 4},
        "local": {"optimizer": "adam", "lr": 0.03},
        "segments": {"all": {"clients": 2}},
    }
    assert simulate(job, data=(x, x[:, 1])).summary["test_accuracy"] > 0.95
