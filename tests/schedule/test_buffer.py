import numpy as np
import pytest

from raysim import InputError, plots
from raysim.job.load import load_job
from tests.rules.test_every_rule import JOB, assert_same, named
from tests.support import quadratic, w

FLEET = {"a": {"clients": 2, "rows": [1, 3], "target": [2, -1], "seconds_per_step": [2, 7]}}
BUSY = (
    JOB
    | named("fedbuff", buffer=3)
    | {"round": {"clients": 4, "deadline": 14, "stragglers": "partial"}}
)


def buffered(fleet, rounds, buffer, **keys):
    return quadratic(fleet, rounds=rounds, **named("fedbuff", buffer=buffer), **keys)


@pytest.mark.parametrize("clock", [{}, {"clock": "wall", "time_scale": 0.1}])
def test_a_quick_and_a_slow_client_by_hand(on_ray, clock):
    run = on_ray(buffered(FLEET, 3, 2, local={"lr": 0.5, "steps": 1}), clock)
    # The quick one arrives at 2, 4, 6, 8 and 10; the slow one at 7, with the first model.
    first = 0.5 * 2
    second = first + 0.25 * 0.5 * (2 - first) + 0.75 * 0.5 * -1 / 2**0.5
    third = second + 0.5 * 0.5 * (2 - first) / 2**0.5 + 0.5 * 0.5 * (2 - second)
    assert run.rounds["end"].tolist() == [4, 7, 10]
    assert run.updates[["client", "staleness"]].to_numpy().tolist() == [
        [0, 0],
        [0, 0],
        [0, 0],
        [1, 1],
        [0, 1],
        [0, 0],
    ]
    assert w(run) == pytest.approx(third)
    assert run.clients["accepted"].tolist() == [5, 1]


def test_with_equal_speeds_and_a_buffer_of_everyone_it_is_fedavg(simulate):
    fleet = {"a": FLEET["a"] | {"seconds_per_step": 3}}
    keys = {"local": {"lr": 0.3, "steps": 2}}
    assert w(simulate(buffered(fleet, 4, 2, **keys))) == pytest.approx(
        w(simulate(quadratic(fleet, rounds=4, **keys)))
    )


def test_so_many_clients_are_always_at_work_and_none_twice_at_once(plan):
    speed = {"distribution": "lognormal", "median": 5, "sigma": 0.5}
    fleet = {"a": {"clients": 30, "seconds_per_step": speed, "dropout": 0.2}}
    run = plan(buffered(fleet, 300, 5, round={"clients": 8}))
    seconds = run.rounds["end"].iloc[-1]
    assert 7.9 < run.updates["seconds"].sum() / seconds <= 8
    assert set(run.rounds["accepted"]) == {5}
    assert run.updates.groupby("client")["seconds"].sum().max() < seconds


def test_an_empty_place_is_filled_when_a_gate_opens_and_the_run_ends_with_the_trace(plan, tmp_path):
    (tmp_path / "t.csv").write_text("client,start,end\na-0,0,25\na-1,3,13")
    fleet = {"a": {"clients": 2, "seconds_per_step": 10, "trace": {"path": "t.csv"}}}
    run = plan(buffered(fleet, 9, 2))
    assert run.rounds["end"].tolist() == [13, 25]
    assert run.updates["outcome"].tolist() == ["complete", "complete", "abandoned", "interrupted"]
    assert "closed for good" in run.info["ended_early"]


def test_a_buffer_that_never_fills_is_abandoned(simulate):
    run = simulate(buffered({"a": {"clients": 2, "dropout": 1}}, 2, 1))
    assert (len(run.rounds), w(run)) == (2, 0)


@pytest.mark.parametrize("more", [[], ["fedprox"]])
def test_the_tracer_is_exact_and_a_plan_agrees(simulate, plan, more):
    fleet = {
        "quick": {"clients": 4, "target": 1, "availability": 0.6},
        "slow": {"clients": 4, "target": -2, "seconds_per_step": 4, "dropout": 0.2},
    }
    job = buffered(fleet, 60, 3, round={"clients": 5}, local={"lr": 0.1, "steps": 2})
    changes = {"algorithm.name": ["fedbuff", *more]}
    run = simulate(job, changes)
    assert run.updates["staleness"].max() > 1
    assert run.segments["traced"].tail(2) @ np.array([1, -2]) == pytest.approx(w(run))
    assert plan(job, changes).segments["traced"].equals(run.segments["traced"])
    assert "own start" in plots.timeline(run).axes[0].get_xlabel()


def test_stacks_loops_actors_and_clocks_agree(simulate, on_ray):
    run = simulate(BUSY)
    assert {"partial", "late", "dropped"} <= set(run.updates["outcome"])
    assert_same(run, simulate(BUSY, {"local.trainer": "loop"}))
    assert_same(run, on_ray(BUSY))
    assert_same(run, on_ray(BUSY, {"clock": "wall", "time_scale": 0.05}))


def test_real_work_that_outlasts_a_clients_deadline_is_late(on_ray):
    fleet = {
        "heavy": {"clients": 1, "rows": 10**9, "seconds_per_step": 1e-9},
        "light": {"clients": 1, "rows": 1, "seconds_per_step": 8},
    }
    job = buffered(fleet, 1, 3, round={"deadline": 10}, local={"epochs": 1, "batch_size": 1})
    run = on_ray(job, {"clock": "wall", "time_scale": 0.05})
    assert run.updates.groupby("segment")["outcome"].agg(set).tolist() == [{"late"}, {"complete"}]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"round.over_select": 1.5}, "round.over_select: fedbuff has no rounds"),
        ({"segments.b.seconds_per_step": 0}, "time would stand still"),
        ({"round.deadline": {"percentile": 50}}, "Give one fixed deadline"),
        ({"algorithm.name": ["fedbuff", "scaffold"]}, "fedbuff cannot go with scaffold"),
    ],
)
def test_what_needs_rounds_is_refused(changes, expected):
    with pytest.raises(InputError, match=expected):
        load_job(BUSY, changes)


def test_availability_keeps_a_client_away_however_long_its_work_takes(plan):
    each = {"clients": 10, "seconds_per_step": 600}
    run = plan(buffered({"rare": each | {"availability": 0.1}, "there": each}, 200, 5))
    assert run.audit["after_deadline"][0] == pytest.approx(1 / 11, abs=0.02)


def test_one_clients_quick_losses_do_not_cost_the_others_their_updates(plan):
    fleet = {
        "lost": {"clients": 1, "seconds_per_step": 0.004, "dropout": 1},
        "b": {"clients": 1, "seconds_per_step": 10},
    }
    assert plan(buffered(fleet, 1, 1)).rounds["accepted"].tolist() == [1]


def test_no_work_starts_after_the_duration(plan):
    run = plan(buffered({"a": {"clients": 2, "seconds_per_step": 10}}, None, 5, duration=60))
    assert run.rounds[["end", "accepted", "abandoned"]].to_numpy().tolist() == [
        [30, 5, 0],
        [50, 5, 0],
        [60, 0, 2],
    ]


def test_a_stale_update_made_its_progress_at_the_rate_of_its_own_model(plan):
    fleet = {"a": {"clients": 2, "seconds_per_step": [1, 10.5]}}
    run = plan(buffered(fleet, 11, 1, local={"lr": 0.5, "steps": 1, "lr_decay": 0.7}))
    assert run.updates.iloc[-1][["staleness", "progress"]].tolist() == [10, 0.5]
