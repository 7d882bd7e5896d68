"""The parts of the CA-Fed comparison that stand in for the authors' code."""

import numpy as np
import pytest
import torch

from benchmarks import ca_fed
from tests.support import quadratic, w


def test_the_trace_has_each_clients_availability_and_correlation():
    shards, chains = ca_fed.task()
    rounds, names = 20_000, [*shards]
    spells = ca_fed.trace(names, chains, rounds, 0)
    for (share, correlation), name in zip(chains, names, strict=True):
        there = np.isin(np.arange(rounds), spells["start"][spells["client"] == name])
        assert there.mean() == pytest.approx(share, abs=0.03)
        assert np.corrcoef(there[1:], there[:-1])[0, 1] == pytest.approx(correlation, abs=0.03)


def test_the_optimizers_are_two_of_torchs_that_last_the_run(simulate):
    x, y = torch.zeros(1), torch.zeros(1)
    server, client = (
        torch.optim.SGD([each], lr, momentum=0.9, weight_decay=0.01)
        for each, lr in ((x, 0.3), (y, 0.1))
    )
    for _ in range(5):
        y.copy_(x)
        for _ in range(2):
            y.grad = y - 1
            client.step()
        x.grad = x - y
        server.step()
    job = quadratic(
        {"a": {"clients": 1, "target": 1}},
        rounds=5,
        local={"lr": 0.1, "steps": 2},
        server={"optimizer": "momentum", "lr": 0.3},
    )
    assert w(simulate(job, rules=[ca_fed.AuthorsOptimizers()])) == pytest.approx(x.item(), 1e-5)
