import json
from pathlib import Path

import numpy as np
import pytest

from raysim import InputError
from raysim.job.load import load_job
from tests.support import quadratic

# The linear model on 64 features and 10 classes.
BYTES, FLOPS = 650 * 4, 3 * 2 * 640


def synthetic(segment, local=None, **keys):
    data = {"source": "synthetic", "features": 64}
    segments = {"a": {"clients": 1, "rows": 25} | segment}
    local = local or {"epochs": 2, "batch_size": 10}
    return {"rounds": 1, "data": data, "local": local, "segments": segments} | keys


@pytest.mark.parametrize(
    ("segment", "keys", "seconds"),
    [
        ({"seconds_per_row": 0.2}, {}, 2 * 25 * 0.2),
        ({"seconds_per_row": 0.2}, {"model": {"cost": 3}}, 3 * 2 * 25 * 0.2),
        ({"flops_per_second": 1000}, {}, 2 * 25 * FLOPS / 1000),
        ({"latency": 0.25}, {}, 6 + 2 * 0.25),
        ({"bandwidth": 0.01}, {}, 6 + 2 * BYTES * 8 / 1e4),
        ({"bandwidth": 0.01, "upload_bandwidth": 0.001}, {}, 6 + BYTES * 8 * (1e-4 + 1e-3)),
    ],
)
def test_time_follows_rows_the_model_and_the_network(plan, segment, keys, seconds):
    run = plan(synthetic(segment, **keys))
    assert run.updates["seconds"].item() == pytest.approx(seconds)
    assert run.rounds[["bytes_down", "bytes_up"]].to_numpy().tolist() == [[BYTES, BYTES]]


@pytest.mark.parametrize(
    "content",
    [
        "id;Computation;Communication\n1;40,0;100\n",
        json.dumps({"1": {"computation": 40, "communication": 100}}),
    ],
)
def test_a_capacity_table_gives_three_times_inference_and_the_link(plan, content):
    Path("devices").write_text(content)
    run = plan(synthetic({"capacity": {"path": "devices"}}))
    assert run.updates["seconds"].item() == pytest.approx(50 * 0.12 + 2 * BYTES * 8 / 1e5)


def test_a_device_with_no_link_is_named(plan):
    Path("devices.csv").write_text("computation,communication\n5,5\n5,0\n")
    with pytest.raises(InputError, match=r"devices\.csv, row 3"):
        plan(synthetic({"capacity": {"path": "devices.csv"}}))


def test_partial_work_leaves_time_for_the_upload(plan):
    run = plan(synthetic({"latency": 2}, round={"deadline": 7.5, "stragglers": "partial"}))
    assert run.updates[["steps_done", "seconds"]].to_numpy().tolist() == [[3, 7]]


def test_noise_is_lognormal_and_new_each_round(plan):
    run = plan(quadratic({"a": {"clients": 40, "seconds_per_step": 2, "noise": 0.3}}, rounds=100))
    logs = np.log(run.updates.pivot(index="round", columns="client", values="seconds"))
    assert (logs.mean().mean(), logs.std().mean()) == pytest.approx((np.log(2), 0.3), abs=0.015)


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_a_share_of_each_cohort_manages_only_some_epochs(plan, share):
    rules = {"clients": 10, "deadline": "1h", "slowed": share, "stragglers": "partial"}
    local = {"epochs": 20, "batch_size": 10}
    job = synthetic({"clients": 30, "latency": 1}, local, rounds=100, round=rules)
    run = plan(job)
    slow = run.updates.query("outcome == 'partial'")
    assert set(run.rounds["partial"]) == {10 * share}
    assert set(slow["steps_done"]) == {3 * epochs for epochs in range(1, 20)}
    assert slow["client"].nunique() == 30
    dropped = plan(job, {"round.stragglers": "drop"}).updates
    assert dropped.query("outcome == 'late'").index.equals(slow.index)


def test_slowdown_multiplies_their_time_instead(plan):
    run = plan(quadratic({"a": {"clients": 4}}, round={"slowed": 0.25, "slowdown": 10}))
    assert sorted(run.updates["seconds"]) == [1, 1, 1, 10]


@pytest.mark.parametrize(
    ("deadline", "expected"),
    [
        ({"percentile": 80}, [8, 8, 8, 8]),
        ({"percentile": 100}, [10, 10, 10, 10]),
        ({"from_round": {"1": 2, "3": "5s", "4": "none"}}, [2, 2, 5, np.nan]),
    ],
)
def test_a_deadline_can_be_a_percentile_or_change_by_round(plan, deadline, expected):
    fleet = {"a": {"clients": 10, "seconds_per_step": list(range(1, 11))}}
    rounds = plan(quadratic(fleet, rounds=4, round={"deadline": deadline})).rounds
    np.testing.assert_array_equal(rounds["deadline"], expected)
    assert rounds["accepted"].tolist() == np.nan_to_num(expected, nan=10).tolist()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"round.deadline": {"percentile": 0}}, "round.deadline.percentile: must be above 0"),
        ({"round.deadline": {"percentil": 5}}, r"Did you mean round\.deadline\.percentile"),
        ({"round.deadline": {"from_round": {"5": 1}}}, "needs rounds from 1"),
        ({"round.slowed": 0.5}, "round.slowed: needs a round.deadline"),
        ({"segments.a.seconds_per_row": 1, "segments.a.seconds_per_step": 1}, "contradicts"),
        ({"segments.a.bandwidth": 0}, "bandwidth: must be above 0"),
        ({"segments.a.preset": "phones"}, r"Did you mean phone\?"),
        ({"segments.a.amount": 2}, "Use rows"),
        ({"model.cost": 2}, "model.cost: scales seconds_per_row"),
    ],
)
def test_bad_timing_keys_are_named(changes, expected):
    with pytest.raises(InputError, match=expected):
        load_job(synthetic({}), changes)
