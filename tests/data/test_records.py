"""Dictionaries, uneven rows, rows on disk and random transforms, through whole runs."""

import copy
import json
import pickle
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import Dataset

from raysim import InputError
from raysim.data.load import load_data
from raysim.data.records.scan import scanned
from raysim.data.records.sources import Columns, Mapped
from raysim.job.load import load_job
from raysim.job.schema.model import Model
from raysim.job.user_code.objects import Objects
from tests import support
from tests.emulated_cuda import emulated_cuda, run_on_cuda

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 4)).astype("f")
Y = X[:, :3].argmax(1)
DEALT = {"rounds": 2, "local": {"batch_size": 4}, "segments": {"all": {"clients": 3}}}


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = nn.Embedding(9, 4), nn.Linear(5, 3)

    def forward(self, words, mask, age):
        mean = (self.embedding(words) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.head(torch.cat([mean, age[:, None]], 1))


class OwnLoss(Bag):
    def forward(self, words, mask, age, labels):
        logits = super().forward(words, mask, age)
        return nn.functional.cross_entropy(logits, labels, label_smoothing=0.3), logits


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    words = [rng.integers(1, 9, rng.integers(1, 7)) for _ in range(count)]
    masks = [np.ones(len(row), bool) for row in words]
    return {"words": words, "mask": masks, "age": rng.random(count)}, np.arange(count) % 3


def one_by_one(model, x, y):
    """The mean loss, with no batch and so no padding."""
    losses = []
    for at, label in enumerate(torch.tensor(y)[:, None]):
        row = {name: torch.tensor(each[at])[None] for name, each in x.items()}
        row["age"] = row["age"].float()
        if isinstance(model, OwnLoss):
            losses.append(model(**row, labels=label)[0])
        else:
            losses.append(nn.functional.cross_entropy(model(**row), label))
    return torch.stack(losses).mean()


class Rows(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, at):
        return self.rows[at]


def as_pairs(x, y):
    return Rows([({name: each[at] for name, each in x.items()}, y[at]) for at in range(len(y))])


def as_dictionaries(x, y):
    return Rows([row | {"label": label, "note": "words"} for row, label in as_pairs(x, y).rows])


@pytest.mark.parametrize("kind", [Bag, OwnLoss])
@pytest.mark.parametrize("form", [lambda x, y: (x, y), as_pairs, as_dictionaries])
def test_uneven_dictionaries_train_and_score_as_rows_taken_one_by_one(simulate, kind, form):
    train, test, model = sentences(7, 0), sentences(5, 1), kind()
    job = {"rounds": 1, "local": {"lr": 0.5, "steps": 2, "batch_size": "all"}}
    run = simulate(job, model=model, data={"only": (form(*train), form(*test))})
    expected = copy.deepcopy(model)
    optimizer = torch.optim.SGD(expected.parameters(), lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        one_by_one(expected, *train).backward()
        optimizer.step()
    for name, values in load_file(run.path / "model.safetensors").items():
        np.testing.assert_allclose(values, expected.state_dict()[name], atol=1e-6)
    assert run.summary["test_loss"] == pytest.approx(one_by_one(expected, *test).item(), abs=1e-6)


def test_a_function_gives_dictionaries_on_the_actors_and_on_a_gpu(on_ray, simulate, folders):
    job = DEALT | {"personalization": {"method": "finetune"}, "audit": {"twins": ["pooled"]}}
    objects = {"model": Bag(), "data": lambda client: sentences(10 + client, client)}
    here = simulate(job, hosts=2, **objects)
    support.assert_same_results(on_ray(job, **objects), here)
    objects["model"].embedding.half().requires_grad_(False)
    with emulated_cuda() as refusals:
        there = run_on_cuda(job, {}, next(folders), **objects)
    assert refusals == []
    expected = simulate(job, **objects).summary["test_loss"]
    assert there.summary["test_loss"] == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.lists(st.integers(0, 50), min_size=2, max_size=6), min_size=1, max_size=8))
def test_a_batch_is_as_long_as_its_longest_row_and_holds_each_row_whole(rows):
    records, _ = scanned(Columns({"ids": rows}, rows), "data", Model(kind="python"))
    some = np.arange(len(rows))[::2]
    x, y = records.form.batch(records[some].copy().rows(np.arange(len(some)), 0))
    longest = max(map(len, rows[::2]))
    assert x["ids"].tolist() == [row + [0] * (longest - len(row)) for row in rows[::2]]
    assert y.tolist() == [row + [-100] * (longest - len(row)) for row in rows[::2]]


class Noisy(Dataset):
    """A row's first value is its number, and its second is drawn whenever it is read."""

    def __len__(self):
        return 30

    def __getitem__(self, at):
        return torch.tensor([at, torch.rand(()), np.random.rand()]), at % 2  # noqa: NPY002


def rows_seen(simulate, dataset, overrides=None, hosts=1):
    seen = []

    class Watching(nn.Linear):
        def forward(self, x):
            seen.extend(x.tolist() if self.training else [])
            return super().forward(x)

    job = DEALT | {"local": {"epochs": 2, "batch_size": 4, "trainer": "loop"}}
    run = simulate(job, overrides, hosts, model=Watching(3, 2), data=dataset, callbacks=[])
    return sorted(map(tuple, seen[-2 * 2 * 24 :])), run


def test_random_transforms_are_drawn_afresh_each_epoch_from_the_seed(simulate):
    seen, _ = rows_seen(simulate, Noisy())
    assert [len({row[at] for row in seen}) for at in range(3)] == [24, 96, 96]
    assert rows_seen(simulate, Noisy(), hosts=3)[0] == seen
    assert not {*rows_seen(simulate, Noisy(), {"seed": 1})[0]} & {*seen}
    assert len({*rows_seen(simulate, Noisy(), {"data.in_memory": True})[0]}) == 24


def test_a_random_dataset_that_cannot_be_sent_is_drawn_once_with_a_note(simulate):
    dataset = Noisy()
    dataset.lock = threading.Lock()
    seen, run = rows_seen(simulate, dataset)
    assert len({*seen}) == 24
    assert any("drawn only once" in note for note in run.info["notes"])


def test_a_run_with_random_transforms_resumes_bit_for_bit(simulate):
    whole, half = (
        simulate(DEALT, {"rounds": n, "evaluate.every": 2}, data=Noisy()) for n in (4, 2)
    )
    resumed = support.resume_on(support.in_process(), half.path, {"rounds": 4}, data=Noisy())
    support.assert_same_results(resumed, whole)


def test_a_run_of_an_earlier_format_resumes_on_the_rows_that_it_read_once(simulate):
    keys = {"data.in_memory": True, "evaluate.every": 2}
    whole, half = (simulate(DEALT, keys | {"rounds": n}, data=Noisy()) for n in (4, 2))
    job, info = half.path / "job.toml", half.info | {"format_version": 2}
    job.write_text(job.read_text().replace("in_memory = true\n", ""))
    del info["digests"]["job"]
    (half.path / "run.json").write_text(json.dumps(info))
    resumed = support.resume_on(support.in_process(), half.path, {"rounds": 4}, data=Noisy())
    support.assert_same_results(resumed, whole)


def test_a_client_may_be_called_x(plan):
    run = plan({"rounds": 1}, data={name: {"x": X, "y": Y} for name in "xy"})
    assert run.clients["name"].tolist() == ["x", "y"]


def test_rows_that_stay_on_disk_give_the_results_of_rows_in_memory(simulate, on_ray):
    np.save("x.npy", np.concatenate([X, X]))
    job = DEALT | {
        "segments": {"a": {"clients": 2, "scale": 2.0, "shift": 1.0}, "b": {"clients": 1}}
    }
    mapped = np.load("x.npy", mmap_mode="r")[30:]
    support.assert_same_results(on_ray(job, data=(mapped, Y)), simulate(job, hosts=2, data=(X, Y)))
    lazily = simulate(job, {"data.in_memory": False}, data=Rows([*zip(X, Y, strict=True)]))
    support.assert_same_results(lazily, simulate(job, data=(X, Y)))


def test_a_mapped_file_travels_by_its_name():
    np.save("x.npy", np.arange(400_000, dtype="f").reshape(20, 100, 200))
    view = np.load("x.npy", mmap_mode="r")[3::2, ::-1, 5:]
    job = load_job(DEALT, None, Objects(data=(view, Y[:9])))
    sent = pickle.dumps(load_data(job, (view, Y[:9]))[2].only(np.arange(2)))
    assert len(sent) < view[0].nbytes / 10
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(Mapped.of(view)))[4], view[4])


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (({"a": X, "b": X[:5]}, Y), "b has 5 rows and y has 30"),
        (({"a": [[1.0], [np.nan, 2.0]]}, [0, 1]), "row 1 cannot be read: a is not finite"),
        (({"a": [[1], [], [2]]}, [0, 1, 0]), "row 1 cannot be read: a is empty"),
        (({"a": [[1], [2, 3]]}, [0, -1]), "it has the label -1"),
        (Rows([({"a": 1}, 0), ({"b": 1}, 1)]), "row 1 cannot be read: it has b as"),
        (Rows([{"a": 1, "kind": 0}]), r"data\.target: is missing"),
        (Rows([{"text": "a word", "label": 0}]), r"set data\.text_column"),
        ({"a": sentences(4, 0), "b": (X, Y)}, r"data\['b'\]: has x as floats"),
    ],
)
def test_rows_that_cannot_make_a_batch_are_named(plan, data, expected):
    with pytest.raises(InputError, match=expected):
        plan(DEALT, model=Bag(), data=data)


def test_a_built_in_model_refuses_uneven_rows(plan):
    with pytest.raises(InputError, match="rows of different shapes"):
        plan(DEALT, data=([[1.0], [2.0, 3.0], [4.0]], [0, 1, 0]))
