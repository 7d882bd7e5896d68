"""What each cause cost. A quadratic client's loss is (w − target)² / 2."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysim
from raysim.audit.costs import costs_of
from raysim.audit.words.costs import cost_sentences
from raysim.util.errors import DivergedError
from tests.support import command, in_process, quadratic, resume_on, run_on

CAUSES = ["gates", "dropout", "over-selection", "deadline"]
BY_CAUSE = {"audit.twins": ["causes"]}
NEAR = {"clients": 1, "target": 0}


def loss_parts(run, segment):
    return run.costs.query("segment == @segment").set_index("cause")["loss"].to_dict()


def only(**parts):
    named = {name.replace("_", "-"): part for name, part in parts.items()}
    return pytest.approx(dict.fromkeys(CAUSES, 0) | named, abs=1e-6)


def by_every_order(worth, causes):
    """Shapley's definition: the mean, over all orders, of what a cause adds when its turn comes."""
    orders = list(itertools.permutations(causes))
    return {
        cause: np.mean(
            [
                worth(frozenset(order[: order.index(cause) + 1]))
                - worth(frozenset(order[: order.index(cause)]))
                for order in orders
            ]
        )
        for cause in causes
    }


def test_two_causes_that_each_shut_a_segment_out_share_its_gap_equally(simulate):
    far = {"clients": 1, "target": 1, "availability": 0, "seconds_per_step": 9}
    run = simulate(quadratic({"near": NEAR, "far": far}, round={"deadline": 2}), BY_CAUSE)
    # w is 0 until both are lifted, and then 0.5.
    assert loss_parts(run, "far") == only(gates=0.375 / 2, deadline=0.375 / 2)
    assert loss_parts(run, "near") == only(gates=-0.125 / 2, deadline=-0.125 / 2)
    assert set(run.twins) == {"without-gates", "without-deadline", "ideal"}
    assert run.costs["accuracy"].isna().all()
    assert (
        "The gap between segment far and its ideal twin is 0.375 in loss: 0.188 from the gates and "
        "0.188 from the deadline. One seed cannot rank these parts"
    ) in run.finding


def test_causes_that_shut_out_different_segments_get_the_mean_of_both_orders(simulate):
    fleet = {
        "near": NEAR,
        "lost": {"clients": 1, "target": 2, "dropout": 1},
        "slow": {"clients": 1, "target": 7, "seconds_per_step": 9},
    }
    run = simulate(quadratic(fleet, round={"deadline": 2}), BY_CAUSE)
    # w is 0 as run, 1 with no dropout, 3.5 with no deadline, and 3 with neither.
    as_run, no_dropout, no_deadline, ideal = ((7 - w) ** 2 / 2 for w in (0, 1, 3.5, 3))
    assert loss_parts(run, "slow") == only(
        dropout=(as_run - no_dropout + no_deadline - ideal) / 2,
        deadline=(as_run - no_deadline + no_dropout - ideal) / 2,
    )


@pytest.mark.parametrize(
    ("far", "rules", "cause"),
    [
        ({"availability": 0}, {}, "gates"),
        ({"gates": {"wifi": {"share": 0}}}, {}, "gates"),
        ({"dropout": 1}, {}, "dropout"),
        ({"seconds_per_step": 9}, {"deadline": 2}, "deadline"),
        ({"seconds_per_step": 9}, {"deadline": {"percentile": 50}}, "deadline"),
    ],
)
def test_a_lone_cause_takes_the_whole_gap_and_needs_only_the_ideal_twin(
    simulate, far, rules, cause
):
    fleet = {"near": NEAR, "far": {"clients": 1, "target": 1} | far}
    run = simulate(quadratic(fleet, round=rules), BY_CAUSE)
    assert loss_parts(run, "far") == only(**{cause: 0.375})
    assert set(run.twins) == {"ideal"}


def test_keys_that_hold_nobody_back_are_no_cause_and_cost_no_run(simulate):
    far = {"clients": 1, "target": 1, "gates": {"wifi": {"share": 0}}, "require": []}
    run = simulate(quadratic({"near": NEAR, "far": far}, round={"stragglers": "partial"}), BY_CAUSE)
    assert loss_parts(run, "far") == only()
    assert run.twins == {}


def test_the_deadline_goes_with_slowed_clients_and_the_gates_with_operations(simulate):
    far = {
        "clients": 3,
        "gates": {"wifi": {"share": 0.5}},
        "relax": {"gates": ["wifi"]},
        "dedicated": {"every": 2, "deadline": 7},
    }
    job = quadratic({"near": NEAR, "far": far}, round={"slowed": 0.5, "slowdown": 3, "deadline": 2})
    twins = simulate(job, BY_CAUSE).twins
    gated, timed = twins["without-deadline"].job, twins["without-gates"].job
    assert gated["segments"]["far"]["dedicated"] == {"every": 2}
    assert gated["segments"]["far"]["relax"]["gates"] == ["wifi"]
    assert (gated["round"]["slowed"], "deadline" in gated["round"]) == (0, False)
    assert not {"gates", "relax", "dedicated"} & timed["segments"]["far"].keys()
    assert (timed["round"]["slowed"], timed["round"]["deadline"]) == (0.5, 2)


def test_all_four_causes_equal_the_job_with_each_set_of_keys_removed_by_hand(simulate):
    far = {"clients": 6, "target": 1, "availability": 0.5, "dropout": 0.3}
    fleet = {"near": NEAR | {"clients": 6}, "far": far | {"seconds_per_step": [1, 2, 3, 4, 5, 6]}}
    rules = {"clients": 4, "over_select": 1.5, "deadline": 3.5}
    job = quadratic(fleet, rounds=6, round=rules, local={"lr": 0.3, "steps": 1})
    keys = ["segments.far.availability", "segments.far.dropout", "round.over_select"]
    keys = dict(zip(CAUSES, [*keys, "round.deadline"], strict=True))
    losses = {
        frozenset(lifted): simulate(job, {keys[each]: None for each in lifted}).audit["test_loss"][
            1
        ]
        for size in range(5)
        for lifted in itertools.combinations(CAUSES, size)
    }
    run = simulate(job, BY_CAUSE)
    expected = by_every_order(lambda lifted: -losses[lifted], CAUSES)
    assert loss_parts(run, "far") == pytest.approx(expected, abs=1e-7)
    assert min(map(abs, expected.values())) > 1e-4
    assert len(run.twins) == 15


@given(st.integers(0, 2**32), st.sets(st.sampled_from(CAUSES), min_size=1))
def test_parts_are_shapley_values_and_sum_to_the_gap(seed, causes):
    luck = np.random.default_rng(seed)
    audits = {
        frozenset(lifted): pd.DataFrame(
            {"segment": ["b", "a"], "test_accuracy": luck.random(2), "test_loss": luck.random(2)}
        )
        for size in range(len(causes) + 1)
        for lifted in itertools.combinations(causes, size)
    }
    parts = costs_of(audits).query("segment == 'a'").set_index("cause")
    expected = by_every_order(lambda lifted: audits[lifted]["test_accuracy"][1], causes)
    assert parts["accuracy"].to_dict() == pytest.approx(dict.fromkeys(CAUSES, 0) | expected)
    gap = audits[frozenset()]["test_loss"][1] - audits[frozenset(causes)]["test_loss"][1]
    assert parts["loss"].sum() == pytest.approx(gap)


SHUT_OUT = quadratic(
    {"near": NEAR, "far": {"clients": 1, "target": 1, "dropout": 1, "seconds_per_step": 9}},
    round={"deadline": 2},
    local={"lr": 0.5, "steps": 1},
)


def test_an_extended_run_has_the_costs_of_its_new_length(tmp_path):
    run_on(in_process(), SHUT_OUT, BY_CAUSE, tmp_path / "run")
    run = resume_on(in_process(), tmp_path / "run", {"rounds": 2})
    half = (0.5 - (1 - 0.375) ** 2 / 2) / 2  # The ideal w is 0.25, and then 0.375.
    assert loss_parts(run, "far") == only(dropout=half, deadline=half)


def test_with_a_twin_missing_there_are_no_costs_and_a_note_says_so(simulate, monkeypatch):
    backend = type(in_process())
    check = backend.check

    def failing(self, setup, shards):
        if setup.folder.name == "without-dropout":
            raise DivergedError("It diverged.")
        check(self, setup, shards)

    monkeypatch.setattr(backend, "check", failing)
    run = simulate(SHUT_OUT, BY_CAUSE)
    assert run.costs.empty
    assert "costs are not known" in run.info["notes"][-1]


def test_where_nobody_was_heard_the_finding_gives_the_segment_that_lost_the_most(simulate):
    fleet = {"near": {"clients": 3, "target": 0}, "far": {"clients": 1, "target": 4}}
    run = simulate(quadratic(fleet, round={"deadline": 0.5}), BY_CAUSE)
    assert (
        "segment far and its ideal twin is 3.5 in loss, all of it from the deadline" in run.finding
    )


def test_a_run_that_did_not_ask_has_an_empty_table_with_the_columns(simulate):
    costs = simulate(SHUT_OUT).costs
    assert (len(costs), list(costs)) == (0, ["segment", "cause", "accuracy", "loss"])


def seeds_with(**parts):
    rows = zip(*parts.values(), strict=True)
    return [pd.DataFrame({"segment": "a", "cause": [*parts], "accuracy": row}) for row in rows]


def test_parts_are_ranked_only_if_their_paired_differences_tell_them_apart():
    gates, deadline = [0.10, 0.20, 0.30], [0.0, 0.001, 0.002]
    # The two intervals overlap, but on each seed the gates cost about a point more.
    apart = cost_sentences(seeds_with(gates=gates, dropout=[0.09, 0.191, 0.289]))
    assert apart[1] == "The largest part is from the gates."
    # 20 ± 4.303 × 10 / √3
    assert "20.0 ± 24.8 from the gates" in apart[0]
    tied = cost_sentences(seeds_with(gates=[0.2, 0.21, 0.22], dropout=gates, deadline=deadline))
    assert tied[1] == "These seeds cannot tell which of the gates and dropout cost the most."


def test_a_sweep_has_intervals_for_the_parts_and_does_not_rank_equal_ones(tmp_path):
    sweep = raysim.sweep(SHUT_OUT, "s", BY_CAUSE, seeds=2, actors=0, report=False, progress=False)
    means = sweep.means("loss", table="costs").query("segment == 'far'").set_index("cause")
    half = (0.5 - 0.75**2 / 2) / 2
    assert means.loc["dropout"].tolist() == ["far", *[pytest.approx(half)] * 3, 2]
    assert "cannot tell which of dropout and the deadline cost the most" in sweep.finding
    assert command("report", "s").exit_code == 0
    assert "What each cause cost" in (sweep.path / "report.html").read_text()
