"""Whole runs on a real GPU, shared by fractions, against the same runs on the CPU."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn

from raysim.cluster.backend import RayBackend
from raysim.job.schema.cluster import Resources
from tests.models import zoo
from tests.models.test_own import fleet
from tests.support import run_on, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

JOB = {"rounds": 3, "local": {"lr": 0.05, "batch_size": 4}}
RNG = np.random.default_rng(0)
IMAGES = {name: (RNG.random((11, 3, 20, 20)), np.arange(11) % 3) for name in "abc"}
WEIGHTED = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 3.0]))
WEIGHTS = torch.tensor([1.0, 2.0, 3.0])


def weighted(output, y):
    total = torch.tensor(0.0)
    total += nn.functional.cross_entropy(output, y, weight=WEIGHTS)
    return total + 0.1 * (torch.eye(3)[y] * output).mean()


NUMPY_METRICS = {
    "f1": lambda output, y: metrics.f1_score(y, output.argmax(1), average="macro"),
    "spread": lambda output, y: np.std(output.numpy()),
}
CASES = {
    "lenet": ({"model.kind": "lenet", "data.augment": True}, {"data": IMAGES}),
    "mlp, scaffold": ({"model.kind": "mlp", "algorithm.name": "scaffold"}, {"data": fleet()}),
    "lstm": ({"model.kind": "lstm"}, {"data": fleet(tokens=True)}),
    "resnet18": ({"model.kind": "resnet18", "local.lr": 1e-5}, {"data": IMAGES}),
    "batch norm": ({"algorithm.name": "mifa"}, {"model": zoo.normalised, "data": fleet()}),
    "tied": (
        {"algorithm": {"name": "fedbss", "warmup": 1}, "local.epochs": 2},
        {"model": zoo.Tied, "data": fleet(tokens=True)},
    ),
    "own loss": ({}, {"loss": WEIGHTED, "data": fleet(classes=2)}),
    "written for the CPU": ({}, {"loss": weighted, "metrics": NUMPY_METRICS, "data": fleet()}),
    "private, compressed, ditto": (
        {
            "privacy": {"clip": 0.1, "noise_multiplier": 0.1},
            "compression": {"top_k": 0.5, "bits": 16},
            "algorithm.name": "ditto",
        },
        {"data": fleet()},
    ),
    "fedper, fine-tuned": (
        {"model.kind": "mlp", "algorithm.name": "fedper", "personalization.method": "finetune"},
        {"data": fleet()},
    ),
    "wall clock": ({"clock": "wall", "time_scale": 0.1}, {"data": fleet()}),
}


@pytest.fixture(scope="module")
def gpu_crew(shared_ray):
    with RayBackend(Resources(actors=3, cpus_per_actor=1, gpus_per_actor=0.25)) as backend:
        yield backend


@pytest.mark.parametrize(("changes", "objects"), CASES.values(), ids=list(CASES))
def test_the_gpu_gives_the_cpus_model(gpu_crew, simulate, folders, changes, objects):
    run = run_on(gpu_crew, JOB, changes, next(folders), **objects)
    expected = simulate(JOB, changes | {"clock": "virtual"}, **objects)
    assert [actor["device"] for actor in run.info["actors"][1:]] == ["cuda"] * 3
    assert not run.rounds["failed"].any(), run.updates["error"].tolist()
    for name, values in weights(expected).items():
        np.testing.assert_allclose(weights(run)[name], values, atol=1e-4, rtol=1e-3, err_msg=name)
    for loss in ("test_loss", "personal_loss"):
        assert run.summary[loss] == pytest.approx(expected.summary[loss], rel=1e-3, nan_ok=True)


def test_dropout_on_the_gpu_follows_the_seed(gpu_crew, folders):
    objects = {"model": zoo.Everything(), "data": fleet(tokens=True)}
    first, second = (run_on(gpu_crew, JOB, {}, next(folders), **objects) for _ in range(2))
    assert not first.rounds["failed"].any(), first.updates["error"].tolist()
    np.testing.assert_array_equal(weights(first)["head.bias"], weights(second)["head.bias"])
