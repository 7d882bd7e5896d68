"""The wall clock. Upper bounds on time are far from both right and wrong, so load cannot decide."""

import asyncio
import threading
import time
from functools import partial
from unittest import mock

import numpy as np
import pytest
import ray

from raysim.cluster.wall_clock.delays import Delays
from raysim.cluster.wall_clock.synchronous import SyncWallClock
from raysim.fleet.compute_time import ComputeTime
from raysim.fleet.ticks import NEVER, SECOND
from raysim.schedule.invitation import Invitation
from raysim.schedule.log import Outcome
from tests.support import quadratic, w, weights

WALL = {"clock": "wall", "time_scale": 0.05}
HUNG = 120  # seconds after which a wait that should end at once is given up
TIMELINE = ["round", "client", "outcome", "steps_done", "seconds", "weight"]


def test_a_client_that_needs_an_hour_costs_each_round_only_its_deadline(on_ray):
    # Clients 0 and 2 share an actor.
    fleet = {"all": {"clients": 3, "seconds_per_step": [3600, 0.3, 0.3], "target": [100, 1, 3]}}
    run = on_ray(quadratic(fleet, rounds=2, clock="wall", round={"deadline": 0.6}))
    assert run.updates["outcome"].tolist() == ["late", "complete", "complete"] * 2
    assert run.rounds["wall_seconds"].between(0.6, 30).all()
    assert w(run) == pytest.approx(2)


def test_an_update_that_lands_during_a_later_round_never_enters_it(on_ray):
    fleet = {"all": {"clients": 2, "seconds_per_step": [8, 12], "target": [1, 1000]}}
    run = on_ray(quadratic(fleet, rounds=4, round={"deadline": 10}), WALL)
    assert run.updates["outcome"].tolist() == ["complete", "late"] * 4
    assert w(run) == pytest.approx(1)


def test_arriving_exactly_at_the_deadline_counts(on_ray):
    fleet = {"all": {"clients": 2, "seconds_per_step": [10, 10.01]}}
    run = on_ray(quadratic(fleet, round={"deadline": 10}), WALL)
    assert run.updates["outcome"].tolist() == ["complete", "late"]


def test_real_work_that_outlasts_the_deadline_is_late_holds_nobody_up_and_is_stopped(
    on_ray, backend
):
    fleet = {
        "heavy": {"clients": 12, "rows": 10**9, "seconds_per_step": 1e-9},
        "light": {"clients": 2, "rows": 1, "seconds_per_step": 39},
    }
    local = {"lr": 1, "epochs": 1, "batch_size": 1}
    run = on_ray(quadratic(fleet, rounds=2, local=local, round={"deadline": 40}), WALL)
    assert run.updates["outcome"].tolist() == (["late"] * 12 + ["complete"] * 2) * 2
    assert "Raise time_scale" in run.info["notes"][0]
    # A billion steps do not end by themselves, so an actor is idle only if it was stopped.
    give_up = time.monotonic() + HUNG
    while any(ray.get(actor.heartbeat.remote()).is_busy for actor in backend._pool.clients):
        assert time.monotonic() < give_up
        time.sleep(0.05)


class SlowDelivery:
    """Stands for actors whose clients have all finished, and whose replies land seven at a time."""

    def __init__(self):
        self.stop = threading.Event()
        self.play = self.cancel = mock.Mock(remote=lambda *arguments: object())
        self.forget = self.await_all = mock.Mock()

    def actor_of(self, client):
        return self

    def wait(self, calls, count, until):
        return calls[:7]

    def took(self, call):
        return 0.0

    def is_lost(self, client):
        return False


def test_updates_due_at_the_deadline_all_count_however_long_they_take_to_land():
    everyone, zeros, ones = np.arange(600), np.zeros(600), np.ones(600, np.int64)
    invitation = Invitation(
        number=1,
        start=0,
        present=everyone,
        eligible=everyone,
        wanted=600,
        min_clients=1,
        deadline=SECOND,
        dedicated=None,
        only_asked=0,
        clients=everyone,
        staleness=0 * ones,
        compute_time=ComputeTime(download=zeros, step=1.0 * ones, upload=zeros),
        steps_assigned=ones,
        steps=ones,
        hopeless=zeros > 0,
        due=SECOND * ones,
        cut_off=NEVER * ones,
        dropped=zeros > 0,
        tie_break=zeros,
    )
    # At this scale the deadline has really passed before the first call is made.
    clock = SyncWallClock(SlowDelivery(), time_scale=1e-9, carries=False)
    clock.broadcast(1, {1: np.zeros(1)})
    clock.begin(0, [invitation], [])
    assert clock.play(invitation).outcome.tolist() == [Outcome.COMPLETE] * 600


def test_a_crowd_of_stragglers_does_not_spill_into_later_rounds():
    trained = []

    def train(client, stop):
        trained.append(client)
        return f"the update of {client}"

    async def two_rounds():
        delays = Delays()
        calls = (delays.play(1, partial(train, client), delay=3600) for client in range(1500))
        crowd = asyncio.gather(*calls)
        await asyncio.sleep(0)  # The first takes its turn, and the others queue behind it.
        delays.cancel(1)
        update, _ = await delays.play(2, partial(train, "next"), delay=0)
        return await crowd, update

    crowd, update = asyncio.run(asyncio.wait_for(two_rounds(), HUNG))
    assert crowd == [None] * 1500
    assert update == "the update of next"
    assert set(trained) - {0} == {"next"}


def test_lost_clients_and_intervals_are_really_waited_for(on_ray):
    fleet = {"a": {"clients": 1, "seconds_per_step": 4}, "b": {"clients": 1, "dropout": 1}}
    run = on_ray(quadratic(fleet, rounds=2, round={"deadline": 10, "interval": 16}), WALL)
    assert run.rounds[["start", "end"]].to_numpy().tolist() == [[0, 10], [16, 26]]
    assert (run.rounds["wall_seconds"] >= [0.5, 0.8]).all()


def test_a_failed_client_is_left_out(on_ray):
    fleet = {"all": {"clients": 3, "target": [2, 1e300, 4], "seconds_per_step": 5}}
    run = on_ray(quadratic(fleet), WALL)
    assert run.updates["outcome"].tolist() == ["complete", "failed", "complete"]
    assert w(run) == pytest.approx(3)


def test_both_clocks_give_the_same_rounds_on_real_data(on_ray):
    gate = {"share": 0.8, "spell": 40}
    job = {
        "rounds": 5,
        "data": {"source": "digits"},
        "local": {"steps": 2},
        "round": {"clients": 5, "over_select": 2, "deadline": 17, "stragglers": "partial"},
        "segments": {
            "fast": {"clients": 8, "seconds_per_step": 5, "dropout": 0.2},
            "slow": {"clients": 8, "seconds_per_step": 9, "gates": {"idle": gate}},
        },
    }
    virtual, wall = on_ray(job), on_ray(job, WALL)
    assert {"complete", "partial", "surplus", "dropped"} <= set(wall.updates["outcome"])
    assert wall.updates[TIMELINE].equals(virtual.updates[TIMELINE])
    assert wall.updates["update_norm"].isna().equals(virtual.updates["update_norm"].isna())
    for name, values in weights(wall).items():
        np.testing.assert_allclose(values, weights(virtual)[name], atol=1e-6)
