"""A user's own schedule: what it can do at a step, and what it is told when it slips."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysim
from tests.support import quadratic, w

THREE = {"a": {"clients": 3, "seconds_per_step": [1, 2, 7], "target": [3, 6, 9]}}


def schedule(play, **members):
    return type("Mine", (raysim.Schedule,), {"play": lambda self, step: play(step), **members})()


def asynchronous(play):
    return schedule(play, asynchronous=True)


def test_a_round_can_have_its_own_candidates_size_and_deadline(plan):
    def play(step):
        if step.number == 1:
            step.run_round(candidates=[2, 0], deadline=math.inf)
        else:
            step.run_round(clients=1 if step.number == 2 else None)

    run = plan(quadratic(THREE, rounds=3, round={"deadline": 5}), schedule=schedule(play))
    assert run.updates.query("round == 1")["client"].tolist() == [0, 2]
    assert run.rounds["selected"].tolist() == [2, 1, 3]
    assert run.rounds["deadline"].tolist() == pytest.approx([np.nan, 5, 5], nan_ok=True)
    assert run.rounds["eligible"].tolist() == [3, 3, 3]


def test_a_step_in_which_nothing_arrives_changes_nothing(simulate):
    def play(step):
        step.start(step.idle[step.idle == 2])
        step.wait(until=step.now + 3)

    run = simulate(quadratic(THREE, rounds=3), schedule=asynchronous(play))
    assert run.rounds[["end", "accepted"]].to_numpy().tolist() == [[3, 0], [6, 0], [7, 1]]
    assert (w(run), run.updates["staleness"].tolist()) == (9, [2])


def test_the_ideal_twin_keeps_the_schedule(simulate):
    def play(step):
        step.run_round(candidates=[0])

    run = simulate(quadratic(THREE), {"audit.twins": ["ideal"]}, schedule=schedule(play))
    assert w(run.twins["ideal"]) == 3


def hasty(step):
    step.run_round(deadline=3)


@pytest.mark.parametrize(
    "objects",
    [
        {"schedule": schedule(hasty)},
        {"rules": [type("Own", (raysim.Rule,), {"own_schedule": lambda _: schedule(hasty)})()]},
    ],
)
def test_on_the_ideal_fleet_nobody_is_late_for_a_schedules_deadline(simulate, plan, objects):
    job, twins = quadratic(THREE), {"audit.twins": ["ideal"]}
    run = simulate(job, twins, **objects)
    assert (w(run), w(run.twins["ideal"])) == pytest.approx((4.5, 6))
    assert w(simulate(run.twins["ideal"].path / "job.toml", **objects)) == pytest.approx(6)
    by_key = simulate(job, twins | {"round.deadline": 3})
    assert run.audit.equals(by_key.audit)
    for each in (run, by_key.twins["ideal"]):
        assert "ignore_schedule_deadline" not in each.job["round"]


def test_a_private_schedule_cannot_go_beyond_the_keys_that_the_accountant_sees(plan):
    def private(keys, **arguments):
        job = quadratic(THREE, duration=100, privacy={"clip": 1, "noise_multiplier": 2}, round=keys)
        mine = schedule(lambda step: step.run_round(**arguments), keeps_privacy=True)
        return plan(job, schedule=mine)

    with pytest.raises(raysim.RunError, match="clients cannot go with privacy"):
        private({}, clients=2)
    for keys in ({}, {"deadline": 2}):
        with pytest.raises(raysim.RunError, match="deadline cannot go with privacy"):
            private(keys, deadline=3)
    assert private({"deadline": 9}, deadline=3).rounds["accepted"].tolist() == [2]


@given(
    seed=st.integers(0, 99),
    places=st.integers(1, 6),
    seconds=st.floats(0.5, 20),
    share=st.floats(0.2, 1),
)
def test_on_any_timer_no_client_does_two_things_at_once(plan, seed, places, seconds, share):
    began = {}

    def play(step):
        end = step.now + seconds
        began[step.number] = step.now
        step.fill(places, until=end)
        while step.wait(until=end):
            step.fill(places, until=end)
            assert len(set(step.working)) == len(step.working) <= places

    speed = {"distribution": "uniform", "low": 1, "high": 9}
    fleet = {"clients": 6, "seconds_per_step": speed, "dropout": 0.2}
    fleet["gates"] = {"on": {"share": share, "spell": 15}}
    run = plan(quadratic({"a": fleet}, rounds=6, seed=seed), schedule=asynchronous(play))
    assert run.rounds["end"].tolist() == pytest.approx(seconds * np.arange(1, 7))
    assert (run.updates.groupby("client")["seconds"].sum() <= 6 * seconds + 1e-6).all()
    # Work on the model of one step that ended in another took at least the time between them.
    assert (run.updates["seconds"] >= (run.updates["staleness"] - 1) * seconds - 1e-6).all()
    assert (run.updates["seconds"] <= (run.updates["staleness"] + 1) * seconds + 1e-6).all()


def for_ever(step):
    while not step.arrivals:
        step.wait()


@pytest.mark.parametrize(
    ("mine", "said"),
    [
        (schedule(lambda step: None), r"must call step\.run_round"),
        (schedule(lambda step: [step.run_round(), step.run_round()]), "only once"),
        (schedule(lambda step: step.run_round(candidates=[5])), r"clients from step\.eligible"),
        (schedule(lambda step: step.run_round(clients=0)), "whole number from 1, not 0"),
        (schedule(lambda step: step.run_round(deadline=math.nan)), "above 0 seconds"),
        (schedule(lambda step: step.fill()), "Set asynchronous = True"),
        (asynchronous(lambda step: step.fill()), "let no time pass"),
        (asynchronous(lambda step: [step.start([0]), step.start([0])]), r"clients from step\.idle"),
        (asynchronous(for_ever), "waits for ever"),
        (raysim.Schedule(), "needs a method play"),
        (raysim.Selector(), "must be a raysim.Schedule, not Selector"),
    ],
)
def test_a_slip_is_named(plan, mine, said):
    with pytest.raises((raysim.InputError, raysim.RunError), match=said):
        plan(quadratic(THREE), schedule=mine)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"round.interval": 3}, "round.interval: Mine has no rounds"),
        ({"algorithm.name": "scaffold"}, "Scaffold keeps client state"),
        ({"algorithm.name": "fedbuff"}, "fedbuff has a schedule already"),
        ({"compression.top_k": 0.5}, "error feedback assumes one update a round"),
    ],
)
def test_what_needs_rounds_is_refused(plan, changes, said):
    with pytest.raises(raysim.InputError, match=said):
        plan(quadratic(THREE), changes, schedule=asynchronous(for_ever))
