"""Schedules of the clients' and the server's learning rates."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler

import raysim
from raysim.job.load import JobSource, load_job
from tests.support import assert_same_results, in_process, quadratic, resume_on, w

FLEET = {"a": {"clients": 1, "target": 1}, "b": {"clients": 1, "target": -2, "availability": 0.5}}
COSINE = {"schedule": "cosine", "peak": 0.5, "warmup": 2}
STEP = {"schedule": "step", "peak": 0.8, "every": 2, "factor": 0.5}


def torchs_rates(scheduler, rounds, peak, **keys):
    optimizer = torch.optim.SGD([torch.zeros(1)], peak)
    scheduler, rates = scheduler(optimizer, **keys), []
    for _ in range(rounds):
        rates.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return rates


@given(warmup=st.integers(0, 9), rounds=st.integers(1, 30), every=st.integers(1, 7))
def test_after_a_linear_warm_up_the_rates_are_torchs(warmup, rounds, every):
    rising = [0.4 * number / warmup for number in range(1, warmup + 1)]
    cosine = torchs_rates(lr_scheduler.CosineAnnealingLR, rounds, 0.4, T_max=rounds, eta_min=0.1)
    step = torchs_rates(lr_scheduler.StepLR, rounds, 0.4, step_size=every, gamma=0.7)
    for keys, expected in [
        ({"schedule": "cosine", "final": 0.1}, cosine),
        ({"schedule": "step", "every": every, "factor": 0.7}, step),
    ]:
        rate = keys | {"peak": 0.4, "warmup": warmup}
        job = load_job(quadratic(FLEET, rounds=warmup + rounds), {"local.lr": rate})
        rates = [job.local.lr_in(number + 1) for number in range(job.rounds)]
        assert rates == pytest.approx(rising + expected)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum"])
@pytest.mark.parametrize("name", ["fedavg", "fedprox"])
def test_the_model_and_the_audit_follow_both_schedules(simulate, optimizer, name):
    changes = {"local.lr": COSINE, "server": {"optimizer": optimizer, "lr": STEP}}
    run = simulate(quadratic(FLEET, rounds=6), changes | {"algorithm.name": name})
    local = [0.25, 0.5, 0.5, 0.25 + 0.25 / 2**0.5, 0.25, 0.25 - 0.25 / 2**0.5]
    server, x, velocity = [0.8, 0.8, 0.4, 0.4, 0.2, 0.2], 0, 0
    for number, cohort in run.updates.groupby("round"):
        pull = np.mean([[1, -2][client] - x for client in cohort["client"]])
        velocity = 0.9 * velocity * (optimizer == "momentum") + local[number - 1] * pull
        x += server[number - 1] * velocity
    assert w(run) == pytest.approx(x)
    assert run.segments["traced"].tail(2) @ [1, -2] == pytest.approx(x)
    expected = np.multiply(local, server) / 0.8
    assert run.rounds["effective_weight"].tolist() == pytest.approx(expected)


def test_an_extended_run_keeps_its_schedule(simulate):
    job, rate = quadratic(FLEET, evaluate={"every": 1}), COSINE | {"final": 0.1}
    cut = simulate(job, {"rounds": 4, "local.lr": rate})
    assert cut.job["local"]["lr"]["length"] == 4
    resumed = resume_on(in_process(), cut.path, {"rounds": 7})
    assert_same_results(resumed, simulate(job, {"rounds": 7, "local.lr": rate | {"length": 4}}))
    assert resumed.rounds["effective_weight"].tolist()[4:] == pytest.approx([0.1] * 3)


def test_a_variant_replaces_a_rate_by_a_schedule_or_changes_one_key_of_it():
    variants = {"whole": {"local": {"lr": STEP}}, "part": {"local": {"lr": {"peak": 0.3}}}}
    source = JobSource.read(quadratic(FLEET, rounds=5, local={"lr": COSINE}, variants=variants))
    whole, part = (source.variant(name).checked().local.lr for name in variants)
    assert (whole.schedule, whole.warmup, part.schedule, part.peak) == ("step", 0, "cosine", 0.3)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (
            {"local.lr": COSINE | {"schedule": "cosin"}},
            r"local\.lr\.schedule: .*Did you mean cosine",
        ),
        ({"local.lr": {"schedule": "step", "peak": 1}}, r"local\.lr\.every: is missing"),
        ({"server.lr": COSINE | {"every": 3}}, r"server\.lr\.every: does not apply to a cosine"),
        ({"local.lr": COSINE | {"final": 1}}, "final: must be at most peak"),
        ({"local.lr": COSINE, "rounds": 2}, "warmup: must be below the schedule's length, 2"),
        ({"local.lr": COSINE, "rounds": None, "duration": 9}, r"lr\.length: is missing"),
        ({"local.lr": COSINE, "local.lr_decay": 0.9}, "lr_decay: contradicts"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(changes, said):
    with pytest.raises(raysim.InputError, match=said):
        load_job(quadratic(FLEET, rounds=9), changes)
