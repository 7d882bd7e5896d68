"""One suite for every method, on a fleet with late, dropped and partial clients."""

import numpy as np
import pytest

from raysim.job.load import load_job
from tests.rules.reference import final_model
from tests.support import weights

SPEEDS = [1, 1, 1, 2, 3, 5, 30]
JOB = {
    "rounds": 9,
    "data": {"source": "synthetic", "features": 6},
    "local": {"lr": 0.05, "epochs": 3, "batch_size": 7},
    "round": {
        "clients": 4,
        "over_select": 1.2,
        "min_clients": 3,
        "deadline": 14,
        "stragglers": "partial",
    },
    "segments": {
        "a": {
            "clients": 7,
            "rows": [9, 20, 31, 14, 22, 17, 8],
            "seconds_per_step": SPEEDS,
            "dropout": 0.3,
        },
        "b": {"clients": 3, "rows": [25, 5, 12], "availability": 0.5},
    },
}


def named(*names, **keys):
    return {"algorithm": {"name": list(names), **keys}}


MOMENTUM = {"local.momentum": 0.6}
METHODS = {
    "fedavg": {},
    "equal": named("fedavg", weighting="equal"),
    "population": named("fedavg", weighting="population"),
    "fedau": named("fedavg", weighting="fedau"),
    "fedau with a cutoff": named("fedavg", weighting="fedau", cutoff=2),
    "segments": named("fedavg", weighting="segments"),
    "inverse": named("fedavg", weighting="inverse"),
    "adafed": named("fedavg", weighting="adafed"),
    "f3ast": named("f3ast") | {"server.lr": 0.25},
    "ca-fed": named("ca-fed", kappa=0.1) | {"local.lr": 0.3},
    "fedawe": named("fedawe", global_lr=0.5),
    "qfedavg": named("qfedavg", q=2),
    "afl": named("afl", gamma=0.3),
    "feddyn": named("feddyn", alpha=0.5),
    "median": named("median"),
    "trimmed mean": named("trimmed-mean", trim=0.3),
    "krum": named("krum", f=0, keep=2),
    "fedsgd": named("fedsgd"),
    "fedprox": named("fedprox", mu=2),
    "fednova": named("fednova"),
    "fednova with momentum": named("fednova") | MOMENTUM,
    "fednova with fedprox": named("fednova", "fedprox", mu=2),
    "scaffold": named("scaffold"),
    "scaffold option 1": named("scaffold", option=1),
    "scaffold, equal, momentum": named("scaffold", weighting="equal") | MOMENTUM,
    "fedbss": named("fedbss", warmup=2),
    "mifa": named("mifa"),
    "fedvarp": named("fedvarp"),
    "fedstale": named("fedstale"),
    "top-k": {"compression.top_k": 0.2},
    "top-k with mifa": named("mifa") | {"compression": {"top_k": 0.2, "error_feedback": False}},
    "server momentum": {"server.optimizer": "momentum"},
    "server adam": {"server.optimizer": "adam"},
    "server yogi": {"server.optimizer": "yogi"},
    "local adam": {"local.optimizer": "adam"},
    "decays": {"local.weight_decay": 0.1, "local.lr_decay": 0.8} | MOMENTUM,
    "composed": named("fedprox", "fedvarp", mu=1, weighting="fedau") | {"server.optimizer": "yogi"},
    **{
        name: {"round.selection": name}
        for name in ("stratified", "least-represented", "power-of-choice", "oort", "leaving-soon")
    },
}
every_method = pytest.mark.parametrize("changes", METHODS.values(), ids=list(METHODS))


def flat(run):
    saved = weights(run)
    return np.concatenate([saved[name].ravel() for name in sorted(saved, reverse=True)])


def assert_same(one, other):
    assert one.updates[["client", "outcome", "steps_done"]].equals(
        other.updates[["client", "outcome", "steps_done"]]
    )
    np.testing.assert_allclose(flat(one), flat(other), atol=3e-5)


def test_the_fleet_has_every_kind_of_trouble(simulate):
    assert {"partial", "late", "dropped", "surplus", "abandoned"} <= set(
        simulate(JOB).updates["outcome"]
    )


@every_method
def test_it_matches_its_formula_and_differs_from_fedavg(simulate, changes):
    run = simulate(JOB, changes)
    np.testing.assert_allclose(
        flat(run), final_model(load_job(JOB, changes), run.updates), atol=3e-5
    )
    assert not changes or np.abs(flat(run) - flat(simulate(JOB))).max() > 1e-3


@pytest.mark.slow
@every_method
def test_stacked_equals_the_loop(simulate, changes):
    changes = changes | {"model": {"kind": "mlp", "hidden": [5]}}
    assert_same(simulate(JOB, changes), simulate(JOB, changes | {"local.trainer": "loop"}))


@every_method
@pytest.mark.slow
def test_two_actors_equal_one_host(simulate, on_ray, changes):
    assert_same(on_ray(JOB, changes), simulate(JOB, changes))


@pytest.mark.slow
@every_method
def test_the_wall_clock_equals_the_virtual_one(simulate, on_ray, changes):
    changes = changes | {"rounds": 4}
    assert_same(
        on_ray(
            JOB,
            changes | {"clock": "wall", "time_scale": 0.1 if "fedsgd" in str(changes) else 0.05},
        ),
        simulate(JOB, changes),
    )


@pytest.mark.slow
@every_method
def test_an_empty_round_changes_nothing(simulate, changes):
    deadline = {"from_round": {"1": 14, "5": 0.1}}
    run = simulate(JOB, changes | {"round.deadline": deadline, "rounds": 6})
    assert run.rounds["accepted"].tolist()[4:] == [0, 0]
    assert np.array_equal(flat(run), flat(simulate(JOB, changes | {"rounds": 4})))
    is_known = not ("fedbss" in str(changes) or changes.get("local.optimizer") == "adam")
    assert np.isfinite(run.audit["influence"]).tolist() == [is_known] * 2
