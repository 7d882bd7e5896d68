"""What a user is told about a slip in a class, and the classes that only look like one."""

import functools
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import raysim
from tests.support import quadratic, w

PAIR = quadratic({"a": {"clients": 2, "target": [2, 6]}})  # A round moves w from 0 to 4.


def made(base, **members):
    return type("Mine", (base,), members)()


def rule(**members):
    return made(raysim.Rule, **{"step": lambda self, update, state: update / 2} | members)


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"agregate": lambda self, a, b, c, d: 0}, "has agregate.*Did you mean aggregate"),
        ({"weight": lambda self, a, b, c: 0}, "has weight.*Did you mean weigh"),
        ({"linaer": False}, "has linaer.*Did you mean linear"),
        ({"server_states": ("a",)}, "has server_states.*Did you mean server_state"),
        ({"step": lambda self, update: 0}, r"has the wrong .* step\(self, update, state\)"),
        ({"local_keys": {"batchsize": 1}}, "local_keys: batchsize: unknown key.*batch_size"),
        ({"local_keys": {"steps": 0}}, "local_keys: steps: "),
        ({"own_weighting": "uniform"}, "own_weighting cannot be 'uniform'.*equal"),
        ({"broadcast": ("a",)}, "broadcasts 'a'"),
    ],
)
def test_a_slip_in_a_rule_from_python_is_refused_under_the_arguments_name(plan, members, said):
    with pytest.raises(raysim.InputError, match=f"^rules: Mine.{said}"):
        plan(PAIR, rules=[rule(**members)])


def undisclosed(hook):
    return lambda *arguments: hook(*arguments)


@dataclass(frozen=True)
class Ordinary(raysim.Rule):
    steps: int = 3
    linear_: bool = True

    server_rate = 0.5
    nonlinear = False
    client_stats = ("mean",)

    def weights(self, count):
        """Only other code calls it."""

    def combined(self, update, sums, state):
        return update / 2

    @functools.cached_property
    def columns(self):
        return self.client_stats

    @torch.no_grad()
    @undisclosed
    def step(self, update, state, spare=None):
        return self.combined(update, {}, state)


def test_helpers_constants_and_fields_may_have_names_like_those_of_hooks(simulate):
    assert w(simulate(PAIR, rules=[Ordinary()])) == 2


@pytest.mark.parametrize("local", [{}, {"epochs": 3}, {"steps": 5}])
def test_a_rules_steps_overrule_the_jobs_steps_or_epochs(plan, local):
    job = {"rounds": 1, "data": {"source": "digits"}, "segments": {"a": {"clients": 2}}}
    run = plan(job | {"local": local}, rules=[rule(local_keys={"steps": 2})])
    assert run.updates["steps_done"].tolist() == [2, 2]


def selector(select):
    return {"selector": made(raysim.Selector, select=lambda self, choice: select(choice))}


ONE_EACH = r"one score for each eligible client; index with \[choice.eligible\]"


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        (
            {"selector": made(raysim.Selector, choose=lambda self, choice: [0])},
            r"^selector: Mine has choose, but no select\(self, choice\)",
        ),
        (
            {"schedule": made(raysim.Schedule, run=lambda self, step: None)},
            r"^schedule: Mine needs a method play\(self, step\)",
        ),
        (
            {"schedule": made(raysim.Schedule, play=lambda self: None)},
            r"^schedule: Mine has the wrong arguments for play",
        ),
        (
            {"schedule": made(raysim.Schedule, play=lambda self, step: None, asynchronus=True)},
            "Did you mean asynchronous",
        ),
        (selector(lambda choice: choice.best(np.ones(3))), ONE_EACH),
        (selector(lambda choice: choice.drawn(np.ones(3), 1)), ONE_EACH),
        (selector(lambda choice: [0, 7]), r"Not eligible: 7\."),
    ],
)
def test_a_slip_in_a_selector_or_a_schedule_is_named(plan, objects, said):
    with pytest.raises((raysim.InputError, raysim.RunError), match=said):
        plan(PAIR, **objects)
