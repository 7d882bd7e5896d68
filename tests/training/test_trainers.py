import copy
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raysim.data.shards import DataSummary, Rows, StoredShards
from raysim.engine.client.host import Host
from raysim.engine.messages import Stopped, Weights, Work
from raysim.job.load import load_job
from raysim.models.builtin import build
from raysim.models.flat import flatten
from raysim.models.spec import ModelSpec
from raysim.training import batches
from raysim.training.batches import Group
from raysim.training.reply import UPLOAD
from raysim.training.stacked import low_rank
from raysim.util.arrays import offsets
from raysim.util.draws import Draws

MODELS = {
    "linear": ({"kind": "linear"}, (7,)),
    "narrow mlp": ({"kind": "mlp", "hidden": [5, 4]}, (7,)),
    "wide mlp": ({"kind": "mlp", "hidden": [150, 150]}, (2, 10, 10)),
    "lenet": ({"kind": "lenet"}, (2, 20, 17)),
}


def small_fleet(name, counts, batch_size, task="classification"):
    model, shape = MODELS[name]
    rng, counts = np.random.default_rng(0), np.array(counts)
    x = rng.random((counts.sum(), *shape), "float32")
    y = rng.integers(0, 3, len(x)) if task == "classification" else rng.random((len(x), 3), "f")
    rows = Rows.packed(x, y, counts)
    job = {
        "rounds": 1,
        "data": {"source": "mnist"},
        "model": model,
        "local": {"lr": 0.05, "batch_size": batch_size},
        "segments": {"all": {"clients": len(counts)}},
    }
    return (
        job,
        DataSummary(counts, counts, shape, 3, task),
        StoredShards(np.arange(len(counts)), rows, rows),
    )


def train(fleet, steps, trainer="stacked", device="cpu", clients=None, stop=None):
    tables, data_summary, shards = fleet
    job = load_job(tables)
    work = Work(1, shards.clients, np.array(steps), 1 + np.arange(len(steps)) / 2)
    model = flatten(build(job, data_summary)).numpy()
    model.flags.writeable = False
    looped = "the test asks for that" if trainer == "loop" else None
    host = Host(job, data_summary, shards, shards.clients, device, ModelSpec(looped_because=looped))
    return host.train(Weights(model), work if clients is None else work.of(clients), True, stop)


def assert_same(one, other):
    assert not one.errors
    assert np.abs(one.weighted[UPLOAD]).max() > 1e-4
    np.testing.assert_allclose(one.weighted[UPLOAD], other.weighted[UPLOAD], atol=5e-6, rtol=1e-4)
    np.testing.assert_allclose(one.each["train_loss"], other.each["train_loss"], rtol=1e-5)
    np.testing.assert_allclose(one.each["update_norm"], other.each["update_norm"], rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
@given(
    clients=st.lists(st.tuples(st.integers(1, 17), st.integers(1, 7)), min_size=1, max_size=6),
    batch_size=st.sampled_from([1, 4, 5, "all"]),
    task=st.sampled_from(["classification", "regression"]),
)
def test_a_stack_equals_the_loop_for_any_shards_and_steps(name, clients, batch_size, task):
    counts, steps = zip(*clients, strict=True)
    fleet = small_fleet(name, counts, batch_size, task)
    assert_same(train(fleet, steps), train(fleet, steps, "loop"))


def test_those_models_reach_both_forms_of_the_linear_layer():
    assert low_rank.is_faster((150, 150), rows=7 * 5)
    assert not low_rank.is_faster((4, 5), rows=7 * 5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", MODELS)
def test_a_stack_on_the_gpu_equals_the_loop_on_the_cpu(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    fleet = small_fleet(name, [9, 3, 14], 4)
    assert_same(train(fleet, [5, 2, 3], device="cuda"), train(fleet, [5, 2, 3], "loop"))


@pytest.mark.parametrize("name", MODELS)
def test_the_loop_equals_torchs_own_optimiser(name):
    fleet = tables, data_summary, shards = small_fleet(name, [6], "all")
    start = build(load_job(tables), data_summary)
    module = copy.deepcopy(start)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        output = module(torch.tensor(shards.train.x))
        torch.nn.functional.cross_entropy(output, torch.tensor(shards.train.y)).backward()
        optimizer.step()
    expected = (flatten(module) - flatten(start)).numpy()
    np.testing.assert_allclose(train(fleet, [3], "loop").weighted[UPLOAD], expected, atol=1e-7)


@pytest.mark.parametrize("trainer", ["stacked", "loop"])
@pytest.mark.parametrize("name", MODELS)
def test_a_client_that_raises_or_overflows_spoils_nobody_else(name, trainer):
    fleet = small_fleet(name, [4] * 6, 3)
    clean = train(fleet, [3] * 6, trainer, clients=np.array([0, 2, 3, 5]))
    fleet[2].train.x[4:8] = np.inf
    fleet[2].train.y[16] = 99
    reply = train(fleet, [3] * 6, trainer)
    assert reply.errors.keys() == {1, 4}
    assert "not finite" in reply.errors[1]
    assert "99" in reply.errors[4]
    np.testing.assert_allclose(reply.weighted[UPLOAD], clean.weighted[UPLOAD], atol=1e-6)


def test_work_that_is_called_off_stops():
    stop = threading.Event()
    stop.set()
    with pytest.raises(Stopped):
        train(small_fleet("linear", [4], 2), [10**9], stop=stop)


def rows_seen(clients, counts, steps, size, number=1):
    """For each client, its batches as lists of row numbers within its shard."""
    counts = np.array(counts)
    x = torch.cat([torch.arange(count) for count in counts]).float()
    arrays = (np.array(clients), np.array(steps), offsets(counts), counts)
    seen = [[] for _ in clients]
    for batch in Group(number, *arrays, x, x, size, Draws(0, "batches")).batches():
        for place, (rows, real) in enumerate(zip(batch.x, batch.real, strict=True)):
            seen[place].append(rows[real > 0].int().tolist())
    return seen


def test_each_epoch_is_a_new_shuffle_that_ends_with_a_short_batch():
    (seen,) = rows_seen([0], [10], [7], size=4)
    assert [len(batch) for batch in seen] == [4, 4, 2, 4, 4, 2, 4]
    first, second = np.concatenate(seen[:3]).tolist(), np.concatenate(seen[3:6]).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert rows_seen([0], [10], [7], size=4, number=2) != [seen]


def test_batches_depend_on_neither_the_stack_nor_how_far_ahead_they_are_planned(monkeypatch):
    (alone,) = rows_seen([5], [10], [7], size=4)
    assert rows_seen([2, 5, 9], [33, 10, 3], [11, 7, 2], size=4)[1] == alone
    monkeypatch.setattr(batches, "_ROWS_PLANNED_AT_ONCE", 24)
    assert rows_seen([2, 5, 9], [33, 10, 3], [11, 7, 2], size=4)[1] == alone
