from pathlib import Path

import numpy as np
import pytest

import raysim
from raysim.schedule.selection.oort import Oort
from tests.support import quadratic


def selecting(name, fleet, clients, rounds, **rules):
    return quadratic(fleet, rounds=rounds, round={"selection": name, "clients": clients} | rules)


def test_stratified_places_follow_fair_shares_and_spill_over(plan):
    fleet = {
        "a": {"clients": 40, "rows": 6},
        "b": {"clients": 5, "rows": 10},
        "c": {"clients": 1, "rows": 710},
    }
    selected = plan(selecting("stratified", fleet, 10, 200)).segments.groupby("segment")["selected"]
    assert selected.mean().tolist() == pytest.approx([9 * 24 / 29, 9 * 5 / 29, 1], abs=0.1)
    assert (selected.max() - selected.min()).tolist() == [1, 1, 0]


def test_least_represented_evens_out_a_rare_segment(plan):
    fleet = {"often": {"clients": 20}, "rare": {"clients": 20, "availability": 0.3}}
    assert plan(selecting("least-represented", fleet, 4, 200)).audit["after_work"][
        1
    ] == pytest.approx(0.5, abs=0.01)
    assert plan(selecting("uniform", fleet, 4, 200)).audit["after_work"][1] < 0.3


def test_power_of_choice_keeps_the_highest_losses_and_pays_for_asking(simulate):
    fleet = {"a": {"clients": 5, "target": [1, -9, 2, 7, 3]}}
    run = simulate(selecting("power-of-choice", fleet, 2, 1, candidates=5))
    assert run.updates["client"].tolist() == [1, 3]
    assert run.rounds["bytes_down"].item() == 5 * 8


def test_power_of_choice_draws_candidates_by_rows(simulate):
    fleet = {"a": {"clients": 3, "rows": [1, 3, 6]}}
    run = simulate(selecting("power-of-choice", fleet, 1, 500, candidates=1))
    assert (run.clients["selected"] / 500).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.05)


def test_oort_explores_less_and_less(simulate):
    updates = simulate(selecting("oort", {"a": {"clients": 600}}, 10, 40)).updates
    new = updates.drop_duplicates("client").groupby("round").size()
    expected = [round(10 * max(0.2, 0.9 * 0.95**before)) for before in range(1, 40)]
    assert new.tolist() == [10, *expected]


def test_oort_prefers_a_high_loss_and_a_quick_device(simulate):
    fleet = {
        "learnt": {"clients": 10},
        "unlearnt": {"clients": 10, "target": 5},
        "slow": {"clients": 10, "target": 5, "seconds_per_step": 10},
    }
    run = simulate(selecting("oort", fleet, 4, 40), {"local.lr": 1e-6})
    later = run.updates.query("round > 20")["segment"].value_counts(normalize=True)
    assert later["unlearnt"] > 0.95


def test_oort_puts_up_with_slower_clients_once_utility_stalls(simulate):
    seen = []

    class Watched(Oort):
        def select(self, choice):
            chosen = super().select(choice)
            seen.append(self.percentile)
            return chosen

    job = selecting("uniform", {"a": {"clients": 9, "target": 1}}, 3, 61)
    simulate(job, {"local.lr": 1e-6}, selector=Watched())
    assert seen[-1] == 20


@pytest.mark.parametrize(
    "changes",
    [
        {"round.selection": "oort"},
        {"round.selection": "power-of-choice"},
        {"algorithm.name": "fedbss"},
    ],
)
def test_what_reads_losses_cannot_be_planned(changes):
    with pytest.raises(
        raysim.InputError,
        match=f"^{next(iter(changes.values()))} needs the clients' training losses",
    ):
        raysim.plan("phones", overrides=changes)


def gated(rounds, rules=None, **keys):
    shut = {"clients": 2, "gates": {"unmetered": {"share": 0}}} | keys
    return quadratic({"a": {"clients": 2}, "b": shut}, rounds=rounds, round=rules or {})


def heard_in(run):
    return run.segments.query("segment == 'b' and accepted > 0")["round"].tolist()


def test_a_gate_can_be_waived_always_or_in_local_hours(plan):
    assert heard_in(plan(gated(3, relax={"gates": "unmetered"}))) == [1, 2, 3]
    night = {"gates": "unmetered", "when": "off-peak", "hours": [23, 3]}
    run = plan(gated(24, {"interval": "1h"}, relax=night, time_zone=2, seconds_per_step="1h"))
    assert heard_in(run) == [1, 22, 23, 24]
    cut = plan(gated(1, relax=night, time_zone=2, seconds_per_step="2h")).updates
    assert cut.query("segment == 'b'")["outcome"].tolist() == ["interrupted"] * 2


def test_a_gate_is_waived_only_while_its_segment_lags(plan):
    job = gated(12, relax={"gates": "unmetered", "when": "lagging"}, rows=25)
    run = plan(job, {"algorithm.weighting": "equal"})
    # Heard, b gets 0.5 of a round against a fair 0.2: it is level again after 2 rounds in 5.
    assert heard_in(run) == [1, 4, 7, 9, 12]


def test_dedicated_rounds_invite_one_segment_under_their_own_deadline(plan):
    slow = {"gates": {}, "seconds_per_step": [20, 40]}
    run = plan(gated(7, {"deadline": 5}, dedicated={"every": 3, "deadline": 30}, **slow))
    assert run.rounds["dedicated"].dropna().to_dict() == {2: "b", 5: "b"}
    assert run.rounds["deadline"].tolist() == [5, 5, 30, 5, 5, 30, 5]
    assert run.updates.query("round == 3")[["client", "outcome"]].to_numpy().tolist() == [
        [2, "complete"],
        [3, "late"],
    ]
    lagging = plan(gated(40, {"deadline": 5}, dedicated={"when": "lagging"}, rows=25, **slow))
    assert lagging.audit["after_work"].tolist() == pytest.approx([0.8, 0.2])


def test_a_dedicated_round_waits_its_turn_until_the_segment_is_there(plan, tmp_path):
    (tmp_path / "t.csv").write_text("client,start,end\nx,4,99")
    run = plan(gated(8, gates={}, trace={"path": "t.csv"}, dedicated={"every": 2}))
    assert np.flatnonzero(run.rounds["dedicated"].notna()).tolist() == [4, 6]


@pytest.mark.parametrize("keys", [{"dropout": 1}, {"target": 1e300}])
def test_dedicated_rounds_that_bring_nothing_do_not_starve_the_others(simulate, keys):
    run = simulate(gated(7, gates={}, dedicated={"when": "lagging"}, **keys))
    assert np.flatnonzero(run.rounds["dedicated"].notna()).tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (gated(1, {"min_clients": 3}, dedicated={"every": 2}), "can never meet"),
        (gated(1, {"require": []}, relax={"gates": "unmetered"}), "is not required anyway"),
        (gated(1, relax={"gates": "unmeterd"}), "Did you mean unmetered"),
    ],
)
def test_an_operation_that_could_never_act_is_refused(plan, job, expected):
    with pytest.raises(raysim.InputError, match=expected):
        plan(job)


def test_a_selector_can_tilt_the_tickets_that_the_uniform_one_goes_by(plan):
    Path("tilt.py").write_text("""
import raysim
class Tilt(raysim.Selector):
    def select(self, choice):
        choice.tickets[choice.eligible % 2 == 1] += 1
        return super().select(choice)
""")
    keys = {"clients": 5, "selection": "tilt.py:Tilt"}
    run = plan(quadratic({"all": {"clients": 40}}, rounds=4, round=keys))
    assert (run.updates["client"] % 2).tolist() == [0] * 20
