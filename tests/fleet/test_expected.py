"""Expected eligibility, against arithmetic and against reruns with other luck."""

import numpy as np
import pytest

from raysim.fleet.long_run.expected import expected_eligibility
from raysim.fleet.on_off import OnOffProcess
from raysim.fleet.ticks import DAY, SECOND
from raysim.util.draws import Draws
from tests.fleet.measure import fleet_of

HOUR = 3600 * SECOND
GATE = {"share": 0.3, "spell": "2h"}


def seen(fleet, starts):
    return np.mean([fleet.gates.open_at(int(time)) for time in starts], axis=0) * fleet.availability


def expected_of(fleet, starts):
    return expected_eligibility(fleet, starts, seen(fleet, starts), len(starts))


def reruns(fleet, starts, count):
    """[count, clients] The eligible share of the rounds, for the same clients with other luck."""
    rng, shares = np.random.default_rng(0), []
    for rerun in range(count):
        is_open = rng.random((len(starts), fleet.size)) < fleet.availability
        for segment in fleet.gates.gated:
            members = np.tile(np.arange(segment.size), len(starts))
            for name, gate in segment.required.items():
                inner = getattr(gate, "gate", gate)
                if isinstance(inner, OnOffProcess):
                    inner._draws = Draws(rerun, segment.segment, name)
                    inner._phase = rng.random(segment.size)
                own = gate.is_open(members, np.repeat(starts, segment.size))
                span = slice(segment.first, segment.first + segment.size)
                is_open[:, span] &= own.reshape(len(starts), -1)
        shares.append(is_open.mean(axis=0))
    return np.array(shares)


def test_with_no_gates_only_the_coin_is_left():
    fleet = fleet_of({"a": {"clients": 1}, "b": {"clients": 2, "availability": 0.5}})
    found = expected_eligibility(fleet, np.arange(100), fleet.availability, 25)
    assert found.availability.tolist() == [1, 0.5, 0.5]
    assert found.share == pytest.approx([0.5, 0.25, 0.25])
    assert found.luck == pytest.approx([0, 0.1, 0.1])


def test_no_rounds_and_gates_that_never_open_give_zeros():
    for gate, starts in ((GATE, np.arange(0)), ({"share": 0}, np.arange(5))):
        fleet = fleet_of({"a": {"clients": 3, "gates": {"c": gate}}})
        found = expected_eligibility(fleet, starts, np.zeros(3), len(starts))
        assert not np.any([found.availability, found.share, found.luck])


def test_equal_clients_get_exactly_equal_values():
    keys = {"gates": {"c": GATE | {"peak_hour": 3}}, "availability": 0.7}
    fleet = fleet_of({"a": keys | {"clients": 1}, "b": keys | {"clients": 37}})
    found = expected_of(fleet, np.arange(77) * HOUR // 3)
    assert len({*found.availability}) == len({*found.share}) == 1
    assert len({*found.luck[1:]}) == 1
    assert found.luck[0] == pytest.approx(found.luck[1], rel=0.05)


OFF_PEAK = {"gates": "c", "when": "off-peak", "hours": [22, 6]}
CASES = {
    "plain": ({"gates": {"c": GATE}}, 50, HOUR // 2),
    "one spell": ({"gates": {"c": GATE}}, 100, SECOND),
    "far apart": ({"gates": {"c": GATE}}, 40, 7 * DAY),
    "coin": ({"gates": {"c": GATE}, "availability": 0.4}, 60, HOUR),
    "rhythm": ({"gates": {"c": GATE | {"peak_hour": 2, "peak_share": 0.7}}}, 60, HOUR // 2),
    "spread": ({"gates": {"c": GATE | {"spread": 1.5, "never": 0.2}}}, 60, HOUR // 2),
    "off-peak": ({"gates": {"c": GATE}, "relax": OFF_PEAK}, 60, HOUR // 2),
    "own shares": ({"gates": {"c": GATE | {"share": [0.1, 0.9] * 10}}}, 60, HOUR // 2),
    "own peaks": ({"gates": {"c": GATE | {"peak_hour": list(range(20))}}}, 30, HOUR // 2),
    "phone": ({"preset": "phone"}, 60, HOUR // 2),
}


@pytest.mark.parametrize("case", CASES)
def test_the_chance_and_the_luck_are_those_of_many_reruns(case):
    keys, rounds, gap = CASES[case]
    fleet = fleet_of({"all": keys | {"clients": 20}})
    starts = np.cumsum(np.random.default_rng(1).integers(gap // 2, gap * 3 // 2, rounds))
    found, shares = expected_of(fleet, starts), reruns(fleet, starts, 500)
    error = np.abs(shares.mean(axis=0) - found.availability)
    assert (error <= 4 * found.luck / 500**0.5 + 1e-4).all()
    often = found.availability > 0.02
    ratio = found.luck[often] / shares.std(axis=0)[often]
    assert ratio.mean() == pytest.approx(1, abs=0.06)
    assert ratio == pytest.approx(1, abs=0.25)


def test_thinning_the_starts_of_a_large_fleet_changes_little():
    keys = {"gates": {"c": GATE | {"peak_hour": 2}}}
    starts = np.arange(480) * HOUR // 4
    large = fleet_of({"all": keys | {"clients": 100_000}})
    found = expected_eligibility(large, starts, np.zeros(large.size), len(starts))
    shares = reruns(fleet_of({"all": keys | {"clients": 2000}}), starts, 1)
    assert found.availability[0] == pytest.approx(0.3, abs=0.002)
    assert found.luck[0] == pytest.approx(shares.std(), rel=0.08)


def test_a_trace_counts_as_recorded_and_a_lone_client_takes_the_round(tmp_path):
    (tmp_path / "t.csv").write_text("client,gate,start,end\nall-0,on,0,40\nall-1,on,0,10\n")
    fleet = fleet_of({"all": {"clients": 2, "trace": {"path": str(tmp_path / "t.csv")}}})
    found = expected_of(fleet, np.array([5, 15, 25, 35]) * SECOND)
    assert found.availability.tolist() == [1, 0.25]
    assert found.share == pytest.approx([3.5 / 4, 0.5 / 4])
    assert not found.luck.any()


def test_a_gate_that_is_always_waived_has_no_luck():
    fleet = fleet_of({"all": {"clients": 4, "gates": {"c": GATE}, "relax": {"gates": "c"}}})
    found = expected_of(fleet, np.arange(9) * HOUR)
    assert found.availability.tolist() == [1] * 4
    assert not found.luck.any()


@pytest.mark.parametrize(("share", "mean"), [(0.3, 0.6), (0.3, 0.2), (0, 0.5)])
def test_a_lagging_segment_gets_its_observed_mean(share, mean):
    relax = {"gates": "c", "when": "lagging"}
    fleet = fleet_of({"all": {"clients": 4, "gates": {"c": {"share": share}}, "relax": relax}})
    observed = mean + np.array([-0.1, 0.1, 0, 0])
    found = expected_eligibility(fleet, np.arange(9) * HOUR, observed, 9)
    assert found.availability == pytest.approx([mean] * 4)
