"""Frozen weights keep their type, are shared, and are in no checkpoint."""

import os
import shutil

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from raysim import InputError
from raysim.results import checkpoint
from tests import support

X = np.random.default_rng(0).normal(size=(24, 6)).astype("f")
DATA = {"a": (X[:12], X[:12, :3].argmax(1)), "b": (X[12:], X[12:, :3].argmax(1))}
EVERY = {"evaluate.every": 2}


def on_a_base(seed=0, kind=torch.float32):
    torch.manual_seed(seed)
    base = nn.Sequential(nn.Linear(6, 300), nn.LayerNorm(300), nn.Linear(300, 4))
    return nn.Sequential(base.to(kind).requires_grad_(False), nn.Linear(4, 3))


def saved(run):
    return load_file(run.path / "model.safetensors")


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
def test_a_half_precision_base_is_saved_as_it_came_and_trains_as_if_widened(simulate, kind):
    model = on_a_base(kind=kind)
    half = saved(simulate({"rounds": 2}, model=model, data=DATA))
    assert half["0.0.weight"].dtype == model[0][0].weight.dtype == kind
    looped = {"local.trainer": "loop"}  # as the half-precision one is, so that the bits are equal
    widened = saved(simulate({"rounds": 2}, looped, model=model.float(), data=DATA))
    assert all(torch.equal(half[name].float(), widened[name]) for name in widened)


def test_the_base_is_in_the_folder_once_or_on_request_not_at_all(simulate):
    def holders(run):
        files = [each for each in run.path.rglob("*") if each.is_file()]
        return [each.name for each in files if base in each.read_bytes()]

    base = on_a_base()[0][0].weight.numpy().tobytes()
    assert holders(simulate({"rounds": 2}, model=on_a_base(), data=DATA)) == ["model.safetensors"]
    small = simulate({"rounds": 2}, {"model.save_base": False}, model=on_a_base(), data=DATA)
    assert (holders(small), {*saved(small)}) == ([], {"1.weight", "1.bias"})
    keys = {"model.weights": str(small.path / "model.safetensors"), "local.lr": 1e-30}
    again = simulate({"rounds": 1}, keys, model=on_a_base(), data=DATA)
    assert torch.equal(saved(again)["1.weight"], saved(small)["1.weight"])


@pytest.mark.parametrize("left", ["finished", "killed", "with the base in its checkpoint"])
def test_a_resume_takes_the_base_that_the_run_began_with(simulate, tmp_path, left):
    def copy_as_if_killed(row):
        if row["round"] == 2:
            shutil.copy(tmp_path / "run-1" / "frozen.safetensors", tmp_path)

    whole = simulate({"rounds": 4}, EVERY, model=on_a_base(), data=DATA)
    half = simulate(
        {"rounds": 2}, EVERY, model=on_a_base(), data=DATA, callbacks=[copy_as_if_killed]
    )
    if left == "killed":
        (half.path / "model.safetensors").unlink()
        shutil.copy(tmp_path / "frozen.safetensors", half.path)
    elif left != "finished":
        (half.path / "model.safetensors").rename(half.path / "checkpoint" / checkpoint.START)
    objects = {"model": on_a_base(seed=1), "data": DATA}
    resumed = support.resume_on(support.in_process(), half.path, {"rounds": 4}, **objects)
    support.assert_same_results(resumed, whole)


def test_a_resume_with_another_base_is_refused_if_the_folder_has_none(simulate):
    half = simulate({"rounds": 2}, {"model.save_base": False}, model=on_a_base(), data=DATA)
    with pytest.raises(InputError, match="frozen weights are not those"):
        support.resume_on(
            support.in_process(), half.path, {"rounds": 4}, model=on_a_base(1), data=DATA
        )


class Located(nn.Sequential):
    """It writes down which mapping of its process holds its frozen weights."""

    def forward(self, x):
        address = self[0][0].weight.data_ptr()
        for each in psutil.Process().memory_maps(grouped=False) if self.training else ():
            low, high = (int(end, 16) for end in each.addr.split("-"))
            if low <= address < high:
                (self.folder / str(os.getpid())).write_text(f"{each.perms} {each.path}")
        return super().forward(x)


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's memory maps")
def test_the_actors_of_a_node_share_one_base(on_ray, tmp_path):
    base = nn.Sequential(nn.Linear(6, 10_000), nn.Linear(10_000, 4)).requires_grad_(False)
    model = Located(base, nn.Linear(4, 3))
    model.folder = tmp_path
    run = on_ray({"rounds": 1, "local": {"batch_size": "all"}}, model=model, data=DATA)
    actors = [each["pid"] for each in run.info["actors"] if each["role"] == "client"]
    places = [(tmp_path / str(pid)).read_text() for pid in actors]
    assert places[0] == places[1]
    assert places[0].split()[0].endswith("s")
