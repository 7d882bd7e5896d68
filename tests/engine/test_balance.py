"""Evening out the actors' loads: the cuts, who trains each part, and that no result shows it."""

import itertools
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import raysim
from raysim.cluster.placement import Placement
from raysim.cluster.teams import teams_of
from raysim.data.sources.function import Recipe
from raysim.engine.balance import effort_of, parts_of, trainers_of
from raysim.engine.messages import Effort, Work
from raysim.experiment.inputs import read_data
from raysim.job.load import load_job
from raysim.job.user_code.objects import Objects
from tests.support import assert_same_results, resume_on, weights

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(1500, 1, 16, 16)).astype(np.float32), RNG.integers(3, size=1500)
JOB = {
    "rounds": 4,
    "model": {"kind": "lenet"},
    "local": {"lr": 0.05, "epochs": 1, "batch_size": 30},
    "round": {"clients": 6},
    "evaluate": {"every": 2},
    "segments": {"all": {"clients": 20}},
}


def dealt(owners, steps, teams, least_gain=0.5):
    """The parts, and each actor's steps, for clients with batches of one row."""
    work = Work(1, np.arange(len(owners)), np.array(steps), np.ones(len(owners)))
    effort = Effort(np.ones(len(owners), np.int64), least_gain)
    parts = parts_of(work, np.array(owners), len(teams), effort)
    trainers = trainers_of(parts, np.array(teams), effort)
    loads = np.bincount(trainers, [part.work.steps.sum() for part in parts], len(teams))
    return parts, trainers, loads.tolist()


def test_two_actors_train_five_each_of_any_ten_equal_clients():
    for first in range(11):
        assert dealt([0] * first + [1] * (10 - first), [12] * 10, [0, 0])[2] == [60, 60]


@pytest.mark.parametrize(
    ("owners", "steps", "teams", "expected"),
    [
        ([0, 0, 0, 0, 1], [6, 1, 2, 2, 1], [0, 0], [6, 6]),
        ([0] * 12, [1] * 12, [0, 0, 0, 0], [3, 3, 3, 3]),
        ([0, 0], [1, 1], [0, 0, 0, 0], [1, 1, 0, 0]),
        ([0, 0, 0, 1, 2, 3], [1] * 6, [0, 0, 0, 0], [2, 2, 1, 1]),
        ([0] * 12, [1] * 12, [0, 1, 0, 1], [6, 0, 6, 0]),
        ([0] * 12, [1] * 12, [0, 1], [12, 0]),
    ],
)
def test_loads_are_evened_out_within_a_team(owners, steps, teams, expected):
    assert dealt(owners, steps, teams)[2] == expected


def test_work_is_not_cut_for_a_gain_below_the_cost_of_a_part():
    assert dealt([0] * 6 + [1] * 4, [10] * 10, [0, 0], least_gain=11)[2] == [60, 40]
    assert dealt([0] * 7 + [1] * 3, [10] * 10, [0, 0], least_gain=11)[2] == [50, 50]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1, 30)), min_size=1, max_size=30),
    st.lists(st.integers(0, 2), min_size=4, max_size=4),
)
def test_every_client_is_trained_once_on_its_own_node_in_parts_that_ignore_nodes(clients, teams):
    owners, steps = zip(*clients, strict=True)
    parts, trainers, _ = dealt(owners, steps, teams)
    together, _, loads = dealt(owners, steps, [0] * 4)
    cuts = [part.work.clients.tolist() for part in parts]
    assert cuts == [part.work.clients.tolist() for part in together]
    assert sorted(itertools.chain(*cuts)) == list(range(len(clients)))
    for cut, trainer in zip(cuts, trainers, strict=True):
        assert {teams[owners[client]] for client in cut} == {teams[trainer]}
    assert max(loads) <= np.bincount(owners, steps).max()


def test_a_step_costs_its_rows_and_a_convolution_is_worth_cutting_sooner():
    job, rows = load_job("phones", {"local.batch_size": 10}), np.array([4, 60])
    dense, convolution = (
        effort_of(job, rows, module) for module in (nn.Linear(90, 10), nn.Conv2d(10, 10, 3))
    )
    assert dense.costs(Work(1, np.arange(2), np.array([3, 6]), np.ones(2))).tolist() == [12, 60]
    assert convolution.least_gain < dense.least_gain / 10


@pytest.mark.parametrize(
    ("changes", "data", "placement", "expected"),
    [
        ({}, DATA, Placement(3, 1, 0), [1, 0, 1]),
        ({"model": None}, ([[1] * n for n in range(1, 41)], [0, 1] * 20), None, [0, 1, 2]),
        ({}, DATA, Placement(3, 1, 0.25), None),
        ({}, DATA, Placement(20, 1, 0), None),
        ({"algorithm.name": "scaffold"}, DATA, None, None),
        ({"clock": "wall"}, DATA, None, None),
        ({}, lambda client: (DATA[0][:10], DATA[1][:10]), None, None),
    ],
    ids=["arrays", "lists", "on a GPU", "an actor each", "state", "wall clock", "a function"],
)
def test_which_actors_hold_the_same_shards(changes, data, placement, expected):
    objects = Objects(data=data, model=None if "model" not in changes else nn.Linear(1, 1))
    job, _, shards = read_data(load_job(JOB, changes, objects), objects.data, Recipe.survey_here)
    teams = teams_of(job, shards, placement or Placement(3, 1, 0), ["b", "a", "b"])
    assert expected == (None if teams is None else teams.tolist())


def witness(file):
    class Witness(raysim.Rule):
        def upload(self, update, local):
            with Path(file).open("a") as lines:
                for client in local.clients.tolist():
                    print(os.getpid(), local.number, client, file=lines)
            return update

    return [Witness()]


def test_actors_share_each_round_and_give_what_the_owners_alone_would(on_ray, backend, simulate):
    file = Path("seen").resolve()
    run = on_ray(JOB, data=DATA, rules=witness(file))
    pids, seen = [actor["pid"] for actor in run.info["actors"][1:]], np.loadtxt(file, np.int64)
    for number, cohort in run.updates.groupby("round")["client"]:
        by_actor = [seen[(seen[:, 0] == pid) & (seen[:, 1] == number), 2] for pid in pids]
        assert [len(each) for each in by_actor] == [3, 3]
        assert sorted(np.concatenate(by_actor)) == sorted(cohort)
    assert (run.updates["client"].mod(2).groupby(run.updates["round"]).sum() != 3).any()

    whole = on_ray(JOB, data=DATA)
    with mock.patch("raysim.cluster.backend.teams_of", return_value=np.arange(2)):  # two nodes
        half = on_ray(JOB, {"rounds": 2}, data=DATA)
        assert_same_results(on_ray(JOB, data=DATA), whole)
    assert_same_results(resume_on(backend, half.path, {"rounds": 4}, data=DATA), whole)
    assert_same_results(simulate(JOB, hosts=2, data=DATA), whole)
    for name, values in weights(simulate(JOB, data=DATA)).items():
        np.testing.assert_allclose(weights(whole)[name], values, atol=1e-5)
