from types import SimpleNamespace

import numpy as np
import pytest
import torch

from raysim import InputError
from raysim.engine.backends.memory import check_state_fits
from raysim.experiment import run as runner
from raysim.experiment.prepare import prepare
from raysim.job.load import JobSource, load_job
from raysim.models.flat import flatten
from raysim.rules.algorithms.scaffold import Scaffold
from raysim.util.machine import GIB
from tests.rules.test_every_rule import JOB, flat, named
from tests.support import VIRTUAL, in_process, needs_fashion, quadratic, w


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (named("fedsgd"), 0.15),
        (named("fedprox", mu=0.5), 0.3055664),
        (named("fednova"), -0.5730469),
    ],
)
@pytest.mark.parametrize("clock", [VIRTUAL, {"time_scale": 0.05}])
def test_the_hospitals_after_one_round(on_ray, changes, expected, clock):
    assert w(on_ray("hospitals", changes | clock)) == pytest.approx(expected, abs=5e-8)


@pytest.mark.parametrize(
    ("changes", "lr", "rounds", "expected"),
    [
        (named("fedavg"), 0.01, 500, 1.152925),
        (named("fednova"), 0.5, 40, -0.541528),
        (named("fednova"), 0.01, 500, 0.283825),
        (named("scaffold"), 0.5, 60, 0.3),
        (named("scaffold", option=1), 0.5, 60, 0.3),
        (named("scaffold"), 0.01, 500, 0.3),
        (named("fedprox", mu=0.5), 0.5, 40, 0.488),
    ],
)
@pytest.mark.slow
def test_the_hospitals_at_convergence(simulate, changes, lr, rounds, expected):
    run = simulate("hospitals", VIRTUAL | changes | {"local.lr": lr, "rounds": rounds})
    assert w(run) == pytest.approx(expected, abs=5e-4 if expected == 0.488 else 1e-6)
    assert run.segments["traced"].tail(4) @ np.array([2, 1, -1, -3]) == pytest.approx(w(run))


def test_scaffold_steps_to_3_5_where_sgd_steps_to_7():
    control, own = torch.tensor([1.5]), torch.tensor([[-2.0]])
    local = SimpleNamespace(broadcast={"control": control}, state={"own control": own})
    pull, offset = Scaffold().gradient_shift(local)
    assert (pull, 5 - (-2 + offset.item())) == (0, 3.5)


@pytest.mark.parametrize(
    ("changes", "both"),
    [
        (named("fedprox", mu=0), {}),
        (named("fednova"), {"local": {"steps": 4}, "round.deadline": None}),
        (named("fedbss", warmup=0), {"local.epochs": 1}),
        (named("scaffold"), {"segments": {"a": {"clients": 1}}, "round": {}}),  # So cᵢ = c.
    ],
)
def test_a_method_reduces_to_fedavg(simulate, changes, both):
    np.testing.assert_allclose(
        flat(simulate(JOB, both | changes)), flat(simulate(JOB, both)), atol=1e-5
    )


def played(job, changes, folder):
    backend = in_process(2)
    runner.execute(backend, prepare(load_job(job, changes)), folder, "", False, report=False)
    return backend


def test_fedsgd_is_one_pooled_step_on_real_skewed_data(simulate, tmp_path):
    changes = named("fedsgd") | {"rounds": 1, "round.clients": None, "data.partition": "dirichlet"}
    prepared = prepare(load_job("drift", changes))
    module = played(
        "drift",
        changes | {"segments.low.dropout": 1, "segments.high.dropout": 1},
        tmp_path / "start",
    ).simulation._module
    rows = prepared.shards.train
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1, weight_decay=0.01)
    torch.nn.functional.cross_entropy(module(torch.tensor(rows.x)), torch.tensor(rows.y)).backward()
    optimizer.step()
    np.testing.assert_allclose(flat(simulate("drift", changes)), flatten(module), atol=1e-6)


@pytest.mark.parametrize("option", [1, 2])
def test_scaffolds_control_is_the_weighted_mean_of_those_of_clients_that_trained(tmp_path, option):
    backend = played(JOB, named("scaffold", option=option), tmp_path / "run")
    kept = {client: own[0] for host in backend.hosts for client, own in host.states.kept.items()}
    rows = np.array(JOB["segments"]["a"]["rows"] + JOB["segments"]["b"]["rows"])
    mean = sum(rows[client] / rows.sum() * own for client, own in kept.items())
    assert 6 not in kept, "it is always late"
    assert mean.norm() > 0.1
    np.testing.assert_allclose(backend.simulation.server.state["control"], mean, atol=1e-6)


def test_scaffold_moves_twice_the_bytes_and_takes_the_time_for_them(plan):
    job = quadratic({"a": {"clients": 1, "bandwidth": 64e-6}})
    run = plan(job, named("scaffold"))
    assert run.rounds[["bytes_down", "bytes_up", "end"]].to_numpy().tolist() == [[16, 16, 5]]


def test_raising_mu_lowers_drift(simulate):
    drifts = [
        simulate("drift", named("fedprox", mu=mu) | {"rounds": 10}).summary["drift"]
        for mu in (0, 1, 5)
    ]
    assert drifts[0] > drifts[1] > drifts[2]


@pytest.mark.slow
def test_fedavg_keeps_moving_and_scaffold_settles(simulate):
    source = JobSource.read("drift")
    moves = {
        name: simulate(source.variant(name).tables).rounds["update_norm"]
        for name in ("fedavg", "scaffold")
    }
    assert moves["fedavg"][250:].mean() > 0.7 * moves["fedavg"][100:150].mean()
    assert moves["scaffold"][250:].mean() < 0.2 * moves["scaffold"][100:150].mean()


@needs_fashion
def test_rules_work_on_stacked_convolutions(simulate):
    job = {
        "rounds": 2,
        "data": {"source": "fashion-mnist"},
        "model": {"kind": "lenet"},
        "local": {"steps": 3, "batch_size": 6, "momentum": 0.5},
        "round": {"clients": 3, "deadline": 3, "stragglers": "partial"},
        "segments": {"a": {"clients": 3, "seconds_per_step": [1, 3, 1.5]}},
    } | named("scaffold")
    np.testing.assert_allclose(
        flat(simulate(job)), flat(simulate(job, {"local.trainer": "loop"})), atol=1e-6
    )


def test_progress_under_momentum_and_decay_is_exact_on_a_bowl(simulate):
    local = {"lr": 0.1, "steps": 6, "momentum": 0.5, "lr_decay": 0.5}
    run = simulate(quadratic({"a": {"clients": 1, "target": 1}}, rounds=2, local=local))
    assert 1 - (1 - run.updates["progress"]).prod() == pytest.approx(w(run))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (named("fedproxx"), r"Did you mean fedprox\?"),
        (named("fedavg", mu=1), "algorithm.mu: belongs to fedprox"),
        (named("fedprox", muu=1), r"Did you mean algorithm\.mu"),
        (named("fedavg", cutoff=5), "algorithm.cutoff: belongs to fedau"),
        (named("scaffold", option=3), "option: must be at most 2"),
        (named("fedprox", "fedprox"), "names a rule twice"),
        (named("mifa", "fedvarp"), "mifa cannot go with fedvarp"),
        (named("mifa", "scaffold"), "would count twice"),
        (named("mifa", weighting="equal"), "mifa has its own weights"),
        (named("fednova", weighting="population"), "weights that sum to 1"),
        (named("scaffold") | {"local.optimizer": "adam"}, "use option 1"),
        (named("fedbss") | {"local": {"steps": 2}}, r"Use local\.epochs"),
        ({"server.tau": 0.1}, "server.tau: does not apply to sgd"),
        ({"round.candidates": 9}, "only to power-of-choice"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(changes, expected):
    with pytest.raises(InputError, match=expected):
        load_job(JOB, changes)


def test_state_that_cannot_fit_is_refused_with_the_estimate():
    job = load_job(
        quadratic({"a": {"clients": 10**6}}, rounds=20, round={"clients": 100}), named("mifa")
    )
    assert check_state_fits(job, 2**20, 15 * GIB) == 2100 * 2**20
    with pytest.raises(InputError, match=r"mifa keeps .* 2,000 clients that is about 20\.5 GiB"):
        check_state_fits(job, 10 * 2**20, 15 * GIB)
