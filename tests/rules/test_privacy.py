"""Differential privacy: the mechanism, its ε, and what would void it."""

import math
import sys
from pathlib import Path

import dp_accounting
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import raysim
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from raysim.report.terminal.summary import print_summary
from raysim.schedule.privacy.accounting import Accountant
from tests.rules.test_every_rule import JOB, flat
from tests.support import command, in_process, quadratic, resume_on, w, weights

CLIP_ONLY = {"clip": 1.0, "noise_multiplier": 0}
NOISY = {"clip": 1.0, "noise_multiplier": 1.0}
GATE = {"charging": {"share": 0.5, "spell": 20}}


def private(clients=10, segment=None, rounds=1, round=None, **privacy):
    segments = {"all": {"clients": clients, "target": 3.0} | (segment or {})}
    return quadratic(segments, rounds=rounds, round=round or {}, privacy=NOISY | privacy)


def gaussian_epsilon(noise, rounds, delta=1e-5):
    """The exact curve of the Gaussian mechanism (Balle and Wang 2018)."""
    mu = math.sqrt(rounds) / noise

    def excess(epsilon):
        below = math.exp(epsilon + stats.norm.logcdf(-mu / 2 - epsilon / mu))
        return stats.norm.cdf(mu / 2 - epsilon / mu) - below - delta

    return optimize.brentq(excess, 0, 1000)


def library_epsilon(noise, rate, rounds):
    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    return dp_accounting.pld.PLDAccountant().compose(event, rounds).get_epsilon(1e-5)


def test_updates_are_clipped_and_summed_with_equal_weights_over_a_constant(simulate):
    segments = {
        "far": {"clients": 1, "rows": 900, "target": 5.0},
        "near": {"clients": 1, "rows": 10, "target": -0.25},
        "away": {"clients": 2, "availability": 0},
    }
    run = simulate(quadratic(segments, privacy=CLIP_ONLY))
    assert w(run) == pytest.approx((1 - 0.25) / 4)
    assert run.updates["clip_factor"].tolist() == pytest.approx([0.2, 1])
    assert run.audit["clipped"].tolist() == pytest.approx([1, 0, np.nan], nan_ok=True)
    assert run.audit["after_clipping"].tolist() == pytest.approx([1 / 6, 5 / 6, 0])
    assert run.clients["epsilon"].tolist() == [math.inf, math.inf, 0, 0]


def test_the_clip_is_on_the_whole_models_norm(simulate):
    job = {
        "rounds": 1,
        "data": {"source": "digits"},
        "model": {"kind": "mlp", "hidden": [8]},
        "segments": {"all": {"clients": 1}},
        "privacy": CLIP_ONLY | {"clip": 0.01},
    }
    run = simulate(job)
    assert run.updates["update_norm"][0] > 0.1
    assert run.rounds["update_norm"][0] == pytest.approx(0.01, rel=1e-6)


@pytest.mark.parametrize(
    ("changes", "divisor"),
    [
        ({"segments.all.dropout": 1}, 20),
        ({"segments.all.availability": 0}, 20),
        ({"round.clients": 5}, 5),
        ({"privacy.sampling_rate": 0.4}, 8),
    ],
)
def test_the_noise_has_its_stated_deviation_whoever_came(simulate, changes, divisor):
    job = {
        "rounds": 1,
        "data": {"source": "digits"},
        "model": {"kind": "mlp", "hidden": [400]},
        "segments": {"all": {"clients": 20}},
        "privacy": {"clip": 0.5, "noise_multiplier": 3},
    }
    quiet = changes | {"privacy.noise_multiplier": 0}
    noise = flat(simulate(job, changes)) - flat(simulate(job, quiet))
    deviation = 3 * 0.5 / divisor
    assert noise.std() == pytest.approx(deviation, rel=0.015)  # of 30,010 values
    assert stats.kstest(noise / deviation, "norm").pvalue > 0.001


def test_every_round_has_fresh_noise_even_with_nobody_there(simulate):
    run = simulate(private(4, {"availability": 0}, rounds=400))
    assert run.updates.empty
    assert run.rounds["update_norm"].nunique() == 400
    assert np.sqrt((run.rounds["update_norm"] ** 2).mean()) == pytest.approx(1 / 4, rel=0.1)
    assert run.rounds["start"].tolist() == list(range(400))


@pytest.mark.slow
@given(
    seed=st.integers(0, 1000),
    removed=st.integers(0, 5),
    cap=st.none() | st.integers(1, 4),
    rate=st.sampled_from([None, 0.7]),
    compression=st.sampled_from([{}, {"bits": 1}, {"top_k": 0.2, "error_feedback": False}]),
)
def test_removing_one_client_moves_the_sum_by_at_most_the_bound(
    simulate, seed, removed, cap, rate, compression
):
    segment = {"clients": 1, "rows": 12, "dropout": 0.2, "gates": GATE, "noise": 0.5}
    job = {
        "seed": seed,
        "rounds": 1,
        "data": {"source": "synthetic", "features": 4},
        "local": {"lr": 2.0, "steps": 3},
        "round": {"deadline": 4, "stragglers": "partial", "clients": cap},
        "segments": {f"c{number}": segment for number in range(6)},
        "privacy": {"clip": 0.5, "noise_multiplier": 1, "sampling_rate": rate},
        "compression": compression,
    }
    job["round"] |= {"over_select": 1.5} if cap else {}
    moved = flat(simulate(job)) - flat(simulate(job, {f"segments.c{removed}.availability": 0}))
    divisor = rate * 6 if rate else cap or 6
    assert np.linalg.norm(moved) * divisor <= (1 if cap else 0.5) + 1e-5


def test_under_a_cap_one_client_can_move_the_sum_by_twice_the_clip(simulate):
    segments = {"quick": {"clients": 1, "target": 9.0}}
    segments["slow"] = {"clients": 1, "target": -9.0, "seconds_per_step": 2}
    job = quadratic(segments, privacy=NOISY, round={"clients": 1, "over_select": 2})
    run = simulate(job)
    assert w(run) - w(simulate(job, {"segments.quick.availability": 0})) == pytest.approx(2)
    assert run.clients["epsilon"].tolist() == pytest.approx([gaussian_epsilon(0.5, 1)] * 2)


@pytest.mark.parametrize(
    ("changes", "period"),
    [
        ({"segments.most.gates": GATE, "round.deadline": 10}, 10),
        ({"segments.most.gates": GATE, "round": {"deadline": 10, "interval": 3}}, 10),
        ({"segments.most.gates": GATE}, 7),
        ({"duration": 140}, 7),
    ],
)
def test_no_client_can_move_the_timetable_and_so_who_else_is_heard(plan, changes, period):
    segments = {"most": {"clients": 5}, "slow": {"clients": 1, "seconds_per_step": 7}}
    job = quadratic(segments, rounds=30, privacy=NOISY)
    one, other = plan(job, changes), plan(job, changes | {"segments.slow.availability": 0})
    starts = [*range(0, changes.get("duration", 30 * period), period)]
    assert one.rounds["start"].tolist() == other.rounds["start"].tolist() == starts
    heard = [
        run.updates.query("client < 5")[["round", "client", "outcome"]] for run in (one, other)
    ]
    assert heard[0].to_numpy().tolist() == heard[1].to_numpy().tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "rounds", "expected"), [(0.01, 1000, 1.83), (0.1, 100, 7.05)])
def test_the_reference_values_of_epsilon(plan, rate, rounds, expected):
    spent = plan(private(100, rounds=rounds, sampling_rate=rate)).rounds["epsilon"]
    assert spent.iloc[-1] == pytest.approx(expected, abs=0.005)
    assert (spent.diff()[1:] > 0).all()


@pytest.mark.parametrize(
    ("noise", "rate", "rounds"), [(0.6, 0.5, 37), (2, 0.05, 700), (8, 0.9, 1), (1, 0.002, 3000)]
)
def test_epsilon_is_that_of_the_librarys_own_accountant_and_never_below(noise, rate, rounds):
    job = load_job(private(noise_multiplier=noise, sampling_rate=rate))
    assert 1 - 1e-4 < Accountant(job).epsilon(rounds) / library_epsilon(noise, rate, rounds) < 1.005


def test_coins_are_tossed_for_everyone_and_absence_earns_no_more_privacy(plan):
    job = private(400, {"availability": 0.25}, rounds=100, sampling_rate=0.1)
    rounds = plan(job).rounds
    assert rounds["selected"].mean() == pytest.approx(10, abs=1)
    assert rounds["selected"].var() == pytest.approx(400 * 0.025 * 0.975, rel=0.4)
    assert rounds["weight_sum"].tolist() == pytest.approx((rounds["accepted"] / 40).tolist())
    assert rounds["epsilon"].iloc[-1] == pytest.approx(7.05, abs=0.005)


@pytest.mark.parametrize(
    ("round", "counted", "noise"),
    [({}, "accepted", 4), ({"clients": 30}, "accepted", 4), ({"clients": 3}, "selected", 2)],
)
def test_without_sampling_each_client_pays_for_the_rounds_that_it_joined(
    plan, round, counted, noise
):
    segment = {"availability": 0.3, "dropout": 0.3}
    run = plan(private(30, segment, rounds=20, round=round, noise_multiplier=4))
    expected = [gaussian_epsilon(noise, count) if count else 0 for count in run.clients[counted]]
    assert run.clients["epsilon"].tolist() == pytest.approx(expected)
    assert run.summary["epsilon"] == run.audit["epsilon"][0] == pytest.approx(max(expected))


def test_a_cap_on_a_sampled_cohort_halves_the_noise_that_counts(plan):
    job = private(100, rounds=100, round={"clients": 8}, noise_multiplier=2, sampling_rate=0.1)
    run = plan(job)
    assert run.rounds["selected"].max() == 8
    assert run.summary["epsilon"] == pytest.approx(7.05, abs=0.005)


@pytest.mark.parametrize("rate", [None, 0.2])
def test_a_target_gets_the_least_noise_that_meets_it_and_a_resume_keeps_to_it(simulate, rate):
    run = simulate(private(rounds=20, noise_multiplier=None, epsilon=2, sampling_rate=rate))
    noise = run.job["privacy"]["noise_multiplier"]
    spent = library_epsilon(noise, rate, 20) if rate else gaussian_epsilon(noise, 20)
    assert len(run.rounds) == 20
    assert 1.98 < spent <= 2
    again = resume_on(in_process(1), run.path, {"rounds": 50})
    assert len(again.rounds) == 20
    assert "budget is spent" in again.info["ended_early"]


def test_a_run_stops_before_it_would_pass_its_budget(simulate):
    run = simulate(private(rounds=100, noise_multiplier=5, epsilon=3), {"audit.twins": ["ideal"]})
    affordable = max(count for count in range(1, 100) if gaussian_epsilon(5, count) <= 3)
    assert len(run.rounds) == len(run.twins["ideal"].rounds) == affordable
    assert (run.status, run.rounds["test_loss"].notna().iloc[-1]) == ("finished", True)


@pytest.mark.parametrize("segment", [{"availability": 0}, {"availability": 0.1}])
def test_a_run_with_empty_rounds_is_resumed_and_reported(simulate, segment):
    job = private(3, segment, rounds=40, sampling_rate=0.5)
    whole, cut = simulate(job), simulate(job, {"rounds": 20})
    assert cut.rounds["selected"].iloc[-1] == 0
    again = resume_on(in_process(1), cut.path, {"rounds": 40})
    assert (w(again), len(again.updates)) == (w(whole), len(whole.updates))
    assert again.rounds["epsilon"].equals(whole.rounds["epsilon"])
    assert command("report", again.path).exit_code == 0
    assert "by secret sampling" in (again.path / "report.html").read_text()


def test_the_wall_clock_plays_empty_rounds_too(simulate, on_ray):
    job = private(2, rounds=6, sampling_rate=0.3, round={"deadline": 2})
    run = on_ray(job, {"clock": "wall", "time_scale": 0.1})
    assert 0 < (run.rounds["selected"] == 0).sum() < 6
    assert w(run) == pytest.approx(w(simulate(job)))


def test_the_wall_clocks_limit_goes_by_the_sampled_cohort():
    assert load_job(private(10_000, sampling_rate=0.01), {"clock": "wall"}).clients == 10_000
    with pytest.raises(raysim.InputError, match="invites at most 2,000"):
        load_job(private(10_000, sampling_rate=0.5), {"clock": "wall"})


def test_the_pooled_twin_is_not_private(simulate):
    run = simulate(private(), {"audit.twins": ["pooled"], "compression.bits": 4})
    assert w(run.twins["pooled"]) == pytest.approx(3)


RULES = """
import raysim

class Heavy(raysim.Rule):
    def weigh(self, weights, cohort, memory):
        return 9 * weights

class Aside(raysim.Rule):
    def upload(self, update, local):
        local.send("raw", update)
        return update

    def combine(self, update, sums, state):
        return sums["raw"]

class ByCount(raysim.Rule):
    def record(self, weights, cohort, memory):
        self.count = len(cohort.clients)

    def step(self, update, state):
        return update / getattr(self, "count", 1)

class Centred(raysim.Rule):
    def upload(self, update, local):
        return update - update.mean(1, keepdim=True)

class Loud(raysim.Rule):
    def upload(self, update, local):
        return 100 * update
"""


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"round.min_clients": 2}, "round.min_clients: .*reveal that a client was absent"),
        ({"algorithm.name": "scaffold"}, "control variates would be sent unclipped"),
        *(
            ({"algorithm.name": name}, f"{name} cannot go with privacy")
            for name in ("fednova", "mifa", "fedvarp", "fedstale", "fedbuff")
        ),
        *(
            ({"algorithm.weighting": name}, "beyond the sensitivity")
            for name in ("population", "fedau", "segments")
        ),
        ({"round": {"clients": 2, "selection": "oort"}}, "round.selection: .*voids"),
        ({"round.deadline": {"percentile": 50}}, "percentile: .*voids"),
        ({"round": {"slowed": 0.5, "slowdown": 2}}, "round.slowed: .*voids"),
        ({"segments.all.dedicated": {"every": 2}}, "dedicated: .*voids"),
        (
            {
                "segments.all.gates": GATE,
                "segments.all.relax": {"gates": "charging", "when": "lagging"},
            },
            "relax.when: .*voids",
        ),
        ({"round.clients": 2, "compression.top_k": 0.5}, "error_feedback = false"),
        ({"algorithm.name": "rules.py:Heavy"}, "Heavy cannot go with privacy"),
        ({"algorithm.name": "rules.py:Aside"}, "Aside cannot go with privacy"),
        ({"algorithm.name": "rules.py:ByCount"}, "ByCount cannot go with privacy"),
        ({"privacy.epsilon": 1, "privacy.noise_multiplier": 0}, "Set it to none to clip"),
        ({"data.pooled": True}, "data.pooled: cannot go"),
        ({"privacy.clip": None}, "privacy.clip: is missing"),
        ({"privacy.noise_multiplier": None}, "or privacy.epsilon"),
        ({"privacy.epsilon": 1}, "first round alone spends 4.377"),
        ({"privacy": {"clip": 1, "epsilon": 1}, "rounds": None, "duration": 9}, "needs rounds"),
        ({"privacy.sampling_rate": 0}, "sampling_rate: must be at least"),
    ],
)
def test_what_would_void_epsilon_is_refused(changes, said):
    Path("rules.py").write_text(RULES)
    with pytest.raises(raysim.InputError, match=said):
        prepare(load_job(private(), changes))


def test_a_users_upload_is_clipped_too(simulate):
    Path("rules.py").write_text(RULES)
    assert w(simulate(private(**CLIP_ONLY), {"algorithm.name": "rules.py:Loud"})) == pytest.approx(
        1
    )


def test_no_rule_can_reach_the_layers_that_get_no_noise(simulate):
    Path("rules.py").write_text(RULES)
    job = JOB | {"round": {}, "privacy": NOISY, "model": {"kind": "mlp", "hidden": [5]}}
    plain, run = (
        weights(simulate(job, {"algorithm.name": names}))["output.weight"]
        for names in ("fedper", ["fedper", "rules.py:Centred"])
    )
    assert np.array_equal(run, plain)


def test_rows_are_not_chosen_for_an_empty_cohort(simulate):
    changes = {"round": {}, "algorithm": {"name": "fedbss", "warmup": 0}}
    run = simulate(JOB, changes | {"privacy": NOISY | {"sampling_rate": 0.05}})
    assert 0 < (run.rounds["selected"] == 0).sum() < 9


def test_next_to_no_noise_is_no_privacy(plan):
    assert plan(private(noise_multiplier=1e-300)).summary["epsilon"] == math.inf


def test_a_model_with_buffers_is_refused(simulate):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 10))
    job = {"rounds": 1, "data": {"source": "digits"}, "segments": {"all": {"clients": 2}}}
    with pytest.raises(raysim.InputError, match=r"0\.running_mean, would be sent unclipped"):
        simulate(job | {"privacy": NOISY}, model=model)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    result = command("check", "private")
    assert result.exit_code == 2
    assert "[privacy]" in result.stderr


def test_noise_that_wrecks_the_model_is_named(simulate):
    with pytest.raises(raysim.RunError, match=r"diverged.*multiplier of 100000, lower server\.lr"):
        simulate(private(rounds=3, noise_multiplier=1e5, clip=100))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"privacy.sampling_rate": 1e-9}, "Updates: none, as nobody was invited"),
        (
            {"privacy.sampling_rate": 0.5, "privacy.noise_multiplier": 0.04},
            "too small for amplification by sampling",
        ),
        ({"round.clients": 2}, "accounted at half that multiplier"),
        ({"round.clients": 2, "privacy.epsilon": 99}, "a client that joins every round"),
        ({"compression.top_k": 0.5}, "leave out the effect of compression and clipping"),
    ],
)
def test_the_summary_explains_an_odd_private_run(plan, capsys, changes, said):
    print_summary(plan(private(rounds=2), changes))
    assert said in " ".join(capsys.readouterr().out.split())
