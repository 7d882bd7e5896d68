"""Federated training as plain torch loops, with nothing from raysim, for the examples' tests."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tests.support import weights

ROWS = {"a": 9, "b": 20, "c": 14, "d": 6, "e": 11}
SECONDS_PER_STEP = [1, 2, 3, 5, 13]
SHARES = torch.tensor([*ROWS.values()], dtype=torch.float64) / sum(ROWS.values())
LR, STEPS = 0.2, 4
JOB = {
    "rounds": 5,
    "local": {"lr": LR, "steps": STEPS, "batch_size": "all"},
    "segments": {
        "urban": {"members": ["a", "b", "c"], "seconds_per_step": SECONDS_PER_STEP[:3]},
        "rural": {"members": ["d", "e"], "seconds_per_step": SECONDS_PER_STEP[3:]},
    },
}


def _shard(number, rows):
    generator = np.random.default_rng(number)
    x = generator.standard_normal((rows, 4)).astype(np.float32) + number / 2
    y = (np.arange(rows) + number) % 3
    return x, y, x, y


DATA = {name: _shard(number, rows) for number, (name, rows) in enumerate(ROWS.items())}


def network(hidden=6):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, hidden), nn.Tanh(), nn.Linear(hidden, 3))


def start():
    return parameters_to_vector(network().parameters()).detach().double()


def at(vector, hidden=6):
    module = network(hidden).double()
    vector_to_parameters(vector.clone(), module.parameters())
    return module


def rows(client):
    x, y, *_ = [*DATA.values()][client]
    return torch.tensor(x).double(), torch.tensor(y)


def loss(vector, client):
    x, y = rows(client)
    return cross_entropy(at(vector)(x), y).item()


def trained(module, client, steps=STEPS, lr=LR, penalty=lambda module, x: 0):
    """The module's parameters after full-batch SGD."""
    (x, y), optimizer = rows(client), torch.optim.SGD(module.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        (cross_entropy(module(x), y) + penalty(module, x)).backward()
        optimizer.step()
    return parameters_to_vector(module.parameters()).detach()


def update(vector, client, **keys):
    return trained(at(vector), client, **keys) - vector


def by_rows(clients, updates):
    return (SHARES[clients] / SHARES[clients].sum()) @ torch.stack(updates)


def cohorts(run):
    """The accepted clients of each round that had any."""
    accepted = run.updates.query("outcome == 'complete'")
    return [cohort["client"].tolist() for _, cohort in accepted.groupby("round")]


def assert_model(run, vector):
    saved = weights(run)
    flat = np.concatenate([saved[name].ravel() for name, _ in network().named_parameters()])
    assert (vector - start()).abs().max() > 0.05
    np.testing.assert_allclose(flat, vector, atol=2e-6)
