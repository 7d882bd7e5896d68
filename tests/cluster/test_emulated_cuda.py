"""The CUDA code path with no GPU, against the same runs on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

import raysim
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from raysim.job.user_code.objects import Objects
from raysim.util.errors import MachineError
from tests.cluster import test_cuda
from tests.cluster.test_cuda import JOB, NUMPY_METRICS, WEIGHTS, weighted
from tests.cluster.test_shipping import MAKERS
from tests.emulated_cuda import emulated_cuda, run_on_cuda
from tests.models import zoo
from tests.models.test_own import fleet
from tests.support import in_process, resume_on, run_on, weights

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")


@pytest.fixture
def on_both(simulate, folders):
    """Runs a job on each device, and compares them. Returns the run, and what was refused."""

    def run(changes, **objects):
        expected = simulate(JOB, changes, **objects)
        with emulated_cuda() as refusals:
            run = run_on_cuda(JOB, changes, next(folders), **objects)
        assert run.info["actors"][0]["device"] == "cuda"
        assert run.updates["outcome"].equals(expected.updates["outcome"]), run.updates["error"]
        for name, values in weights(expected).items():
            np.testing.assert_allclose(weights(run)[name], values, atol=1e-5, err_msg=name)
        for table in ("rounds", "clients"):
            one, other = (
                getattr(each, table).drop(columns="wall_seconds", errors="ignore")
                for each in (run, expected)
            )
            pd.testing.assert_frame_equal(one, other, rtol=1e-3, atol=1e-5)
        return run, refusals

    return run


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (RuntimeError, lambda there: there + torch.ones(2)),
        (RuntimeError, lambda there: torch.cat([there.exp()[:1], torch.ones(2)])),
        (RuntimeError, lambda there: torch.ones(2)[there.long()]),
        (RuntimeError, lambda there: torch.tensor(0.0).add_(there.sum())),
        (RuntimeError, lambda there: nn.Linear(2, 2)(there)),
        (RuntimeError, lambda there: nn.Linear(2, 2).to("cuda")(there.cpu())),
        (TypeError, lambda there: (2 * there).numpy()),
        (TypeError, lambda there: np.asarray(there.new_tensor([1]))),
    ],
)
def test_the_emulated_device_refuses_what_a_real_one_does(error, call):
    with emulated_cuda(), pytest.raises(error, match=r"same device|cuda:0 device type tensor"):
        call(torch.ones(2, device="cuda"))


def test_a_gradient_comes_back_to_the_device_of_its_tensor():
    with emulated_cuda():
        here, there = (torch.ones(2, device=each).requires_grad_() for each in ("cpu", "cuda"))
        (here.to("cuda") * there * torch.tensor(3.0)).cpu().sum().backward()
        assert (here.grad.device.type, there.grad.device.type) == ("cpu", "cuda")
        assert here.grad.numpy().tolist() == there.grad.cpu().numpy().tolist() == [3, 3]


def test_a_missing_call_of_cpu_in_raysim_would_be_found(folders, monkeypatch):
    monkeypatch.setattr(Tensor, "cpu", lambda tensor: tensor)
    with emulated_cuda(), pytest.raises(raysim.RunError, match="cuda:0 device type tensor"):
        run_on_cuda(JOB, {}, next(folders), data=fleet())


# The first needs actors, the second takes 20 s, and the third has a test below.
LEFT_OUT = ("wall clock", "resnet18", "written for the CPU")
SPREAD = {name: case for name, case in test_cuda.CASES.items() if name not in LEFT_OUT} | {
    "stacked": ({"model.kind": "mlp", "algorithm.name": "fedprox"}, {"data": fleet()}),
    "dropout": ({"local.momentum": 0.5}, {"model": zoo.Everything, "data": fleet(tokens=True)}),
    "metrics": ({}, {"metrics": {"top": lambda output, y: output.amax(1)}, "data": fleet()}),
    "error feedback": ({"compression": {"top_k": 0.3, "error_feedback": True}}, {"data": fleet()}),
}
QUICK = ("stacked", "batch norm", "private, compressed, ditto")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else slow) for name in SPREAD]
)
def test_the_device_gives_the_cpus_results_with_nothing_refused(on_both, name):
    changes, objects = SPREAD[name]
    run, refusals = on_both(changes, **objects)
    assert not run.rounds["failed"].any()
    assert refusals == []


@slow
@pytest.mark.filterwarnings(r"ignore:.*(torch\.jit|weight_norm).* is deprecated")
@pytest.mark.parametrize("name", ["spectral_norm", "old weight_norm", "partly scripted and tied"])
def test_a_module_that_is_hard_to_copy_runs_on_the_device(on_both, name):
    run, refusals = on_both({}, model=MAKERS[name](), data=fleet())
    assert not run.rounds["failed"].any()
    assert refusals == []


class Weighted(raysim.Task):
    def forward(self, module, x, y):
        output = module(x)
        return weighted(output, y), output


class Shifted(nn.Linear):
    def forward(self, x):
        scale = torch.ones(len(x), 3)
        scale[:, 0] = x[:, 0].abs()
        return super().forward(x) * scale + WEIGHTS


@pytest.mark.parametrize(
    "objects",
    [
        {"loss": weighted, "metrics": NUMPY_METRICS},
        pytest.param({"loss": Weighted()}, marks=slow),
        pytest.param({"model": lambda: Shifted(6, 3)}, marks=slow),
    ],
    ids=["loss and metrics", "task", "model"],
)
def test_code_that_uses_numpy_or_holds_cpu_tensors_runs_on_the_device(on_both, objects):
    run, refusals = on_both({}, data=fleet(), **objects)
    assert not run.rounds["failed"].any()
    assert refusals  # So it is code that the device alone would not have run.


def probability():
    return nn.Sequential(nn.Linear(6, 1), nn.Sigmoid())


def entropy(output, y):
    return nn.BCELoss()(output[:, 0], y.float())


class Entropy(raysim.Task):
    def forward(self, module, x, y):
        output = module(x)
        return entropy(output, y), torch.cat([1 - output, output], 1)


class WithItsLoss(nn.Linear):
    def forward(self, x):
        chance = super().forward(x).sigmoid()
        self.confidence = functional.binary_cross_entropy(chance, chance.detach().round())
        return chance


def overflowing(part):
    """Client b's rows are finite. Times ten they are not, and a layer then makes them NaN."""
    data = fleet(classes=2)
    data["b"][part][:] = 3e38
    data["b"][part][::2, ::2] *= -1  # Whatever the weights' signs, some infinities cancel.
    return data


def times_ten(model):
    model.register_forward_pre_hook(lambda _, inputs: 10 * inputs[0])
    return model


ENTROPIES = [
    pytest.param({"model": lambda: times_ten(probability())}, id="ours"),
    *(
        pytest.param({"model": lambda: times_ten(probability()), "loss": loss}, id=name, marks=slow)
        for name, loss in {"loss": entropy, "task": Entropy()}.items()
    ),
    pytest.param({"model": lambda: times_ten(WithItsLoss(6, 1))}, id="model", marks=slow),
]


@pytest.mark.parametrize("objects", ENTROPIES)
def test_a_nan_in_binary_cross_entropy_fails_its_own_client_alone(on_both, objects):
    run, _ = on_both({}, data=overflowing(0), **objects)
    assert run.updates["outcome"].tolist() == ["complete", "failed", "complete"] * 3
    assert "between 0 and 1" in run.updates["error"][1]


@pytest.mark.parametrize("objects", ENTROPIES)
def test_a_nan_in_evaluation_names_its_client_and_leaves_the_device_usable(folders, objects):
    with emulated_cuda():
        with pytest.raises(raysim.RunError, match=r"scored on client 1 \(b\).*between 0 and 1"):
            run_on_cuda(JOB, {}, next(folders), data=overflowing(2), **objects)
        assert torch.ones(2, device="cuda").sum() == 2


def test_an_assert_on_the_device_ends_the_run_and_fails_no_client(folders):
    def unguarded(output, y):
        return torch.ops.aten.binary_cross_entropy(output[:, 0], y.float())

    objects = {"model": lambda: times_ten(probability()), "loss": unguarded, "data": overflowing(0)}
    with emulated_cuda(), pytest.raises(MachineError, match=r"GPU failed.*device-side assert"):
        run_on_cuda(JOB, {}, next(folders), **objects)


class Greedy(nn.Linear):
    """It takes 4 kB for each row."""

    def forward(self, x):
        return super().forward(x) + x.new_zeros(len(x), 1000).sum()


@pytest.mark.parametrize("rows", [12, 25], ids=["training", "evaluation"])
def test_running_out_of_gpu_memory_ends_the_run_and_fails_no_client(folders, rows):
    """Client c alone has more rows than that: 13 to train on, and 26 to be scored on."""
    changes = {"local.batch_size": "all", "local.trainer": "loop"}
    with (
        emulated_cuda(largest_tensor=4000 * rows),
        pytest.raises(MachineError, match=r"^The GPU ran out of memory\. .*gpus_per_actor"),
    ):
        run_on_cuda(JOB, changes, next(folders), model=lambda: Greedy(6, 3), data=fleet())


class Insatiable(nn.Linear):
    def forward(self, x):
        if self.training and len(x) == 13:
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(x)


def test_running_out_of_ram_ends_the_run_too(simulate):
    with pytest.raises(MachineError, match=r"^A client ran out of memory\. .*local\.batch_size"):
        simulate(JOB, {"local.batch_size": "all"}, model=Insatiable(6, 3), data=fleet())


@slow
@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_an_actor_that_runs_out_of_memory_ends_the_run(on_ray, clock):
    job = JOB | {"clock": clock, "time_scale": 0.01}
    with pytest.raises(MachineError, match=r"^A client ran out of memory"):
        on_ray(job, {"local.batch_size": "all"}, model=Insatiable(6, 3), data=fleet())


def test_frozen_weights_do_not_count_as_client_state(monkeypatch):
    """The head has 18 values, for 3 clients that each hold an old state and a new one."""
    given = Objects(model=zoo.frozen, data=fleet())
    prepared = prepare(load_job(JOB, {"algorithm.name": "scaffold"}, given), given.data)
    free = iter([6 * 18 * 4, 6 * 18 * 4 - 1])
    monkeypatch.setattr("raysim.engine.backends.in_process.free_memory", lambda: next(free))
    in_process().check(prepared.setup(), prepared.shards)
    with pytest.raises(raysim.InputError, match="keeps a copy of the model for each client"):
        in_process().check(prepared.setup(), prepared.shards)


@slow
def test_client_state_stays_in_the_memory_that_was_checked(folders):
    backend = in_process(gpus_per_actor=1)
    backend.check = lambda *_: None
    with emulated_cuda():
        run = run_on(backend, JOB, {"algorithm.name": "scaffold"}, next(folders), data=fleet())
        trained = [*backend.hosts[0].states.kept.values()]
        resume_on(backend, run.path, {"rounds": 4}, data=fleet())
        resumed = [*backend.hosts[0].states.kept.values()]
        assert [each.device.type for each in trained + resumed] == ["cpu"] * 6


def settings():
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    return (
        torch.are_deterministic_algorithms_enabled(),
        cudnn.deterministic and not cudnn.benchmark,
        not (cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled()),
    )


def test_kernels_are_deterministic_during_a_run_on_the_device_and_only_then(simulate, folders):
    objects = {"metrics": {"set": lambda output, y: sum(settings())}, "data": fleet()}
    with emulated_cuda():
        assert run_on_cuda(JOB, {}, next(folders), **objects).rounds["test_set"].iloc[-1] == 3
    assert simulate(JOB, **objects).rounds["test_set"].iloc[-1] == 0
