"""A private job takes a user's rule or schedule only if it cannot void ε, or says so itself."""

import numpy as np
import pytest
import torch

import raysim
from raysim.rules.rule import HOOKS
from tests.support import quadratic, w

JOB = quadratic({"a": {"clients": 2, "target": 5}}, privacy={"clip": 1, "noise_multiplier": 0})
# Each of these tries to get a large value to the server.
BEFORE_THE_CLIP = {
    "initial_model": lambda self, model, local: model + 100,
    "loss_term": lambda self, forward, local: -100 * forward.parameters["w"].sum(),
    "gradient_shift": lambda self, local: (0, torch.full_like(local.model, -100)),
    "gradient": lambda self, gradient, local: 100 * gradient,
    "upload": lambda self, update, local: 100 * update,
}
RISKY = {
    "assign": lambda self, steps, lr, invited, memory: (steps, lr),
    "parameter_mask": lambda *_: None,
    "weigh": lambda self, weights, *_: weights,
    "aggregate": lambda self, updates, weights, *_: weights @ updates,
    "server_noise": lambda self, number, size: np.zeros(size),
    "combine": lambda self, update, *_: update,
}


class Plain(raysim.Schedule):
    def play(self, step):
        step.run_round()


def rule(base=raysim.Rule, **members):
    return type("Mine", (base,), members)()


@pytest.mark.parametrize("hook", BEFORE_THE_CLIP)
def test_a_hook_on_the_client_needs_no_declaration_as_the_clip_follows_it(simulate, hook):
    assert w(simulate(JOB, rules=[rule(**{hook: BEFORE_THE_CLIP[hook]})])) == pytest.approx(1)


@pytest.mark.parametrize("hook", RISKY)
def test_any_other_is_refused_until_its_own_class_declares_it_safe(simulate, hook):
    with pytest.raises(raysim.InputError, match=f"its {hook} could void ε.*keeps_privacy = True"):
        simulate(JOB, rules=[rule(**{hook: RISKY[hook]})])
    declared = rule(**{hook: RISKY[hook]}, keeps_privacy=True)
    assert w(simulate(JOB, rules=[declared])) == pytest.approx(1)
    with pytest.raises(raysim.InputError, match="cannot go with privacy"):
        simulate(JOB, rules=[rule(type(declared))])


def test_a_hook_that_is_added_later_is_refused_by_default(simulate, monkeypatch):
    monkeypatch.setattr("raysim.rules.checks.HOOKS", (*HOOKS, "later"))
    with pytest.raises(raysim.InputError, match="its later could void ε"):
        simulate(JOB, rules=[rule(later=print, upload=BEFORE_THE_CLIP["upload"])])


def test_a_schedule_is_refused_until_it_declares_itself_safe(simulate):
    for given in ({"schedule": Plain()}, {"rules": [rule(own_schedule=lambda self: Plain())]}):
        with pytest.raises(raysim.InputError, match="cannot go with privacy: a schedule can"):
            simulate(JOB, **given)
    run = simulate(JOB, {"privacy.noise_multiplier": 1}, schedule=rule(Plain, keeps_privacy=True))
    assert run.summary["epsilon"] == pytest.approx(4.377, abs=1e-3)


def test_no_declaration_lets_in_a_schedule_or_selector_that_epsilon_is_not_counted_for(simulate):
    with pytest.raises(raysim.InputError, match="only for synchronous rounds"):
        simulate(JOB, schedule=rule(Plain, keeps_privacy=True, asynchronous=True))
    with pytest.raises(raysim.InputError, match=r"round\.selection: .* voids"):
        simulate(JOB, selector=rule(raysim.Selector, keeps_privacy=True))
