"""Modules that torch will not pickle or copy, and code that an actor cannot import."""

import importlib
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from torch import nn
from torch.nn.utils import parametrizations

from raysim import InputError
from raysim.cluster.actors.shipping import Parcel
from raysim.job.user_code import sources
from raysim.job.user_code.fingerprint import fingerprint
from raysim.models.copying import copied
from tests.models.test_own import WHOLE, assert_state, fleet

pytestmark = pytest.mark.filterwarnings(r"ignore:.*(torch\.jit|weight_norm).* is deprecated")


def around(first=lambda layer: layer, activation=nn.Tanh):
    return nn.Sequential(first(nn.Linear(6, 4)), activation(), nn.Linear(4, 3))


class Recurrent(nn.Module):
    """An LSTM keeps its computed weights in a list."""

    def __init__(self):
        super().__init__()
        self.lstm = parametrizations.weight_norm(nn.LSTM(2, 3, batch_first=True), "weight_hh_l0")

    def forward(self, x):
        return self.lstm(x.view(-1, 3, 2))[0][:, -1]


def squash(x):
    return x / (1 + x.abs())


class PartlyScripted(nn.Module):
    def __init__(self):
        super().__init__()
        inner, self.outer, self.head = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3)
        self.outer.weight = inner.weight
        self.inner, self.squash = torch.jit.script(inner), torch.jit.script(squash)

    def forward(self, x):
        return self.head(self.outer(self.squash(self.inner(x))))


MAKERS = {
    "spectral_norm": lambda: around(parametrizations.spectral_norm),
    "weight_norm": lambda: around(parametrizations.weight_norm),
    "orthogonal": lambda: around(parametrizations.orthogonal),
    "old spectral_norm": lambda: around(nn.utils.spectral_norm),
    "old weight_norm": lambda: around(nn.utils.weight_norm),
    "weight_norm in an LSTM": Recurrent,
    "scripted": lambda: torch.jit.script(around(activation=lambda: nn.BatchNorm1d(4))),
    "traced": lambda: torch.jit.trace(around(), torch.zeros(2, 6)),
    "partly scripted and tied": PartlyScripted,
}
every_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=list(MAKERS))


def made(make, seed=0):
    torch.manual_seed(seed)
    return make()


def plain_round(make, data):
    """FedAvg with no copying: each client makes the module anew from the same seed."""
    total, rows = {}, sum(len(each[0]) for each in data.values())
    for x, y, *_ in data.values():
        module = made(make)
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y)).backward()
            optimizer.step()
        for name, values in module.state_dict().items():
            total[name] = total.get(name, 0) + values.double() * len(x) / rows
    return total


QUICK = ("spectral_norm", "weight_norm", "old weight_norm", "scripted")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in MAKERS]
)
def test_it_trains_as_in_a_plain_loop_here_and_on_actors(simulate, on_ray, name):
    make = MAKERS[name]
    start, expected = made(make), plain_round(make, fleet())
    for run in (simulate, on_ray):
        assert_state(run(WHOLE, model=start, data=fleet()), expected)
    torch.testing.assert_close(start.state_dict(), made(make).state_dict(), atol=0, rtol=0)


@every_kind
def test_a_copy_shares_only_what_it_is_told_to(make):
    module = made(make)
    first, *rest = module.parameters()
    same, *others = copied(module, shared=[first.requires_grad_(False)]).parameters()
    assert same is first
    assert all(each.is_leaf and each.requires_grad for each in others)
    assert not {each.data_ptr() for each in rest} & {each.data_ptr() for each in others}


@every_kind
def test_a_fingerprint_follows_its_weights(make):
    one, same, other = made(make), made(make), made(make, seed=1)
    assert fingerprint(one) == fingerprint(same) != fingerprint(other)
    assert fingerprint(one, weights=False) == fingerprint(other, weights=False)


def test_a_fingerprint_follows_traced_code():
    one, other = (torch.jit.trace(lambda x, by=by: x * by, torch.ones(1)) for by in (2, 3))
    assert fingerprint(one, weights=False) != fingerprint(other, weights=False)


PACKAGE = """
import threading
import torch
LOCK = threading.Lock()
class Net(torch.nn.Linear):
    def forward(self, x):
        with LOCK:
            return 2 * super().forward(x)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Imports a package from a folder that only this process has on its path."""

    def imported(name, installed):
        (tmp_path / "target" / name).mkdir(parents=True)
        (tmp_path / "target" / name / "__init__.py").write_text(PACKAGE)
        if installed:  # as pip install --target leaves it
            (info := tmp_path / "target" / f"{name}-1.dist-info").mkdir()
            (info / "RECORD").write_text(f"{name}/__init__.py,,\n")
        monkeypatch.syspath_prepend(tmp_path / "target")
        return importlib.import_module(name)

    before = set(sys.modules)
    yield imported
    for name in {"installed_nets", "checked_out_nets", "missing_nets"} - before:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["installed_nets", "checked_out_nets"])
def test_a_package_outside_site_packages_reaches_the_actors(on_ray, package, name):
    nets = package(name, installed=name == "installed_nets")
    run = on_ray(WHOLE, model=made(lambda: nets.Net(6, 3)), data=fleet())
    assert_state(run, plain_round(lambda: nets.Net(6, 3), fleet()))


def test_a_package_that_an_actor_lacks_is_named(on_ray, package):
    model = package("missing_nets", installed=True).Net(6, 3)
    shutil.rmtree("target/missing_nets")
    with pytest.raises(InputError, match=r"cannot import missing_nets.*Install it on every node"):
        on_ray(WHOLE, model=model, data=fleet())


def test_a_module_from_a_jobs_file_arrives_with_that_files_text(shared_ray, monkeypatch):
    file = Path("nets.py").absolute()  # It is on no disk.
    module = sources.import_from({str(file): PACKAGE}, file).Net(6, 3)
    sent = ray.put(Parcel({"spec": [module]}))
    monkeypatch.setattr(sources._FINDER, "packages", {})
    for name in [name for name in sys.modules if name.startswith(sources.PREFIX)]:
        monkeypatch.delitem(sys.modules, name)
    (arrived,) = ray.get(sent)["spec"]
    assert type(arrived) is not type(module)
    torch.testing.assert_close(arrived(torch.zeros(6)), 2 * module.bias)


def test_arrays_are_read_in_rays_store_with_no_copy(shared_ray):
    sent = ray.put(Parcel([np.arange(10**5)]))
    assert np.shares_memory(ray.get(sent)[0], ray.get(sent)[0])


def test_what_no_pickle_can_hold_is_refused_with_the_fix(shared_ray):
    with pytest.raises(InputError, match=r"_thread\.lock.*function that makes it"):
        ray.put(Parcel(threading.Lock()))
