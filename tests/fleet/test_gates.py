import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysim.fleet.fleet import Fleet
from raysim.fleet.on_off import OnOffProcess
from raysim.fleet.ticks import DAY, NEVER, SECOND
from raysim.job.load import load_job
from raysim.job.schema.segment import Gate
from raysim.util.draws import Draws
from tests.support import quadratic

HOUR = 3600 * SECOND


def sampled(size, times, time_zone=0, **keys):
    """[times, clients]"""
    process = OnOffProcess(Gate(**keys), np.zeros(size), time_zone, Draws(0, "gate"))
    return np.array([process.is_open(np.arange(size), int(time)) for time in times])


def fleet_of(segments, **keys):
    job = load_job(quadratic(segments, **keys))
    return Fleet(job, np.ones(job.clients, int))


@pytest.mark.parametrize(
    "keys",
    [
        {"share": 0.05},
        {"share": 0.9, "burstiness": 0},
        {"share": 0.3, "spread": 3},
        {"share": 0.3, "never": 0.4, "peak_hour": 2},
    ],
)
def test_a_gate_is_open_for_its_share_of_the_time(keys):
    is_open = sampled(20_000, np.arange(24) * HOUR, **keys)
    assert is_open.mean() == pytest.approx(keys["share"], abs=0.008)


@pytest.mark.parametrize(
    "keys", [{}, {"burstiness": 0}, {"burstiness": 1.5, "spread": 1}, {"peak_hour": 3}]
)
def test_open_spells_have_their_mean_length(keys):
    is_open = sampled(1500, np.arange(0, DAY, 20 * SECOND), share=0.4, spell=1800, **keys)
    spells = (is_open[:-1] & ~is_open[1:]).sum()
    assert is_open.sum() * 20 / spells == pytest.approx(1800, rel=0.08)


@pytest.mark.parametrize(("time_zone", "peak"), [(0, 2), (9, 17), (-5, 7)])
def test_the_peak_falls_at_its_local_hour_and_height(time_zone, peak):
    keys = {"share": 0.3, "peak_hour": 2, "peak_share": 0.6, "spread": 1}
    by_hour = sampled(100_000, np.arange(24) * HOUR, time_zone, **keys).mean(axis=1)
    assert by_hour.argmax() == peak
    assert (by_hour.max(), by_hour.mean()) == pytest.approx((0.6, 0.3), abs=0.01)


def test_spread_and_never_are_lasting_differences():
    times = np.arange(400) * DAY
    assert sampled(500, times, share=0.5).mean(axis=0).std() < 0.03
    assert sampled(500, times, share=0.5, spread=2).mean(axis=0).std() > 0.28
    shut = ~sampled(2000, times, share=0.5, never=0.25).any(axis=0)
    assert shut.mean() == pytest.approx(0.25, abs=0.03)


@given(seed=st.integers(0, 999), start=st.integers(0, 400 * DAY), peak=st.sampled_from([None, 5]))
def test_the_first_closing_is_the_one_that_a_scan_finds(seed, start, peak):
    gate = {"share": 0.8, "spell": "2h", "peak_hour": peak}
    fleet = fleet_of({"a": {"clients": 12, "gates": {"x": gate, "y": gate}}}, seed=seed)
    clients = np.flatnonzero(fleet.gates.open_at(start))
    closes = fleet.gates.first_closing(clients, start, np.full(len(clients), start + HOUR))
    for time in range(start, start + HOUR, 180 * SECOND):
        assert fleet.gates.open_at(time)[clients[closes > time]].all()
    for client, time in zip(clients[closes < NEVER], closes[closes < NEVER], strict=True):
        assert fleet.gates.open_at(time - 1)[client]
        assert not fleet.gates.open_at(time)[client]


def test_only_required_gates_count_and_a_segment_can_overrule_the_round():
    gates = {"charging": {"share": 1}, "unmetered": {"share": 0}}
    segments = {
        "follows": {"clients": 1, "gates": gates},
        "strict": {"clients": 1, "gates": gates, "require": ["unmetered"]},
        "relaxed": {"clients": 1, "gates": gates, "require": []},
        "gateless": {"clients": 1},
    }
    assert fleet_of(segments).gates.open_at(0).tolist() == [False, False, True, True]
    relaxed = fleet_of(segments, round={"require": ["charging"]})
    assert relaxed.gates.open_at(0).tolist() == [True, False, True, True]


def test_speeds_are_a_number_a_list_or_a_distribution():
    lognormal = {"distribution": "lognormal", "median": 3, "sigma": 0.5}
    uniform = {"distribution": "uniform", "low": 2, "high": 4}
    speeds = fleet_of(
        {
            "a": {"clients": 1, "seconds_per_step": "2m"},
            "b": {"clients": 2, "seconds_per_step": [5, 0.5]},
            "c": {"clients": 5000, "seconds_per_step": lognormal},
            "d": {"clients": 5000, "seconds_per_step": uniform},
        }
    ).devices.step
    assert speeds[:3].tolist() == [120, 5, 0.5]
    logs = np.log(speeds[3:5003])
    assert (logs.mean(), logs.std()) == pytest.approx((np.log(3), 0.5), abs=0.02)
    assert np.percentile(speeds[5003:], [0, 50, 100]) == pytest.approx([2, 3, 4], abs=0.05)


def test_a_large_segment_that_remembers_its_gates_answers_as_if_it_read_them_all(monkeypatch):
    relax = {"gates": "idle", "when": "off-peak", "hours": [1, 2]}
    job = load_job(quadratic({"all": {"clients": 3000, "preset": "phone", "relax": relax}}))
    remembering = Fleet(job, np.ones(3000, int)).gates
    monkeypatch.setattr("raysim.fleet.gates._LARGE", 10**9)
    reading, time = Fleet(job, np.ones(3000, int)).gates, 0
    for look in range(300):
        assert np.array_equal(remembering.open_at(time), reading.open_at(time))
        # To the very moment of a change, as a wait does; or on by minutes; or back.
        change = int(reading.next_change(time).min())
        time = [change, time + 200 * 10**9, time // 2][look % 2 + (look == 201)]


def test_small_segments_that_are_read_together_answer_as_they_do_apart(monkeypatch):
    relax = {"gates": "idle", "when": "off-peak", "hours": [1, 2]}
    own = {"share": [0, 0.4, 0.9, 1], "spell": "10m", "burstiness": 1.5}
    segments = {
        "phones": {"clients": 30, "preset": "phone", "time_zone": 9},
        "gateless": {"clients": 2},
        "relaxed": {"clients": 20, "preset": "phone", "relax": relax},
        "own": {"clients": 4, "gates": {"x": own}},
        "one": {"clients": 1, "gates": {"x": {"share": 0.8, "peak_hour": 5}}},
    }
    together = fleet_of(segments).gates
    monkeypatch.setattr("raysim.fleet.gates._SMALL", 0)
    apart = fleet_of(segments).gates
    for time in range(0, 3 * DAY, HOUR + 1):
        assert np.array_equal(together.open_at(time), apart.open_at(time))
        clients = np.flatnonzero(apart.open_at(time))
        asked = clients, time, time + (1 + clients % 5) * HOUR
        assert np.array_equal(together.first_closing(*asked), apart.first_closing(*asked))
