"""Edge servers in regions, under one cloud."""

import pytest
import torch

import raysim
from tests.rules import by_hand
from tests.support import quadratic, w

SEGMENTS = {
    "town": {"clients": 2, "region": "North", "seconds_per_step": [1, 3]},
    "farms": {"clients": 1, "region": "North", "seconds_per_step": 5, "target": 1},
    "islands": {"clients": 3, "seconds_per_step": [2, 6, 9], "target": 1},
}
JOB = quadratic(
    SEGMENTS,
    rounds=7,
    local={"lr": 0.3, "steps": 1},
    round={"deadline": 4},
    algorithm={"name": "regions", "region_rounds": 3, "region_deadlines": {"islands": "7s"}},
)


def test_the_model_is_that_of_a_plain_loop_even_if_a_cloud_step_meets_an_empty_round(simulate):
    changes = {
        "rounds": 8,
        "algorithm": {"name": "regions", "region_rounds": 3},
        "round.deadline": {"from_round": {"1": 60, "4": 1, "5": 60}},
        "segments.urban.dropout": 0.3,
        "segments.rural.dropout": 0.5,
    }
    run = simulate(by_hand.JOB, changes, model=by_hand.network, data=by_hand.DATA)
    regions, heard = ([0, 1, 2], [3, 4]), run.updates.query("outcome == 'complete'")
    shares = torch.stack([by_hand.SHARES[each].sum() for each in regions])
    edges = torch.stack([by_hand.start()] * 2)
    for number in range(1, 9):
        for at, members in enumerate(regions):
            if own := [
                each for each in heard["client"][heard["round"] == number] if each in members
            ]:
                edges[at] += by_hand.by_rows(own, [by_hand.update(edges[at], each) for each in own])
        if number % 3 == 0:
            edges[:] = shares @ edges
    assert run.rounds["accepted"][3] == 0
    by_hand.assert_model(run, shares @ edges)


def test_each_region_has_its_own_deadline_and_cohort(plan):
    run = plan(JOB, {"rounds": 1})
    assert run.updates["outcome"].eq("late").tolist() == [False, False, True, False, False, True]
    assert run.updates["seconds"].tolist() == [1, 3, 4, 2, 6, 7]
    assert run.updates["weight"].tolist() == [0.25, 0.25, 0, 0.25, 0.25, 0]
    assert run.rounds["end"].tolist() == [7]
    one_each = plan(JOB, {"round.clients": 1, "round.over_select": 3}).updates
    assert set(one_each.query("outcome == 'complete'")["client"]) == {0, 3}


def test_a_client_is_sent_one_model_however_many_regions_there_are(plan):
    plain = plan(
        JOB, {"algorithm": {}, "segments.town.region": None, "segments.farms.region": None}
    )
    assert plan(JOB).rounds["bytes_down"].equals(plain.rounds["bytes_down"])


def test_the_audit_follows_the_model_and_finds_whom_an_edge_leaves_out(simulate):
    run = simulate(JOB, {"rounds": 30})
    assert run.segments["traced"].iloc[-2:].sum() == pytest.approx(w(run), abs=1e-6)
    assert w(run) == pytest.approx(0.5, abs=1e-4)
    assert run.summary[["worst_served", "largest_cause"]].tolist() == ["farms", "deadline"]


def test_both_twins_run(simulate):
    twins = simulate(JOB, {"audit.twins": ["ideal", "pooled"], "rounds": 40}).twins
    assert [w(twins[name]) for name in ("ideal", "pooled")] == pytest.approx([4 / 6] * 2, abs=1e-4)


@pytest.mark.slow
def test_the_wall_clock_closes_each_region_by_itself(simulate, on_ray):
    job, columns = JOB | {"rounds": 4}, ["round", "client", "outcome", "weight"]
    real, virtual = on_ray(job, {"clock": "wall", "time_scale": 0.1}), simulate(job)
    assert real.updates[columns].equals(virtual.updates[columns])
    assert w(real) == pytest.approx(w(virtual))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm.region_deadlines": {"north": 1}}, "'north', which is not a region.*North"),
        ({"algorithm": {}}, "segments.town.region: needs algorithm.name"),
        ({"server.optimizer": "adam"}, "averages whole models"),
        ({"algorithm.weighting": "equal"}, "has its own weights"),
        ({"segments.farms.dedicated.every": 2}, "cannot go with dedicated rounds"),
        ({"round.stragglers": "carry"}, "carry cannot go with regions"),
    ],
)
def test_what_it_cannot_go_with_is_refused(plan, changes, message):
    with pytest.raises(raysim.InputError, match=message):
        plan(JOB, changes)


@pytest.mark.parametrize(
    ("groups", "deadlines", "message"),
    [
        ([[0, 1], [1]], None, "groups must have distinct clients"),
        ([], None, "groups must have distinct clients"),
        ([[0], [1]], [1], "a deadline for each of the 2 groups"),
        ([[0], [1]], [1, 0], "deadline must be above 0"),
    ],
)
def test_a_schedules_groups_are_checked(plan, groups, deadlines, message):
    class Mine(raysim.Schedule):
        def play(self, step):
            step.run_groups(groups, deadlines=deadlines)

    with pytest.raises(raysim.RunError, match=message):
        plan(quadratic({"a": {"clients": 2}}), schedule=Mine())
