"""Each file of examples/ against a plain loop, and on actors, clocks and resumes."""

import ast

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from tests.rules import by_hand
from tests.rules.by_hand import (
    DATA,
    JOB,
    LR,
    SECONDS_PER_STEP,
    STEPS,
    assert_model,
    at,
    by_rows,
    cohorts,
    network,
    start,
    update,
)
from tests.support import ROOT, assert_same_results, in_process, resume_on, weights

EXAMPLES = ROOT / "examples"
LOSSY = {"segments.urban.dropout": 0.3}


def named(file, name, **keys):
    return {"algorithm": {"name": f"{EXAMPLES / file}.py:{name}", **keys}}


CHANGES = {
    "median": named("median", "Median") | LOSSY,
    "qfedavg": named("qfedavg", "QFedAvg", q=2.0) | LOSSY,
    "feddyn": named("feddyn", "FedDyn", alpha=0.5) | LOSSY,
    "distill": named("distill", "Distill", strength=3.0) | LOSSY,
    "narrow": named("narrow", "Narrow") | LOSSY,
    "steps_that_fit": named("steps_that_fit", "StepsThatFit", seconds=11),
    "timer": {"round.schedule": f"{EXAMPLES / 'timer.py'}:Timer", "local.steps": 11},
    "patient": {"round.schedule": f"{EXAMPLES / 'patient.py'}:Patient"},
}
OBJECTS = {"model": network(), "data": DATA}
every_example = pytest.mark.parametrize("name", CHANGES)
both_trainers = pytest.mark.parametrize("trainer", ["auto", "loop"])


@pytest.fixture
def run(simulate, trainer):
    def run(name, changes=None):
        changes = CHANGES[name] | {"local.trainer": trainer} | (changes or {})
        return simulate(JOB, changes, hosts=2, **OBJECTS)

    return run


def test_each_is_short_tested_and_uses_only_public_names():
    assert {file.stem for file in EXAMPLES.glob("*.py")} == CHANGES.keys()
    for file in EXAMPLES.glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        assert len(file.read_text().splitlines()) <= 30
        assert not [n for n in nodes if isinstance(n, ast.Attribute) and n.attr.startswith("_")]
        assert not [n for n in nodes if isinstance(n, ast.ImportFrom) and "raysim" in n.module]


@both_trainers
def test_the_median(run):
    done, x = run("median"), start()
    assert {len(cohort) % 2 for cohort in cohorts(done)} == {0, 1}
    for cohort in cohorts(done):
        x = x + torch.tensor(np.median([update(x, client) for client in cohort], axis=0))
    assert_model(done, x)


@both_trainers
def test_qfedavg_as_its_paper_writes_it(run):
    done, x, q, lipschitz = run("qfedavg"), start(), 2, 1 / LR
    for cohort in cohorts(done):
        deltas, hs = [], []
        for client in cohort:
            loss, change = by_hand.loss(x, client), -lipschitz * update(x, client)
            deltas.append(loss**q * change)
            hs.append(q * loss ** (q - 1) * change.square().sum() + lipschitz * loss**q)
        x = x - sum(deltas) / sum(hs)
    assert_model(done, x)


@both_trainers
def test_feddyn_as_its_paper_writes_it(run):
    done, x, alpha = run("feddyn"), start(), 0.5
    gradients, h = torch.zeros(5, len(x), dtype=x.dtype), 0
    for cohort in cohorts(done):
        models = []
        for client in cohort:

            def penalty(module, rows, client=client, x=x):
                y = parameters_to_vector(module.parameters())
                return -gradients[client] @ y + alpha / 2 * (y - x).square().sum()

            models.append(x + update(x, client, penalty=penalty))
            gradients[client] -= alpha * (models[-1] - x)
        h = h - alpha * sum(model - x for model in models) / 5
        x = sum(models) / len(models) - h / alpha
    assert_model(done, x)


@both_trainers
def test_distillation(run, trainer):
    done, x = run("distill"), start()
    for cohort in cohorts(done):
        teacher = at(x)

        def penalty(module, rows, teacher=teacher):
            p, q = (teacher(rows).detach() / 2).softmax(1), (module(rows) / 2).softmax(1)
            return 3 * 4 * (p * (p / q).log()).sum(1).mean()

        x = x + by_rows(cohort, [update(x, client, penalty=penalty) for client in cohort])
    assert_model(done, x)
    assert trainer == "loop" or done.info["looped_because"] == "Distill adds a term to the loss"


@both_trainers
def test_a_narrow_segment_trains_a_network_that_is_really_smaller(run):
    done, x = run("narrow"), start()
    # Where the parameters of a network with three hidden units lie among those with six.
    first, bias, second, last = torch.arange(51).split([24, 6, 18, 3])
    held = torch.cat([first[:12], bias[:3], second.view(3, 6)[:, :3].flatten(), last])

    def narrow_update(client):
        moved = by_hand.trained(at(x[held], hidden=3), client) - x[held]
        return torch.zeros_like(x).index_add(0, held, moved)

    for cohort in cohorts(done):
        x = x + by_rows(cohort, [narrow_update(c) if c > 2 else update(x, c) for c in cohort])
    assert_model(done, x)


@pytest.mark.parametrize("trainer", ["auto"])
def test_a_narrow_segment_spends_fewer_bytes_and_seconds(run, plan):
    links = {f"segments.{name}.bandwidth": 32e-6 for name in ("urban", "rural")}  # a value a second
    changes = links | {"segments.rural.latency": 0.5, "segments.urban.dropout": 0, "rounds": 1}
    done = run("narrow", changes)
    assert done.updates["model_share"].tolist() == pytest.approx([1, 1, 1, 27 / 51, 27 / 51])
    whole = [STEPS * seconds + 2 * 51 for seconds in SECONDS_PER_STEP[:3]]
    narrow = [STEPS * seconds * 27 / 51 + 2 * (27 + 0.5) for seconds in SECONDS_PER_STEP[3:]]
    assert done.updates["seconds"].tolist() == pytest.approx(whole + narrow)
    assert done.rounds["bytes_down"][0] == done.rounds["bytes_up"][0] == 4 * (3 * 51 + 2 * 27)
    planned = plan(JOB, CHANGES["narrow"] | changes, **OBJECTS)
    assert planned.updates["seconds"].equals(done.updates["seconds"])


@both_trainers
def test_each_client_gets_its_own_steps_and_rate(run):
    done, x, steps = run("steps_that_fit"), start(), [4, 4, 3, 2, 1]
    rates = [LR * (STEPS / own) ** 0.5 for own in steps]
    for _ in range(5):
        updates = [update(x, c, steps=steps[c], lr=rates[c]) for c in range(5)]
        x = x + by_rows([*range(5)], updates)
    assert_model(done, x)
    first = done.updates.query("round == 1")
    assert first["seconds"].tolist() == [4, 8, 9, 10, 13]
    assert first["lr"].tolist() == pytest.approx(rates)
    curvature = 0.1 / (LR * STEPS)
    expected = [1 - (1 - lr * curvature) ** own for lr, own in zip(rates, steps, strict=True)]
    assert first["progress"].tolist() == pytest.approx(expected)


@both_trainers
def test_a_schedule_that_steps_on_a_timer(run):
    done, x, working, log = run("timer"), start(), {}, []
    for number in range(1, 6):
        now = 60 * (number - 1)
        for client in {*range(5)} - working.keys():
            due = now + 11 * SECONDS_PER_STEP[client]
            working[client] = due, number, update(x, client, steps=11)
        arrived = [client for client in sorted(working) if working[client][0] <= now + 60]
        log += [[number, client, number - working[client][1]] for client in arrived]
        x = x + by_rows(arrived, [working.pop(client)[2] for client in arrived])
    assert [3, 4, 2] in log
    assert done.updates[["round", "client", "staleness"]].to_numpy().tolist() == log
    assert done.rounds["end"].tolist() == [60, 120, 180, 240, 300]
    assert_model(done, x)


@both_trainers
def test_a_schedule_that_moves_its_deadline(run):
    done, x = run("patient"), start()
    assert done.rounds["deadline"].tolist() == [10, 20, 40, 80, 80]
    for deadline in (10, 20, 40, 80, 80):
        cohort = [c for c in range(5) if STEPS * SECONDS_PER_STEP[c] <= deadline]
        x = x + by_rows(cohort, [update(x, client) for client in cohort])
    assert_model(done, x)


@every_example
def test_it_resumes_to_the_bit(simulate, name):
    changes = CHANGES[name] | {"evaluate.every": 1}
    cut = simulate(JOB, changes | {"rounds": 2}, **OBJECTS)
    resumed = resume_on(in_process(), cut.path, {"rounds": 5}, **OBJECTS)
    assert_same_results(resumed, simulate(JOB, changes, **OBJECTS))


@every_example
def test_two_actors_give_what_two_hosts_do_in_this_process(simulate, on_ray, name):
    expected = simulate(JOB, CHANGES[name], hosts=2, **OBJECTS)
    assert_same_results(on_ray(JOB, CHANGES[name], **OBJECTS), expected)


@pytest.mark.slow
@every_example
def test_the_wall_clock_gives_the_virtual_ones_model(simulate, on_ray, name):
    changes = CHANGES[name] | {"rounds": 3}
    wall = on_ray(JOB, changes | {"clock": "wall", "time_scale": 0.05}, **OBJECTS)
    virtual = simulate(JOB, changes, **OBJECTS)
    assert wall.updates[["client", "outcome"]].equals(virtual.updates[["client", "outcome"]])
    for key, values in weights(virtual).items():
        np.testing.assert_allclose(weights(wall)[key], values, atol=2e-6)
