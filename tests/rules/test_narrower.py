"""HeteroFL and FedRolex, against networks that are really smaller."""

import numpy as np
import pytest
import torch
from torch import nn

import raysim
from raysim.models.parameters import Parameters
from raysim.rules.narrower.heterofl import HeteroFL
from tests.rules import by_hand
from tests.rules.by_hand import DATA, JOB, SHARES, assert_model, at, network, start, update
from tests.support import quadratic

NARROW = {"segments.rural.width": 0.5}


def by_real_networks(rolls):
    """The rural clients, 3 and 4, hold three of the six hidden units."""
    x, (first, bias, second, last) = start(), torch.arange(51).split([24, 6, 18, 3])
    for number in range(5):
        units = (torch.arange(3) + rolls * number) % 6
        parts = [first.view(6, 4)[units], bias[units], second.view(3, 6)[:, units], last]
        held = torch.cat([each.flatten() for each in parts])
        total, weight = torch.zeros(2, 51).double()
        for client in range(5):
            own, moved = slice(None), update(x, client)
            if client > 2:
                small = at(x[held], hidden=3)
                small[0].register_forward_hook(lambda _, __, output: output / 0.5)
                own, moved = held, by_hand.trained(small, client) - x[held]
            total[own] += SHARES[client] * moved
            weight[own] += SHARES[client]
        x = x + total / weight
    return x


@pytest.mark.parametrize("trainer", ["auto", "loop"])
@pytest.mark.parametrize(("name", "rolls"), [("heterofl", 0), ("fedrolex", 1)])
def test_each_parameter_is_averaged_over_those_that_hold_it(simulate, name, rolls, trainer):
    changes = NARROW | {"algorithm.name": name, "local.trainer": trainer}
    run = simulate(JOB, changes, model=network, data=DATA)
    assert_model(run, by_real_networks(rolls))
    assert run.updates["model_share"][:5].tolist() == pytest.approx([1, 1, 1, 27 / 51, 27 / 51])
    assert run.updates["seconds"][4] == pytest.approx(4 * 13 * 27 / 51)
    # The rural clients have their share of the rows in 27 parameters, and no part in the others.
    assert run.audit["after_upload"][1] == pytest.approx(17 / 60 * 27 / 51)


@pytest.mark.slow
@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_on_actors_and_on_the_wall_clock(on_ray, clock):
    changes = NARROW | {"algorithm.name": "fedrolex", "clock": clock, "time_scale": 0.01}
    assert_model(on_ray(JOB, changes, model=network(), data=DATA), by_real_networks(1))


def test_a_convolutions_channels_are_blocks_of_the_next_layers_inputs():
    module = nn.Sequential(nn.Conv2d(1, 4, 2), nn.Flatten(), nn.Linear(4 * 9, 2))
    parameters = Parameters({name: each.shape for name, each in module.named_parameters()})
    views = parameters.views(HeteroFL({"a": 0.3}).parameter_mask("a", 1, parameters))
    assert views["0.bias"].tolist() == [True, True, False, False]
    assert np.array_equal(views["2.weight"], [[True] * 18 + [False] * 18] * 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "segments.a.width: needs heterofl or fedrolex"),
        ({"algorithm.name": "heterofl"}, "the model's w is not part of one"),
        ({"algorithm.name": "heterofl", "data.source": "digits"}, "no hidden layer"),
    ],
)
def test_a_width_that_cannot_be_used_is_refused(simulate, changes, message):
    with pytest.raises(raysim.InputError, match=message):
        simulate(quadratic({"a": {"clients": 2, "width": 0.5}}), changes)
