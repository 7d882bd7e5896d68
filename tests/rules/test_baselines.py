"""The field's answers to absent and slow clients, on quadratic fleets with known end points.

test_every_rule.py holds each method that works in rounds against its formula.
"""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import raysim
from raysim.audit.verdict.finding import findings_for
from raysim.job.load import load_job
from raysim.job.schema.registry import ALGORITHMS
from tests.support import quadratic, w

RARE = {
    "often": {"clients": 10, "availability": 0.9},
    "rare": {"clients": 10, "availability": 0.2, "target": 1},
}
SLOWLY = {"local": {"lr": 0.05, "steps": 1}, "rounds": 300}


def test_inverse_weights_use_the_chances_that_the_job_gives(plan):
    fleet = {
        "a": {"clients": 1, "availability": 0.5, "dropout": 0.2},
        "b": {"clients": 1, "rows": 300, "availability": 0.2},
    }
    updates = plan(quadratic(fleet, rounds=30, algorithm={"weighting": "inverse"})).updates
    weights = updates[updates["outcome"] == "complete"].groupby("segment")["weight"]
    # Rounds are held only in the 60% of the time in which somebody is available.
    expected = [0.25 / (0.4 / 0.6), 0.75 / (0.2 / 0.6)]
    assert weights.min().tolist() == weights.max().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "algorithm", [{"weighting": "inverse"}, {"name": "feddyn", "alpha": 1}, {"name": "fedawe"}]
)
def test_it_makes_up_for_absence_and_the_audit_says_so(simulate, algorithm):
    run = simulate(quadratic(RARE, algorithm=algorithm, **SLOWLY))
    assert w(run) == pytest.approx(0.5, abs=0.12)  # FedAvg ends near 0.2 / 1.1.
    assert run.segments["traced"].iloc[-1] == pytest.approx(w(run), abs=1e-5)
    assert run.summary["verdict"] != "gap"


def test_weights_that_make_up_for_early_luck_are_no_gap(simulate):
    gates = {"charging": {"share": 0.8826, "spell": 81684, "burstiness": 0}}
    alike = {"dropout": 0.3747, "gates": gates}
    fleet = {f"s{at}": alike | {"clients": size} for at, size in enumerate([14, 25, 23, 23])}
    job = quadratic(fleet, seed=117, rounds=100, round={"clients": 7, "interval": "1h"})
    run = simulate(job, {"algorithm.weighting": "inverse", "compression.top_k": 0.5})
    assert run.summary["verdict"] == "no gap"
    # On this seed the same clients have low weights in both halves of the run.
    assert findings_for(replace(run._evidence, weighs_by_history=False)).verdict == "gap"


def test_f3ast_invites_the_clients_whose_rates_are_furthest_below_their_shares(plan):
    rows = np.array([10, 20, 30, 45, 95])
    job = quadratic({"a": {"clients": 5, "rows": rows.tolist()}}, rounds=60, round={"clients": 2})
    run, p = plan(job, {"algorithm.name": "f3ast"}), rows / rows.sum()
    rates = p.copy()
    for _, cohort in run.updates.groupby("round"):
        scores = p**2 / rates**2
        assert scores[cohort["client"]].min() >= np.sort(scores)[-2] * (1 - 1e-9)
        rates = 0.999 * rates + 0.001 * np.isin(range(5), cohort["client"])
    assert run.job["round"]["selection"] == "f3ast"


def test_afl_ends_where_the_segments_losses_are_equal(simulate):
    fleet = {"many": {"clients": 9}, "few": {"clients": 1, "target": 1}}
    run = simulate(quadratic(fleet, rounds=100, algorithm={"name": "afl", "gamma": 0.3}))
    assert w(run) == pytest.approx(0.5, abs=1e-4)


def test_ca_fed_leaves_out_a_client_only_if_bias_is_cheap(simulate):
    def left_out(kappa):
        job = quadratic(RARE, rounds=20, algorithm={"name": "ca-fed", "kappa": kappa})
        return (simulate(job, {"local.lr": 0.3}).updates["weight"] == 0).mean()

    assert left_out(1e6) == 0
    assert left_out(0.1) > 0.3


def mixed_by_hand(run, targets, alpha, power):
    """Each client goes half of the way to its target."""
    models = [0.0]
    for row in run.updates.itertuples():
        trained, mix = (
            (models[-1 - row.staleness] + targets[row.client]) / 2,
            alpha * (1 + row.staleness) ** -power,
        )
        models.append((1 - mix) * models[-1] + mix * trained)
    return models[-1]


ASYNC = quadratic(
    {
        "quick": {"clients": 2, "seconds_per_step": [1, 1.7], "target": 0},
        "slow": {"clients": 1, "seconds_per_step": 4.3, "target": 1},
    },
    rounds=25,
    local={"lr": 0.5, "steps": 1},
    algorithm={"name": "fedasync", "power": 0.3},
)


def test_fedasync_mixes_models_and_the_audit_follows_it(simulate):
    run = simulate(ASYNC)
    assert run.updates["staleness"].max() > 4
    assert w(run) == pytest.approx(mixed_by_hand(run, [0, 0, 1], 0.6, 0.3), abs=1e-6)
    assert run.segments["traced"].iloc[-1] == pytest.approx(w(run), abs=1e-6)


@pytest.mark.slow
def test_fedasync_on_the_wall_clock(on_ray):
    run = on_ray(ASYNC, {"clock": "wall", "time_scale": 0.1})
    assert w(run) == pytest.approx(mixed_by_hand(run, [0, 0, 1], 0.6, 0.3), abs=1e-6)


MINORITY = {
    "most": {"clients": 7, "target": np.linspace(-0.1, 0.1, 7).tolist()},
    "few": {"clients": 3, "target": [0.9, 1, 1.1]},
}


@pytest.mark.parametrize(
    ("algorithm", "end", "credit"),
    [
        ({"name": "median"}, 0.05, 0),
        ({"name": "krum"}, 0.1, 0),  # One of the few is among every client's seven nearest.
        ({"name": "trimmed-mean"}, (0.2 / 3 + 0.1 + 0.9) / 6, 1 / 6),
        ({"name": "median", "buckets": 5}, 0.3, 0.3),
    ],
)
def test_the_audit_shows_what_a_defence_takes_from_an_honest_minority(
    simulate, algorithm, end, credit
):
    run = simulate(quadratic(MINORITY, rounds=30, algorithm=algorithm))
    assert (w(run), run.audit["after_weighting"][1]) == pytest.approx((end, credit), abs=1e-6)
    assert run.summary["largest_cause"] == (None if credit == 0.3 else "weighting")


def test_krum_favours_no_client_in_a_tie_and_counts_the_rounds_with_too_few(simulate):
    job = quadratic(
        {"a": {"clients": 4, "target": [0, 1, 10, 30]}}, rounds=40, algorithm={"name": "krum"}
    )
    won = simulate(job, {"local.lr": 0.001}).clients["after_weighting"]
    assert won.tolist() == pytest.approx([0.5, 0.5, 0, 0], abs=0.2)
    run = simulate(job, {"algorithm.f": 2, "rounds": 2})
    assert w(run) == 5.5
    assert "In 2 of 2 rounds Krum had under f + 3 = 5" in run.info["notes"][0]


def test_tiers_invites_each_round_from_one_fifth_by_speed(plan):
    fleet = {"a": {"clients": 20, "seconds_per_step": [*range(20, 0, -1)], "availability": 0.6}}
    updates = plan(
        quadratic(fleet, rounds=200, round={"selection": "tiers", "clients": 15})
    ).updates
    tiers = (updates["client"] // 4).groupby(updates["round"])
    assert (tiers.nunique() == 1).all()
    assert tiers.first().value_counts(normalize=True).tolist() == pytest.approx([0.2] * 5, abs=0.08)


def test_leaving_soon_prefers_the_clients_that_have_seldom_stayed(plan):
    gate = {"share": 0.5, "burstiness": 0}
    fleet = {
        name: {"clients": 20, "gates": {"on": gate | {"spell": spell}}}
        for name, spell in (("brief", "1h"), ("long", "30h"))
    }
    keys = {"selection": "leaving-soon", "clients": 3, "interval": "1h"}
    updates = plan(quadratic(fleet, rounds=80, round=keys)).updates
    assert (updates[updates["round"] > 40]["segment"] == "brief").mean() > 0.9


def test_oort_gives_a_straggler_its_rounds_mean_utility(simulate):
    seen = []

    class Watching(raysim.Selector):
        def select(self, choice):
            seen.append(choice.ledger.utility.tolist())
            return choice.eligible

    fleet = {"a": {"clients": 3, "target": [1, 3, 5], "seconds_per_step": [1, 1, 9]}}
    simulate(quadratic(fleet, rounds=2, round={"deadline": 2}), selector=Watching())
    assert seen[1] == [50, 450, 250]  # 100 rows, at a loss of target² / 2


def test_two_rules_with_one_key_have_their_own_defaults():
    def alpha(name):
        return load_job(quadratic(RARE, algorithm={"name": name})).algorithm.alpha

    assert (alpha("feddyn"), alpha("fedasync")) == (0.01, 0.6)
    with pytest.raises(raysim.InputError, match="belongs to fedasync and feddyn"):
        load_job(quadratic(RARE, algorithm={"alpha": 1}))


@pytest.mark.slow
def test_every_pair_of_algorithms_runs_or_is_refused_with_a_reason(simulate):
    job = {"rounds": 2, "data": {"source": "synthetic", "features": 3}, "round": {"clients": 4}}
    job |= {"model": {"kind": "mlp", "hidden": [3]}, "segments": {"a": {"clients": 5, "rows": 8}}}
    refusals = []
    for pair in itertools.combinations([*ALGORITHMS][1:], 2):
        try:
            run = simulate(job, {"algorithm.name": [*pair]})
        except raysim.InputError as error:
            refusals.append(str(error))
        else:
            assert run.updates["outcome"].eq("complete").all(), pair
            assert np.isfinite(run.summary["test_loss"]), pair
    reasons = ("cannot go with", "has its own weights", "both have", "has a schedule already")
    assert [each for each in refusals if not any(reason in each for reason in reasons)] == []
