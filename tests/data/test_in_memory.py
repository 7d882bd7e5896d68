import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

import raysim
from raysim import InputError
from raysim.data.load import load_data
from raysim.job.load import load_job
from raysim.job.user_code.objects import Objects
from tests.support import command, weights

X = np.arange(40, dtype="float32").reshape(20, 2)
Y = np.arange(20) % 2
TENSORS = TensorDataset(torch.tensor(X), torch.tensor(Y))


def load(data, **keys):
    return load_data(load_job({"rounds": 1} | keys, given=Objects(data=data)), data)[1:]


@pytest.mark.parametrize(
    "data",
    [
        (X[:16], Y[:16], X[16:], Y[16:]),
        ((X[:16].tolist(), Y[:16].tolist()), (torch.tensor(X[16:]), torch.tensor(Y[16:]))),
        (Subset(TENSORS, range(16)), TensorDataset(*TENSORS[16:])),
        {"x": X[:16], "y": Y[:16], "x_test": X[16:], "y_test": Y[16:]},
    ],
)
def test_pooled_rows_are_dealt_in_any_form(data):
    data_summary, shards = load(data, segments={"all": {"clients": 4}})
    assert data_summary.train_rows.tolist() == [4] * 4
    assert sorted(shards.train.x[:, 0]) == X[:16, 0].tolist()
    assert sorted(shards.test.x[:, 0]) == X[16:, 0].tolist()
    assert (shards.train.y == shards.train.x[:, 0] // 2 % 2).all()


def test_rows_by_client_stay_with_their_client():
    data_summary, shards = load({"7": (X[:5], Y[:5]), "007": Subset(TENSORS, range(5, 20))})
    assert data_summary.names == ["007", "7"]
    assert (data_summary.train_rows.tolist(), data_summary.test_rows.tolist()) == ([12, 4], [3, 1])
    assert shards.rows("train", np.array([1])).copied().x.max() < 10


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (X, "must be \\(x, y\\)"),
        (DataLoader(TENSORS), "Give its .dataset"),
        ({"a": (X, Y), "b": (X[:, :1], Y)}, r"data\['b'\]: has x as floats \[1\]"),
        ({"a": (X, Y), "b": (X, Y + 0.5)}, "y as floats"),
        ({"b": (X[:0], Y[:0])}, "no client has a row"),
        ({1: (X, Y), "1": (X, Y)}, "a different name for each"),
    ],
)
def test_what_cannot_be_rows_is_refused(data, expected):
    with pytest.raises(InputError, match=expected):
        load(data)


FUNCTION = """
import os
import numpy as np

def shard(client, name, log, broken=None):
    with open(log, "a") as file:
        print(name, os.getpid(), file=file)
    assert client != broken, "no such site"
    x = np.random.default_rng(client).normal(size=(10 * (client + 1), 3))
    return x, (x[:, 0] > 0) * (1 + (client == 2))
"""


@pytest.fixture
def job(tmp_path):
    Path("sites.py").write_text(FUNCTION)
    return {
        "rounds": 2,
        "data": {"source": "sites.py:shard", "args": {"log": str(tmp_path / "calls")}},
        "segments": {"north": {"members": ["oslo", "turku"]}, "south": {"clients": 1}},
    }


def test_a_function_is_called_once_for_each_client_on_the_actor_that_owns_it(job, on_ray, simulate):
    run = on_ray(job, {"audit.twins": ["ideal"]})
    calls = [line.split() for line in Path("calls").read_text().splitlines()]
    first, second = (actor["pid"] for actor in run.info["actors"] if actor["role"] == "client")
    assert sorted(calls) == [["oslo", str(first)], ["south", str(first)], ["turku", str(second)]]
    assert os.getpid() not in (first, second)
    assert run.clients[["rows", "test_rows"]].to_numpy().tolist() == [[8, 2], [16, 4], [24, 6]]
    assert weights(run)["output.weight"].shape == (3, 3)
    np.testing.assert_allclose(
        weights(run)["output.weight"], weights(simulate(job))["output.weight"], atol=1e-6
    )


def test_a_function_that_raises_shows_the_client_and_its_line(job, on_ray):
    with pytest.raises(InputError, match=r"(?s)client 1 \(turku\): Assert.*line 8, in shard"):
        on_ray(job, {"data.args.broken": 1})


def test_a_function_can_be_planned_and_pooled(job, simulate):
    run = simulate(job, {"audit.twins": ["pooled"]})
    assert run.twins["pooled"].clients["rows"].tolist() == [48]
    assert "48 training rows" in command("check", run.path / "job.toml").output


@pytest.mark.usefixtures("shared_ray")
def test_run_takes_a_class_and_a_function_that_exist_only_here():
    class Local(torch.nn.Linear):
        pass

    run = raysim.run(
        {"rounds": 1, "segments": {"all": {"clients": 2}}},
        model=Local(2, 2),
        data=lambda client: (X[client::2], np.arange(10) % 2),
        metrics={"rows_seen": lambda output, y: len(y)},
        actors=1,
    )
    assert run.clients["test_rows_seen"].tolist() == [2, 2]


def test_a_functions_draws_follow_the_seed_and_the_clients_name(simulate):
    def split(client):
        return torch.utils.data.random_split(TENSORS, [15, 5])

    def losses(members, seed):
        job = {"seed": seed, "rounds": 1, "segments": {"all": {"members": members}}}
        clients = simulate(job, {"local.lr": 1e-9}, data=split).clients
        return clients.set_index("name")["test_loss"].round(3).to_dict()

    assert losses(["p", "q"], 0) == losses(["q", "p"], 0) != losses(["p", "q"], 1)
