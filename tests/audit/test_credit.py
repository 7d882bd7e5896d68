"""What the audit says of rules that are no weighted sum: credit, survival, or no verdict."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import raysim
from raysim.engine.server.credit import credit_of
from raysim.report.page import page
from raysim.report.terminal.summary import print_summary
from tests.support import assert_same_results, gap_told, in_process, quadratic, resume_on, w

FLEET = {"most": {"clients": 7}, "few": {"clients": 3, "target": 10}}
TWO_SIDES = quadratic(FLEET, rounds=20, local={"lr": 0.05, "steps": 5})
CLIP = {"privacy": {"clip": 0.1, "noise_multiplier": 0}}
DIGITS = {
    "rounds": 10,
    "data": {"source": "digits", "label_skew": 0.9},
    "local": {"steps": 5, "lr": 0.1},
    "segments": {"most": {"clients": 7}, "few": {"clients": 3, "labels": [7, 8, 9]}},
}


def rule(**members):
    return type("Mine", (raysim.Rule,), members)()


def aggregating(function):
    return rule(aggregate=lambda self, updates, weights, cohort, memory: function(updates))


def verdict(run):
    return run.summary[["verdict", "worst_served", "largest_cause"]].tolist()


def median(updates):
    return updates.quantile(0.5, dim=0)


def vote(updates):
    return 0.01 * updates.sign().sum(0).sign()


def clipped_mean(updates, bound):
    return (updates * (bound / updates.norm(dim=1, keepdim=True)).clamp(max=1)).mean(0)


def credit(function, updates):
    draws = np.random.default_rng(0)
    return credit_of(lambda u, _: function(u), updates, function(updates), False, draws)


@pytest.fixture
def updates():
    noise = torch.randn(10, 2000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return noise / 2 + (torch.arange(10) >= 7)[:, None]


def test_a_medians_credit_is_how_often_a_client_is_one_of_the_middle_two(updates):
    rank = updates.argsort(0).argsort(0)
    expected = ((rank == 4) | (rank == 5)).double().mean(1) / 2
    assert credit(median, updates) == pytest.approx(expected.numpy())


def test_a_clipped_means_credit_is_nearly_its_factor_and_a_vote_has_none(updates):
    factors = (25 / updates.norm(dim=1)).clamp(max=1).numpy()
    assert factors[-1] < 0.55
    assert credit(lambda u: clipped_mean(u, 25), updates) == pytest.approx(factors / 10, rel=0.01)
    assert credit(vote, updates) is None


def test_choosing_one_update_gives_it_all_the_credit(updates):
    chosen = int(updates.norm(dim=1).argmin())
    found = credit(lambda u: u[u.norm(dim=1).argmin()], updates)
    assert found.tolist() == np.eye(10)[chosen].tolist()


@settings(max_examples=8)
@given(rows=st.lists(st.integers(1, 500), min_size=2, max_size=6))
def test_a_weighted_sum_written_as_an_aggregate_is_audited_as_fedavg(simulate, rows):
    fleet = {f"s{at}": {"clients": 1, "rows": n, "target": at} for at, n in enumerate(rows)}
    job = quadratic(fleet, rounds=3, local={"lr": 0.3, "steps": 2})
    mine = rule(aggregate=lambda self, updates, weights, cohort, memory: weights @ updates)
    run = simulate(job, rules=[mine])
    assert run.updates["weight"].tolist() == pytest.approx([n / sum(rows) for n in rows] * 3)
    assert np.allclose(run.audit["influence"], run.audit["fair_share"])


def test_a_median_that_ignores_three_of_ten_is_blamed_for_it(simulate):
    run = simulate(TWO_SIDES, rules=[aggregating(median)])
    assert w(run) == 0
    assert run.audit["influence"].tolist() == [1, 0]
    assert verdict(run) == ["gap", "few", "weighting"]
    assert "the weighting under Mine, which cost it 30.0 points of share" in run.finding


def test_ties_under_a_median_favour_no_client(simulate):
    fleet = {"all": {"clients": 8, "target": [0, 1, 1, 1, 1, 1, 1, 2]}}
    run = simulate(TWO_SIDES | {"segments": fleet, "rounds": 120}, rules=[aggregating(median)])
    assert run.clients["after_weighting"][1:7].to_numpy() == pytest.approx(1 / 6, abs=0.06)


@pytest.mark.parametrize(
    "function",
    [vote, lambda u: clipped_mean(u, 0.1), lambda u: torch.tensor(np.median(u.numpy(), axis=0))],
)
def test_where_the_derivative_says_nothing_there_is_no_verdict(simulate, capsys, function):
    run = simulate(TWO_SIDES, {"segments.most.target": 0.1}, rules=[aggregating(function)])
    assert run.audit["influence"].isna().all()
    assert np.isnan(run.summary["distance"])
    assert verdict(run) == ["not known", None, None]
    assert run.finding.startswith("Influence is not known, so the audit gives no verdict: the der")
    print_summary(run)
    assert "Distance from fair: not known" in capsys.readouterr().out
    assert "nan%" not in page([run])


def test_a_rule_may_give_its_own_credit_and_a_bad_one_is_refused(simulate):
    def with_credit(updates):
        factors = (0.1 / updates.norm(dim=1)).clamp(max=1) / len(updates)
        return factors @ updates, factors

    run = simulate(TWO_SIDES, rules=[aggregating(with_credit)])
    assert w(run) == pytest.approx(10 * run.segments["traced"].iloc[-1])
    assert verdict(run) == ["gap", "few", "weighting"]
    with pytest.raises(raysim.RunError, match="a finite credit for each of the 10 clients"):
        simulate(TWO_SIDES, rules=[aggregating(lambda u: (u[0], u[:3, 0]))])


def test_a_gap_before_the_server_is_still_told_where_influence_is_not_known(simulate):
    changes = {"segments.few.seconds_per_step": 9, "round.deadline": 5, "local.optimizer": "adam"}
    run = simulate(TWO_SIDES, changes)
    assert "few holds 30.0% of the rows and got 0.0% of the work that reached" in run.finding
    assert gap_told(run).endswith("Influence is not known, as Adam is not linear in the updates.")
    assert verdict(run) == ["gap", "few", "deadline"]
    remembering = simulate(TWO_SIDES, changes | {"algorithm.name": "mifa"})
    assert verdict(remembering) == ["not known", "few", "deadline"]


ADAM = {"rounds": 3, "local.optimizer": "adam", "round.deadline": 9}
EQUAL = {"segments.most.target": 10}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (EQUAL, "no gap"),
        (EQUAL | {"segments.few.rows": 150, "algorithm.weighting": "equal"}, "gap"),
        ({}, "not known"),
        (EQUAL | {"segments.few.seconds_per_step": 2, "round.stragglers": "partial"}, "not known"),
        (EQUAL | {"algorithm.name": "mifa"}, "not known"),
    ],
)
def test_adam_favours_nobody_only_where_data_and_steps_are_alike(simulate, changes, expected):
    run = simulate(TWO_SIDES, ADAM | changes)
    assert run.summary["verdict"] == expected
    assert np.isnan(run.summary["distance"]) == (expected == "not known")
    assert ("assumes that the rule favours nobody" in run.finding) == (expected != "not known")


def test_an_iid_partition_is_alike_unless_a_key_or_the_data_sets_clients_apart(simulate):
    alike = DIGITS | {"rounds": 1, "segments": {"most": {"clients": 2}, "few": {"clients": 1}}}
    adam = {"local.optimizer": "adam"}
    assert simulate(alike, adam).summary["verdict"] == "no gap"
    for apart in ({"segments.few.shift": 1}, {"segments.few.labels": [1]}):
        assert simulate(alike, adam | apart).summary["verdict"] == "not known"
    assert simulate(alike, rules=[rule(gradient=freeze)]).summary["verdict"] == "not known"
    x, job = np.eye(8, dtype="float32"), {"rounds": 1, "local": {"optimizer": "adam", "steps": 1}}
    named = simulate(job, data={name: (x, np.arange(8) % 2) for name in "ab"})
    assert named.summary["verdict"] == "not known"


def test_the_clip_is_a_cause_and_the_tracer_follows_it_exactly(simulate):
    run = simulate(TWO_SIDES, CLIP | {"rounds": 100})
    # The model settles where 7 × progress × x = 3 × 0.1.
    settled = 0.3 / (7 * (1 - 0.95**5))
    assert w(run) == pytest.approx(settled) == 10 * run.segments["traced"].iloc[-1]
    assert run.audit["influence"][1] == pytest.approx(settled / 10, rel=0.01)
    assert np.allclose(run.updates["survived"], run.updates["clip_factor"])
    assert verdict(run) == ["gap", "few", "upload"]
    assert "got 1.9% of the model. The largest cause is what clipping took" in run.finding


@pytest.mark.parametrize(
    ("changes", "rules", "name"), [(CLIP, [], "clipping"), ({}, [aggregating(median)], "Mine")]
)
def test_a_plan_keeps_its_figures_and_says_how_far_they_hold(plan, changes, rules, name):
    run = plan(TWO_SIDES, changes, rules=rules)
    assert run.audit["influence"].tolist() == pytest.approx([0.7, 0.3])
    assert run.summary["verdict"] == "not known"
    assert f"These figures leave out the effect of {name}," in run.finding


def test_a_mask_on_the_upload_is_measured_as_the_part_that_it_leaves(simulate):
    parts = []

    def upload(self, update, local):
        whole = update.square().sum(1)
        update[torch.as_tensor(local.segment == 1), 300:] = 0
        parts.extend(zip(local.clients, (update.square().sum(1) / whole).tolist(), strict=True))
        return update

    run = simulate(DIGITS, rules=[rule(upload=upload)])
    last = run.updates.tail(10)["survived"].tolist()
    assert last == pytest.approx([part for _, part in sorted(parts[-10:])], rel=1e-4)
    assert verdict(run) == ["gap", "few", "upload"]


def test_a_parameter_mask_counts_as_the_share_of_the_model_that_it_holds(simulate, plan):
    def parameter_mask(self, segment, number, parameters):
        return None if segment == "most" else torch.arange(parameters.size) % 5 == 0

    for play in (simulate, plan):
        run = play(DIGITS, rules=[rule(parameter_mask=parameter_mask)])
        most, few = run.audit["fair_share"]
        assert run.audit["after_upload"][1] == pytest.approx(0.2 * few / (most + 0.2 * few))
        assert verdict(run) == ["gap", "few", "upload"]


def freeze(self, gradient, local):
    gradient[torch.as_tensor(local.segment == 1), 300:] = 0
    return gradient


def clip_late(self, gradient, local):
    return gradient.clamp(-0.01, 0.01) if local.number > 5 else gradient


def send_signs(self, update, local):
    local.send("signs", update.sign())
    return update


@pytest.mark.parametrize(
    "members",
    [
        {"gradient": freeze},
        {"gradient": clip_late},
        {"gradient": lambda self, g, local: g * ((g.abs() < 0.1) | (g.abs() > 0.2))},
        {"upload": send_signs, "combine": lambda self, update, sums, state: sums["signs"] / 1e3},
        {"loss_term": lambda self, forward, local: forward.output.square().mean()},
    ],
)
def test_a_rule_is_not_taken_at_its_word_that_it_is_linear(simulate, members):
    run = simulate(DIGITS, rules=[rule(**members)])
    assert run.summary["verdict"] == "not known"
    assert "gives no verdict: Mine " in run.finding


def test_a_linear_rule_that_slows_some_clients_of_a_segment_is_followed_to_them(simulate):
    def gradient(self, gradient, local):
        return gradient * gradient.new_tensor(np.where(local.clients < 2, 0.1, 1))[:, None]

    job = quadratic({"all": {"clients": 10}}, rounds=30, local={"lr": 0.5, "steps": 1})
    run = simulate(job, rules=[rule(gradient=gradient)])
    assert run.clients["influence"].tolist() == pytest.approx([0.1 / 8.2] * 2 + [1 / 8.2] * 8)
    assert run.summary["verdict"] == "gap"
    assert run.finding.startswith("A group of 2 clients (all-0 and all-1) holds 20.0% of the rows")


def test_the_audit_leaves_a_rules_attributes_and_memory_as_the_run_has_them(simulate):
    class Counting(raysim.Rule):
        steps = 0

        def aggregate(self, updates, weights, cohort, memory):
            memory["calls"] = memory.get("calls", 0) + 1
            return weights @ updates / memory["calls"]

        def step(self, update, state):
            self.steps += 1
            return update / self.steps

    run = simulate(quadratic(FLEET, rounds=3, local={"lr": 0.5, "steps": 1}), rules=[Counting()])
    assert w(run) == pytest.approx(3 * (1 - (1 - 0.5) * (1 - 0.5 / 4) * (1 - 0.5 / 9)))


def test_credit_and_survival_resume_to_the_bit_and_are_the_same_on_ray(simulate, on_ray):
    keys = {"compression.top_k": 0.1, "round.clients": 6, "rounds": 6, "evaluate.every": 3}
    rules = {"rules": [aggregating(median)]}
    whole = simulate(DIGITS, keys, hosts=2, **rules)
    half = simulate(DIGITS, keys | {"rounds": 3}, hosts=2, **rules)
    assert_same_results(resume_on(in_process(2), half.path, {"rounds": 6}, **rules), whole)
    assert 0.3 < whole.updates["survived"].mean() < 0.9
    assert np.allclose(on_ray(DIGITS, keys, **rules).audit["influence"], whole.audit["influence"])
