from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raysim
from raysim.results.tables import FUNNEL
from raysim.rules.rule import Rule
from tests.support import VIRTUAL, gap_told, quadratic, w

SLOW = {"local": {"lr": 0.05, "steps": 2}}
LEARNED = ["wall_seconds", "train_loss", "test_loss", "test_accuracy", "eligible_accuracy"]
LEARNED += ["update_norm", "drift", "worst_client_accuracy", "worst_tenth_accuracy"]


def two(worse, rounds=300, size=20, **keys):
    fleet = {"usual": {"clients": size}, "worse": {"clients": size} | worse}
    return quadratic(fleet, rounds=rounds, **(SLOW | keys))


def test_the_hospitals_traced_shares_and_influence(simulate):
    run = simulate("hospitals", VIRTUAL)
    assert run.segments["traced"].tolist() == pytest.approx([0.3875, 0.2421875, 0.1125, 0.1])
    assert run.audit["fair_share"].tolist() == pytest.approx([0.4, 0.25, 0.15, 0.2])
    assert run.audit["influence"][3] == pytest.approx(0.1187, abs=5e-5)
    assert run.summary["distance"] == pytest.approx(0.35 - 0.2125 / 0.8421875)
    assert run.finding.startswith("Segment H4 holds 20.0% of the rows and got 11.9% of the model.")
    assert "lies between 20.0%, by weight alone, and 11.9%, by work" in run.finding


def test_a_segment_available_a_tenth_of_the_time_has_a_tenth_of_the_influence(plan):
    fleet = {
        "often": {"clients": 50, "availability": 0.9},
        "rare": {"clients": 50, "availability": 0.1},
    }
    audit = plan(quadratic(fleet, rounds=400, **SLOW)).audit
    assert audit["influence"][1] == pytest.approx(0.10, abs=0.005)
    assert audit["ideal_influence"][1] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("cause", "job"),
    [
        ("gates", two({"availability": 0.3})),
        ("gates", two({"gates": {"charging": {"share": 0.3, "spell": 20}}})),
        ("gates", two({"gates": {"idle": {"share": 0.95, "spell": 1}}})),
        ("dropout", two({"dropout": 0.6})),
        ("over-selection", two({"seconds_per_step": 2}, round={"clients": 10, "over_select": 1.5})),
        ("deadline", two({"seconds_per_step": [1, 9] * 10}, round={"deadline": 5})),
        ("weighting", two({"rows": 300}, algorithm={"weighting": "equal"})),
        ("work", two({"seconds_per_step": 3}, round={"deadline": 4, "stragglers": "partial"})),
    ],
)
def test_a_single_cause_of_bias_gets_the_blame(plan, cause, job):
    run = plan(job)
    parts = run.causes.set_index("segment").loc["worse"]
    assert run.summary[["worst_served", "largest_cause"]].tolist() == ["worse", cause]
    assert parts[cause] < -0.1
    assert parts.drop(cause).abs().max() < 0.015
    assert parts.sum() == pytest.approx(-run.summary["distance"])


def test_a_fair_fleet_of_equal_shards_has_no_gap(plan):
    run = plan(two({}))
    assert np.allclose(run.audit[[*FUNNEL, "influence"]], 0.5)
    assert run.finding == "No gap: every segment got its fair share."


@pytest.mark.parametrize("segments", [1, 4])
@pytest.mark.slow
def test_sampling_alone_is_seldom_called_a_gap_and_its_scale_is_right(plan, segments):
    speed = {"distribution": "uniform", "low": 1, "high": 2}
    each = {"clients": 40 // segments, "availability": 0.5, "seconds_per_step": speed}
    fleet = {f"s{number}": each for number in range(segments)}
    runs = [
        plan(quadratic(fleet, rounds=40, seed=seed, round={"clients": 5}, **SLOW))
        for seed in range(30)
    ]
    summaries = pd.DataFrame([run.summary for run in runs])
    assert summaries["worst_served"].notna().sum() <= 1
    assert 0.25 < (summaries["distance"] / summaries["chance_distance"]).median() < 0.7
    assert sum("within what sampling alone would give" in run.finding for run in runs) >= 29


@pytest.mark.parametrize(
    ("segments", "each", "rules"),
    [
        (2, {}, {"slowed": 0.5, "deadline": 9, "stragglers": "partial"}),
        (2, {"noise": 1.0}, {"deadline": 9, "stragglers": "partial"}),
        (2, {"gates": {"idle": {"share": 0.3, "spell": "3m"}}}, {"interval": "1m"}),
        (1, {"gates": {"idle": {"share": 0.5, "spell": "10m"}}}, {"interval": "1h"}),
    ],
)
@pytest.mark.slow
def test_other_luck_among_equal_clients_is_seldom_called_a_gap(plan, segments, each, rules):
    fleet = {f"s{number}": {"clients": 20 // segments} | each for number in range(segments)}
    job = quadratic(fleet, rounds=120, round=rules, local={"lr": 0.02, "steps": 8})
    flagged = [plan(job, {"seed": seed}).summary["worst_served"] for seed in range(8)]
    assert sum(map(bool, flagged)) <= 1


def test_one_segment_that_is_shut_out_is_not_drowned_by_the_others_noise(plan):
    fleet = {f"s{number}": {"clients": 4, "dropout": float(number == 7)} for number in range(50)}
    summary = plan(quadratic(fleet, rounds=150, round={"clients": 10}, **SLOW)).summary
    assert summary["distance"] < summary["chance_distance"]
    assert summary[["worst_served", "largest_cause"]].tolist() == ["s7", "dropout"]
    brief = plan(two({"availability": 0}, rounds=1, round={"clients": 2})).summary
    assert brief[["worst_served", "largest_cause"]].tolist() == ["worse", "gates"]


def test_a_segment_that_leaves_halfway_is_not_luck(plan):
    Path("t.csv").write_text("client,start,end\nx,0,120")
    assert plan(two({"trace": {"path": "t.csv"}}, rounds=120)).summary["worst_served"] == "worse"


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (
            quadratic({"a": {"clients": 50}}, round={"clients": 5}),
            "45 of 50 clients never had an update accepted",
        ),
        (two({"dropout": 0.5}, rounds=3, round={"min_clients": 40}), "cause is rounds abandoned"),
        (two({"availability": 0}, rounds=3, round={"deadline": 1}), "The cause is the deadline"),
        (
            two({"seconds_per_step": 50}, round={"clients": 5, "over_select": 4, "deadline": 10}),
            "would have missed the deadline too",
        ),
    ],
)
def test_the_finding_does_not_mislead_in_odd_cases(plan, job, expected):
    assert expected in plan(job).finding


def test_fedavgs_own_bias_is_not_charged_to_the_fleet(plan):
    fleet = {"large": {"clients": 10, "rows": 1015}, "small": {"clients": 90, "rows": 100}}
    run = plan(quadratic(fleet, rounds=1000, round={"clients": 10}, **SLOW))
    assert run.audit["ideal_after_work"][0] == pytest.approx(0.41, abs=0.025)
    assert run.summary["ideal_distance"] == run.summary["distance"]
    assert "the algorithm's own, not the fleet's" in run.finding


def test_a_segment_that_was_never_eligible_is_not_the_algorithms_fault(plan):
    fleet = {"large": {"clients": 10, "rows": 1015, "availability": 0}, "small": {"clients": 90}}
    run = plan(quadratic(fleet, rounds=500, round={"clients": 10}, **SLOW))
    assert run.summary["ideal_distance"] > run.summary["chance_distance"]
    assert "algorithm's own" not in run.finding


def test_nobody_being_heard_does_not_read_as_fair(plan):
    run = plan(two({}, rounds=3, round={"deadline": 1}))
    assert (
        gap_told(run)
        == "No update was accepted, so nobody shaped the model. The cause is the deadline."
    )
    assert run.summary["distance"] == 1


def test_the_funnel_equals_its_definition_worked_in_pandas(plan):
    Path("t.csv").write_text("client,start,end\na-0,0,7\na-1,3,50\na-2,0,20\na-3,9,11\na-3,25,40")
    fleet = {
        "a": {"clients": 4, "rows": [10, 20, 30, 40], "trace": {"path": "t.csv", "period": 50}},
        "b": {"clients": 3, "rows": [5, 50, 15], "dropout": 0.3, "seconds_per_step": [1, 2, 9]},
    }
    rules = {"clients": 3, "over_select": 1.3, "min_clients": 2, "deadline": 5}
    run = plan(quadratic(fleet, rounds=80, round=rules, **SLOW))
    rows, updates = run.clients["rows"], run.updates
    assert updates["outcome"].nunique() == 6

    def eligible(t):
        return [t < 7, t >= 3, t < 20, 9 <= t < 11 or 25 <= t < 40, True, True, True]

    credit = np.array([eligible(start % 50) * rows for start in run.rounds["start"]])
    credit = credit / credit.sum(axis=1, keepdims=True)
    factor = (run.rounds["eligible"] / run.rounds["selected"]).to_numpy()[updates["round"] - 1]
    kept = pd.Series(credit[updates["round"] - 1, updates["client"]] * factor)
    stages = {"after_selection": kept}
    for stage, lost in [
        ("after_interruption", ["interrupted"]),
        ("after_failure", ["failed"]),
        ("after_dropout", ["dropped"]),
        ("after_surplus", ["surplus"]),
        ("after_deadline", ["late", "abandoned"]),
    ]:
        kept = stages[stage] = kept * ~updates["outcome"].isin(lost)
    stages |= {"after_weighting": updates["weight"], "after_work": updates["effective_weight"]}
    expected = (
        pd.DataFrame(stages).groupby(updates["client"]).sum().assign(after_gates=credit.sum(0))
    )
    assert np.allclose(run.clients[expected.columns], expected / expected.sum())
    traced = run.segments.query("round > 40").groupby("segment")["traced"].mean()
    assert np.allclose(run.audit["influence"], traced / traced.sum())


@settings(max_examples=15)
@given(
    seed=st.integers(0, 99),
    weighting=st.sampled_from(["samples", "equal", "population"]),
    stragglers=st.sampled_from(["drop", "partial"]),
    lr=st.sampled_from([0.01, 0.3, 1.0]),
    server_lr=st.sampled_from([0.5, 1.0, 1.8]),
)
def test_a_quadratic_model_is_traced_times_the_targets_every_round(
    simulate, seed, weighting, stragglers, lr, server_lr
):
    targets = np.array([2.0, -1.0, 5.0])
    speed = {"distribution": "lognormal", "median": 1, "sigma": 0.8}
    rows = {"distribution": "uniform", "low": 1, "high": 99}
    each = {
        "clients": 4,
        "rows": rows,
        "seconds_per_step": speed,
        "availability": 0.7,
        "dropout": 0.2,
    }
    job = quadratic(
        {f"s{index}": each | {"target": target} for index, target in enumerate(targets.tolist())},
        seed=seed,
        rounds=12,
        local={"lr": lr, "epochs": 2},
        algorithm={"weighting": weighting},
        server={"lr": server_lr},
        round={"clients": 4, "over_select": 1.5, "deadline": 4, "stragglers": stragglers},
        evaluate={"every": 1},
    )
    run = simulate(job)
    by_round = run.segments.pivot(index="round", columns="segment")
    # Two segments' losses give the model of each round: their difference is linear in it.
    losses = by_round["test_loss"].to_numpy()
    models = (losses[:, 1] - losses[:, 0]) / 3 + 0.5
    assert np.allclose(by_round["traced"] @ targets, models, atol=1e-9)
    assert models[-1] == pytest.approx(w(run))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "segments.rural": {"clients": 30, "preset": "phone"},
            "round.deadline": {"percentile": 70},
        },
    ],
)
def test_a_plan_is_identical_to_a_real_run_but_for_what_is_learned(plan, on_ray, changes):
    changes = {"rounds": 30, "round.stragglers": "partial"} | changes
    planned, real = plan("phones", changes), on_ray("phones", changes)
    for name in ("rounds", "updates", "segments", "clients", "audit", "eligibility"):
        one, other = (
            getattr(r, name).drop(columns=LEARNED, errors="ignore") for r in (planned, real)
        )
        pd.testing.assert_frame_equal(one, other, check_exact=True)
    assert gap_told(planned) == gap_told(real)
    assert planned.rounds["test_loss"].isna().all()
    assert not (planned.path / "model.safetensors").exists()


@dataclass(frozen=True)
class Sign(Rule):
    linear = False

    def step(self, update, state):
        return update.sign()


class LossWeighted(Rule):
    reads_losses = True

    def weigh(self, weights, cohort, memory):
        return weights


def test_the_tracer_leaves_out_a_rule_that_is_not_linear_and_says_so(simulate):
    run = simulate("hospitals", VIRTUAL, rules=[Sign()])
    assert w(run) == 1
    assert run.segments["traced"][0] == pytest.approx(0.3875)
    assert run.info["notes"] == ["The tracer leaves out what is not linear: Sign."]


def test_a_rule_that_reads_losses_cannot_be_planned():
    with pytest.raises(raysim.InputError, match="LossWeighted needs the clients' training losses"):
        raysim.plan("hospitals", rules=[LossWeighted()])
    assert not Path("runs").exists()
