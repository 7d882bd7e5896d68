"""What each hook is shown, and what it is told when it returns the wrong thing."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import raysim
from raysim.engine.messages import Stopped
from raysim.job.schema import registry
from tests.rules import by_hand
from tests.rules.by_hand import DATA, JOB, SHARES, assert_model, by_rows, network, start, update
from tests.support import (
    assert_same_results,
    command,
    in_process,
    quadratic,
    resume_on,
    run_on,
    w,
    weights,
)

OBJECTS = {"model": network(), "data": DATA}
SHAPES = {"0.weight": (6, 4), "0.bias": (6,), "2.weight": (3, 6), "2.bias": (3,)}
TWO_SIDES = quadratic({"most": {"clients": 7}, "few": {"clients": 3, "target": 1}}, rounds=20)


def rule(**members):
    return type("Mine", (raysim.Rule,), members)()


class Median(raysim.Rule):
    def aggregate(self, updates, weights, cohort, memory):
        return updates.quantile(0.5, dim=0)


def test_hooks_see_whose_update_it_is_its_segment_and_loss_and_the_parameters(simulate):
    on_clients, on_server = {}, []

    def upload(self, update, local):
        for at, client in enumerate(local.clients.tolist()):
            name, views = local.segment_names[local.segment[at]], local.parameters.views(update)
            on_clients[client] = name, float(local.train_loss[at]), views["2.bias"][at].clone()
        assert local.parameters.shapes == SHAPES
        return update

    def aggregate(self, updates, weights, cohort, memory):
        on_server.append((updates, weights, cohort))
        return weights @ updates, weights

    mine = rule(upload=upload, aggregate=aggregate, reads_losses=True)
    simulate(JOB, {"rounds": 1, "local.steps": 1}, hosts=2, rules=[mine], **OBJECTS)
    ((updates, given, cohort),) = on_server
    losses = [by_hand.loss(start(), client) for client in range(5)]
    assert cohort.clients.tolist() == [0, 1, 2, 3, 4]
    assert [cohort.segment_names[at] for at in cohort.segment] == ["urban"] * 3 + ["rural"] * 2
    assert cohort.parameters.shapes == SHAPES
    np.testing.assert_allclose([cohort.start_loss, cohort.train_loss], [losses] * 2, rtol=1e-5)
    np.testing.assert_allclose(given, SHARES, rtol=1e-6)
    for client, (segment, loss, bias) in on_clients.items():
        expected = update(start(), client, steps=1)
        assert (segment, loss) == (
            "rural" if client > 2 else "urban",
            pytest.approx(losses[client]),
        )
        np.testing.assert_allclose(updates[client], expected, atol=1e-6)
        np.testing.assert_allclose(bias, expected[-3:], atol=1e-6)


def test_a_stale_updates_loss_is_at_the_model_that_its_client_received(simulate):
    seen = []

    def record(self, weights, cohort, memory):
        seen.extend(zip(cohort.staleness, cohort.start_loss, strict=True))

    fleet = {"quick": {"clients": 1, "target": 2}}
    fleet["slow"] = {"clients": 1, "target": -4, "seconds_per_step": 2.5}
    job = quadratic(fleet, rounds=3, algorithm={"name": "fedbuff", "buffer": 1})
    simulate(job, rules=[rule(record=record, reads_losses=True, linear=False)])
    assert seen[:3] == [(0, 2**2 / 2), (0, 0), (2, 4**2 / 2)]


def test_a_failed_clients_update_never_reaches_the_aggregate(simulate):
    fleet = {"all": {"clients": 4, "target": [1, 1e300, 2, 9]}}
    run = simulate(quadratic(fleet), rules=[Median()])
    assert (w(run), run.updates["outcome"][1]) == (2, "failed")


def test_a_random_mask_is_the_same_for_the_server_and_the_clients(simulate):
    sent = []

    def upload(self, update, local):
        sent.extend(
            (local.number, c, int(own.count_nonzero()))
            for c, own in zip(local.clients, update, strict=True)
        )
        return update

    mine = rule(parameter_mask=lambda self, *_: torch.rand(51) < 0.9, upload=upload)
    run = simulate(JOB, {"rounds": 3}, rules=[mine], **OBJECTS)
    assert run.updates["model_share"].nunique() > 2
    assert [count for *_, count in sorted(sent)] == (
        51 * run.updates["model_share"]
    ).round().tolist()


def test_updates_that_cannot_fit_are_refused_with_the_estimate(monkeypatch):
    monkeypatch.setattr("raysim.util.machine.free_memory", lambda: 2**30)
    job = {
        "rounds": 1,
        "data": {"source": "synthetic", "features": 1023, "classes": 256},  # 2¹⁸ parameters
        "segments": {"all": {"clients": 512}},
    }
    with pytest.raises(raysim.InputError, match=r"Median .* 512 clients that is about 4\.0 GiB"):
        raysim.run(job, rules=[Median()], actors=0)


def test_any_parameters_can_stay_on_the_clients(simulate):
    def upload(self, update, local):
        kept = local.parameters.kept
        local.state["own"][:, kept] = local.moved[:, kept]
        return update

    mine = rule(
        client_state=("own",),
        kept_parameters=lambda self, parameters: ["0.bias", "2.bias"],
        initial_model=lambda self, model, local: model + local.state["own"],
        upload=upload,
        personal_models=lambda self, shared, state, is_new: shared + state["own"],
    )
    run = simulate(JOB, rules=[mine], **OBJECTS)
    x, is_bias = start(), torch.zeros(51, dtype=torch.bool)
    is_bias[24:30] = is_bias[48:] = True
    own = [x] * 5
    for _ in range(5):
        own = [by_hand.trained(by_hand.at(own[c].where(is_bias, x)), c) for c in range(5)]
        x = x.where(is_bias, by_rows([*range(5)], own))
    assert_model(run, x)
    assert run.rounds["bytes_up"][0] == 5 * 4 * 42
    losses = [by_hand.loss(own[c].where(is_bias, x), c) for c in range(5)]
    assert run.clients["personal_loss"].tolist() == pytest.approx(losses, rel=1e-5)
    again = resume_on(in_process(), run.path, {"rounds": 6}, rules=[mine], **OBJECTS)
    assert again.clients["personal_loss"].notna().all()


def test_a_rule_can_measure_its_uploads_and_say_what_they_weigh(simulate):
    def upload(self, update, local):
        local.measured["size"] = update.abs().sum(1)
        return update.sign()

    mine = rule(upload=upload, upload_bytes=lambda *_: 1, measured_columns=("size",), linear=False)
    run = simulate(quadratic({"a": {"clients": 2, "target": [3, -5]}}), rules=[mine])
    assert (run.updates["size"].tolist(), run.rounds["bytes_up"][0]) == ([3, 5], 2)


def test_memory_that_an_unfinished_round_changed_is_not_saved(simulate, folders):
    def aggregate(self, updates, weights, cohort, memory):
        memory["calls"] = memory.get("calls", 0) + 1
        return weights @ updates / memory["calls"]

    class Stopping(type(in_process())):
        def evaluate(self, model):
            if self.simulation.progress.rounds == 2:
                raise Stopped
            return super().evaluate(model)

    rules, changes = [rule(aggregate=aggregate)], {"evaluate.every": 1, "rounds": 5}
    cut = run_on(in_process(kind=Stopping), TWO_SIDES, changes, next(folders), rules=rules)
    assert (cut.status, len(cut.rounds)) == ("interrupted", 2)
    resumed = resume_on(in_process(), cut.path, rules=rules)
    assert_same_results(resumed, simulate(TWO_SIDES, changes, rules=rules))


def test_a_field_that_shares_a_new_hooks_name_is_only_a_field(simulate):
    @dataclass(frozen=True)
    class Halve(raysim.Rule):
        assign: float = 0.5

        def step(self, update, state):
            return self.assign * update

    assert w(simulate(quadratic({"a": {"clients": 1, "target": 4}}), rules=[Halve()])) == 2


def test_a_rule_that_fails_with_no_training_leaves_the_ideal_fleet_unknown(simulate):
    def record(self, weights, cohort, memory):
        memory.pop("update")

    def aggregate(self, updates, weights, cohort, memory):
        return memory.setdefault("update", weights @ updates)

    run = simulate(TWO_SIDES, rules=[rule(record=record, aggregate=aggregate)])
    assert (run.status, run.audit["ideal_after_work"].isna().all()) == ("finished", True)
    assert "ideal fleet's shares are not known" in run.info["notes"][-1]


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"aggregate": lambda self, updates, *_: updates}, "aggregate must return a tensor of"),
        ({"weigh": lambda self, weights, cohort, _: cohort.start_loss}, "Set reads_losses = True"),
        (
            {"weigh": lambda self, weights, cohort, _: cohort.train_loss, "reads_losses": True},
            "only in aggregate and record",
        ),
        ({"assign": lambda self, steps, *_: steps}, "assign must return steps and lr"),
        ({"assign": lambda self, steps, lr, *_: (steps / 3, lr)}, "whole numbers of steps from 1"),
        ({"assign": lambda self, steps, lr, *_: (steps, -lr)}, "finite rates above 0"),
        ({"parameter_mask": lambda *_: torch.ones(3)}, "parameter_mask must return a tensor"),
        (
            {"loss_term": lambda self, forward, _: forward.output},
            "loss_term must return one number",
        ),
        ({"upload": lambda *_: None}, r"Mine\.upload must return a tensor"),
        ({"kept_parameters": lambda *_: ["2.bais"]}, r"has no '2\.bais'\. Did you mean 2\.bias"),
        ({"kept_parameters": lambda *_: SHAPES}, "none is shared"),
        ({"agregate": lambda *_: 0}, "overrides no hook.*Did you mean aggregate"),
        ({"step": lambda *_: 0, "conflicts": {"fedavg": "no"}}, "Mine cannot go with fedavg: no"),
        ({"step": lambda *_: 0, "check_job": lambda self, job: f"{job['rounds']}!"}, "Mine 5!"),
        ({"upload": lambda *_: 0, "measured_columns": ("weight",)}, "a column of the updates"),
    ],
)
def test_a_slip_is_named(simulate, members, said):
    with pytest.raises((raysim.InputError, raysim.RunError), match=said):
        simulate(JOB, {"algorithm.name": "fedavg"}, rules=[rule(**members)], **OBJECTS)


@pytest.mark.parametrize(
    ("changes", "rules", "said"),
    [
        ({}, [Median(), Median()], "both have aggregate"),
        ({"compression.bits": 4}, [rule(parameter_mask=lambda *_: None)], "go with compression"),
        ({"algorithm.name": "fedbss", "local.steps": None}, [rule(assign=print)], "each would set"),
    ],
)
def test_rules_that_cannot_go_together_are_refused(simulate, changes, rules, said):
    with pytest.raises(raysim.InputError, match=said):
        simulate(JOB, changes, rules=rules, **OBJECTS)


@pytest.mark.parametrize("name", [name for name in registry.RULES if name != "fedavg"])
def test_a_built_in_method_passed_as_a_users_gives_the_same_model(simulate, name):
    """So it has no hook or trust that a user's rule lacks."""
    kind = registry.built_in(registry.RULES[name])
    copy = type(kind.__name__, (kind,), {"__module__": __name__})()
    job = JOB | {"rounds": 3, "local": {"lr": 0.2, "epochs": 2, "batch_size": 4}}
    if name in registry.WEIGHTINGS:
        # The job's own weights come first, so a rule has to undo them.
        ones = rule(weigh=lambda self, weights, *_: np.ones(len(weights)))
        named, rules = {"algorithm.weighting": name}, [ones, copy]
    else:
        named, rules = {"algorithm.name": name}, [copy]
    ours, theirs = simulate(job, named, **OBJECTS), simulate(job, rules=rules, **OBJECTS)
    assert all(
        np.array_equal(values, weights(theirs)[key]) for key, values in weights(ours).items()
    )
    assert ours.rounds["bytes_up"].equals(theirs.rounds["bytes_up"])


class Shifted(nn.Module):
    """It takes the labels too, and returns its own loss, as many language models do."""

    def __init__(self):
        super().__init__()
        self.network = network()

    def forward(self, *, inputs, labels):
        logits = self.network(inputs)
        return {"loss": nn.functional.cross_entropy(logits, labels), "scores": logits}


class OwnLoss(raysim.Task):
    def forward(self, module, x, y):
        made = module(inputs=x, labels=y)
        return made["loss"], made["scores"]


def test_a_task_calls_the_model_in_its_own_way(simulate):
    run, x = simulate(JOB, model=Shifted(), data=DATA, loss=OwnLoss()), start()
    for _ in range(5):
        x = x + by_rows([*range(5)], [update(x, client) for client in range(5)])
    np.testing.assert_allclose(weights(run)["network.2.bias"], x[-3:], atol=2e-6)
    right = [by_hand.at(x)(rows).argmax(1) == y for rows, y in map(by_hand.rows, range(5))]
    assert run.summary["test_accuracy"] == pytest.approx(torch.cat(right).double().mean())
    assert command("report", run.path).exit_code == 0


def test_a_task_that_returns_only_a_loss_is_refused(simulate):
    class Bare(raysim.Task):
        def forward(self, module, x, y):
            return module(x).sum()

    with pytest.raises(raysim.InputError, match=r"Bare\.forward must return the loss"):
        simulate(JOB, loss=Bare, **OBJECTS)


def test_a_helper_that_has_a_hooks_name_is_not_taken_for_the_hook(simulate):
    class Halved(raysim.Rule):
        def aggregate(self, update):
            return update / 2

        def step(self, update, state):
            return self.aggregate(update)

    assert w(simulate(TWO_SIDES, {"rounds": 1}, rules=[Halved()])) == pytest.approx(0.15)


def test_random_draws_in_hooks_follow_the_seed_and_leave_the_callers_generator_alone(simulate):
    def noisy(self, update, _):
        return update + torch.randn_like(update)

    before = torch.get_rng_state()
    runs = [
        simulate(TWO_SIDES, {"seed": seed}, rules=[rule(upload=noisy, step=noisy)])
        for seed in (0, 0, 1)
    ]
    assert w(runs[0]) == w(runs[1]) != w(runs[2])
    assert torch.equal(torch.get_rng_state(), before)


def test_an_aggregate_that_makes_nan_is_named(simulate):
    mine = rule(aggregate=lambda self, updates, weights, cohort, memory: updates[:0].mean(0))
    with pytest.raises(raysim.RunError, match=r"Mine\.aggregate returned NaN from finite updates"):
        simulate(TWO_SIDES, rules=[mine])
