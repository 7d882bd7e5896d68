import numpy as np
import pytest

from raysim.fleet.devices import ModelCost
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY, SECOND
from raysim.job.load import load_job
from tests.fleet.measure import GATES, sampled, spells
from tests.support import quadratic

# The real phones were watched for five days on average.
PHONES = {"clients": 2000, "preset": "phone"}
TIMES = np.arange(0, 5 * DAY, 900 * SECOND)


@pytest.mark.parametrize(
    ("gate", "share", "percentiles", "by_hour"),
    [
        ("charging", 0.209, [0.04, 0.18, 0.43], {2: 0.27, 11: 0.14}),
        ("idle", 0.556, [0.29, 0.60, 0.82], {4: 0.70, 14: 0.45}),
        ("unmetered", 0.408, [0, 0.30, 0.97], {2: 0.408, 14: 0.408}),
    ],
)
def test_the_phone_preset_has_the_real_phones_gates(gate, share, percentiles, by_hour):
    is_open = sampled(PHONES, [gate], TIMES)
    hourly = is_open.reshape(5, 96, -1).mean(axis=(0, 2))[::4]
    assert is_open.mean() == pytest.approx(share, abs=0.015)
    assert np.percentile(is_open.mean(axis=0), [10, 50, 90]) == pytest.approx(percentiles, abs=0.05)
    assert hourly[list(by_hour)] == pytest.approx(list(by_hour.values()), abs=0.04)


@pytest.mark.slow
def test_all_three_gates_are_as_seldom_open_as_on_real_phones():
    is_open = sampled(PHONES, GATES, TIMES)
    owners, _ = spells(PHONES | {"clients": 500}, GATES, days=5)
    ever = sampled(PHONES | {"clients": 500}, GATES, TIMES).any(axis=0)
    ever[owners] = True
    assert is_open.mean() == pytest.approx(0.059, abs=0.006)
    assert 1 - ever.mean() == pytest.approx(0.32, abs=0.05)


@pytest.mark.parametrize(
    ("require", "minutes", "factor"), [(["charging"], [16, 170], 1.15), (GATES, [3.3, 84], 1.7)]
)
@pytest.mark.slow
def test_spells_have_about_the_real_median_and_90th_percentile(require, minutes, factor):
    _, lengths = spells(PHONES | {"clients": 500}, require, days=5)
    assert np.abs(np.log(np.percentile(lengths, [50, 90]) / minutes)).max() < np.log(factor)


def test_the_phone_preset_has_fedscales_speeds():
    job = load_job(quadratic({"a": PHONES | {"clients": 50_000, "latency": 0}}))
    devices = Fleet(job, np.ones(50_000, int), ModelCost(size=125)).devices
    assert np.percentile(devices.step / 3, [10, 50, 90]) == pytest.approx(
        [0.021, 0.05, 0.179], 0.03
    )
    assert np.percentile(1 / devices.upload, [10, 50, 90]) == pytest.approx(
        [1798, 5504, 32635], 0.04
    )


def test_a_segments_own_keys_win_over_its_presets():
    own = {"seconds_per_step": 2, "gates": {"charging": {"share": 0.9}, "unmetered": {"share": 1}}}
    job = load_job(quadratic({"a": PHONES | own}), {"segments.a.gates.idle": None})
    segment = job.segments["a"]
    assert (segment.seconds_per_step, segment.seconds_per_row, segment.latency) == (2, None, 0.1)
    assert list(segment.gates) == ["charging", "unmetered"]
    assert sampled(PHONES | own, ["charging", "unmetered"], TIMES[:96]).mean() == pytest.approx(
        0.9, abs=0.01
    )
    assert load_job(job.as_dict()) == job


def test_a_hospital_is_nearly_always_there():
    times = np.arange(50) * 10 * DAY
    assert sampled({"clients": 200, "preset": "hospital"}, None, times).mean() == pytest.approx(
        0.98, abs=0.005
    )
