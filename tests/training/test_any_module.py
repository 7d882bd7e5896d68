"""A stack of any module against the loop, in doubles, so that rounding hides nothing."""

import copy
import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from raysim import InputError, Rule
from raysim.data.shards import DataSummary, Rows, StoredShards
from raysim.engine.client.host import Host, first_model
from raysim.engine.messages import Work
from raysim.engine.model_check.check import check_model
from raysim.job.load import load_job
from raysim.models.builtin import build
from raysim.models.flat import flatten
from raysim.training.reply import UPLOAD
from raysim.training.stacked.mapped.trainer import MappedTrainer
from tests.training import kinds

KIND = kinds.__file__ + ":{}"
OPTIMIZERS = [
    {},
    {"momentum": 0.9},
    {"weight_decay": 0.3},
    {"momentum": 0.5, "weight_decay": 0.2},
    {"optimizer": "adam", "lr": 0.002},
]
DECAYED_ADAM = {"optimizer": "adam", "weight_decay": 0.1, "lr": 0.002}
METHODS = [
    {},
    {"name": "fedprox", "mu": 0.7},
    {"name": "scaffold", "option": 1},
    {"name": "scaffold"},
]


def fleet(counts):
    rng, counts = np.random.default_rng(0), np.array(counts)
    x = rng.random((counts.sum(), 2, 6, 6), "float32")
    rows = Rows.packed(x, rng.integers(0, 3, len(x)), counts)
    summary = DataSummary(counts, counts, (2, 6, 6), 3, "classification")
    return summary, StoredShards(np.arange(len(counts)), rows, rows)


def job_for(make, clients, local=(), algorithm=(), **tables):
    return load_job(
        {
            "rounds": 1,
            "data": {"source": "mnist"},
            "model": {"kind": KIND.format(make.__name__)},
            "local": {"lr": 0.05, "batch_size": 4} | dict(local),
            "algorithm": dict(algorithm),
            "segments": {"all": {"clients": clients}},
        }
        | tables
    )


@functools.cache
def tried(make):
    """In floats, as most are. The training below is in doubles."""
    summary, shards = fleet([7])
    spec = check_model(job_for(make, 1), summary, shards.train)
    return replace(spec, module=build(job_for(make, 1), summary, spec).double(), frozen={})


def trained(make, counts, steps, spec, local=(), algorithm=()):
    job, (summary, shards) = job_for(make, len(counts), local, algorithm), fleet(counts)
    host, model = Host(job, summary, shards, shards.clients, "cpu", spec), first_model(spec.module)
    control = np.random.default_rng(1).normal(0, 0.1, len(model.parameters))
    sent = replace(model, broadcast={n: control for rule in host._rules for n in rule.broadcast})
    return host.train(sent, Work(1, shards.clients, np.array(steps), 1 + shards.clients / 2), True)


def assert_equals_loop(make, counts, steps, **keys):
    spec = tried(make)
    stacked = trained(make, counts, steps, spec, **keys)
    looped = trained(make, counts, steps, replace(spec, looped_because="of the test"), **keys)
    assert stacked.errors == looped.errors == {}
    assert np.abs(looped.weighted[UPLOAD]).max() > 1e-4
    for part in ("weighted", "summed", "each"):
        assert getattr(stacked, part).keys() == getattr(looped, part).keys()
        for name, values in getattr(looped, part).items():
            np.testing.assert_allclose(
                getattr(stacked, part)[name], values, 1e-7, 1e-8, err_msg=name
            )


@pytest.fixture(scope="class")
def one_stack():
    """All the clients go into one stack, and what fails there is not done again by the loop."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MappedTrainer, "for_clients", lambda self, count: self)
        patch.setattr(MappedTrainer, "group_size", lambda self, group, copies: len(group.clients))
        yield


@pytest.mark.usefixtures("one_stack")
class TestInOneStack:
    @pytest.mark.parametrize("make", kinds.CHAINS + kinds.PADDED + kinds.UNPADDED)
    @settings(max_examples=3)
    @given(
        clients=st.lists(st.tuples(st.integers(1, 13), st.integers(1, 4)), min_size=1, max_size=4),
        local=st.sampled_from(OPTIMIZERS),
    )
    @example(clients=[(9, 4), (9, 4), (6, 3), (3, 2)], local=OPTIMIZERS[3])
    def test_it_equals_the_loop_for_any_shards_and_steps(self, make, clients, local):
        spec = tried(make)
        assert spec.looped_because is None
        assert (spec.mapped is None) == (make in kinds.CHAINS)
        assert bool(spec.mapped and spec.mapped.pads) == (make in kinds.PADDED)
        assert_equals_loop(make, *zip(*clients, strict=True), local=local)

    @pytest.mark.parametrize("make", [kinds.wide, kinds.normalised])
    @pytest.mark.parametrize(
        ("local", "algorithm"),
        [*itertools.product(OPTIMIZERS[:4], METHODS), *((DECAYED_ADAM, m) for m in METHODS[:3])],
        ids=str,
    )
    def test_it_equals_the_loop_under_each_optimiser_and_method(self, make, local, algorithm):
        assert_equals_loop(make, [9, 9, 6, 3], [4, 4, 3, 2], local=local, algorithm=algorithm)


@pytest.mark.parametrize("make", [kinds.moody, kinds.shaken])
def test_what_fails_only_in_a_stack_is_trained_by_the_loop(make):
    assert tried(make).mapped
    assert_equals_loop(make, [6, 6, 6, 6, 8, 8], [2] * 6)


def test_what_fails_only_in_a_stack_is_fine_tuned_by_the_loop():
    summary, shards = fleet([6] * 4)
    job = job_for(kinds.moody, 4, personalization={"method": "finetune", "epochs": 1})
    stacked, looped = (
        Host(job, summary, shards, shards.clients, "cpu", spec)
        .personalize(first_model(spec.module), shards.clients)[0]
        .parameters
        for spec in (tried(kinds.moody), replace(tried(kinds.moody), looped_because="of the test"))
    )
    assert not np.allclose(looped[0], looped[1])
    np.testing.assert_array_equal(stacked, looped)


class Shaking(Rule):
    def upload(self, update, local):
        return update + torch.randn_like(update)


def test_a_rules_own_draws_do_not_depend_on_the_stack():
    assert_equals_loop(kinds.lstm, [6] * 3, [2] * 3, algorithm={"name": f"{__file__}:Shaking"})


def test_a_loss_of_ones_own_is_never_shown_padding():
    summary, shards = fleet([1])  # Its trial rows are all the same, so they show nothing.
    job = job_for(kinds.lstm, 1, model={"kind": KIND.format("lstm"), "loss": f"{__file__}:mean"})
    assert not check_model(job, summary, shards.train).mapped.pads


def mean(output, y):
    return nn.functional.cross_entropy(output, y)


def test_the_loop_goes_on_moving_weights_that_a_forward_points_elsewhere():
    spec = tried(kinds.rebinding)
    fused, hooked = (
        trained(kinds.rebinding, [8], [4], spec, algorithm=algorithm).weighted[UPLOAD]
        for algorithm in ({}, {"name": "fedprox", "mu": 1e-12})
    )
    np.testing.assert_allclose(fused, hooked, atol=1e-10)


@pytest.mark.parametrize("local", [*OPTIMIZERS, DECAYED_ADAM], ids=str)
@pytest.mark.parametrize("reason", [None, "of the test"])
def test_steps_equal_those_of_torchs_own_optimiser(local, reason):
    spec, (_, shards) = replace(tried(kinds.wide), looped_because=reason), fleet([4])
    module, keys = copy.deepcopy(spec.module), {"lr": 0.05} | local
    kind = torch.optim.Adam if keys.pop("optimizer", None) else torch.optim.SGD
    optimizer = kind(module.parameters(), **keys, foreach=False)
    for _ in range(5):
        optimizer.zero_grad()
        output = module(torch.tensor(shards.train.x).double())
        nn.functional.cross_entropy(output, torch.tensor(shards.train.y)).backward()
        optimizer.step()
    expected = flatten(module) - flatten(spec.module)
    reply = trained(kinds.wide, [4], [5], spec, local)
    np.testing.assert_allclose(reply.weighted[UPLOAD], expected, atol=1e-10)
    assert reply.each["update_norm"] == pytest.approx(expected.norm().item(), rel=1e-9)


class Heavy(Rule):
    def gradient(self, gradient, local):
        return local.scratch("heavy").mul_(0.6).add_(gradient).clone()


class Declared(Heavy):
    def as_optimizer(self):
        return {"momentum": 0.6}


class Misdeclared(Heavy):
    def as_optimizer(self):
        return {"momentum": 0.6, "nesterov": True}


@pytest.mark.parametrize("local", [{}, {"weight_decay": 0.3}, {"optimizer": "adam"}], ids=str)
def test_a_rule_that_says_which_optimiser_it_is_gives_what_its_hook_gives(local):
    hooked, declared = (
        trained(
            kinds.wide, [9, 6], [4, 3], tried(kinds.wide), local, {"name": f"{__file__}:{name}"}
        )
        for name in ("Heavy", "Declared")
    )
    np.testing.assert_allclose(declared.weighted[UPLOAD], hooked.weighted[UPLOAD], atol=1e-10)


def test_an_optimiser_that_cannot_be_fused_is_refused():
    with pytest.raises(InputError, match="only weight_decay, and momentum or else betas"):
        trained(kinds.wide, [4], [1], tried(kinds.wide), (), {"name": f"{__file__}:Misdeclared"})


@pytest.mark.parametrize(
    ("counts", "sizes"),
    [([8] * 6, [6]), ([7] * 6, [6]), ([7, 7, 7, 6, 5, 3], [3, 1, 1, 1])],
)
def test_clients_are_stacked_only_where_their_short_batches_leave_a_gain(counts, sizes):
    job, (summary, shards) = job_for(kinds.normalised, 6), fleet(counts)
    host = Host(job, summary, shards, shards.clients, "cpu", tried(kinds.normalised))
    work = Work(1, shards.clients, -(-np.array(counts) // 4) * 3, np.ones(6))
    assert [len(group.clients) for group in host._cohort.groups(work)] == sizes
