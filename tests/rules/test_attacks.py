"""The three attacks, and what the audit says of attackers and of the honest."""

import numpy as np
import pytest
import scipy.stats
import torch

import raysim
from raysim.report.text.facts import facts
from tests.rules import by_hand
from tests.rules.test_every_rule import JOB, assert_same
from tests.support import quadratic, w

ATTACKS = ("sign-flip", "label-flip", "little")
HONEST = [0.0, 0.1, 0.3, 0.4, 0.6, 0.9, 1.2]


def attacked(simulate, attack, data=by_hand.DATA, **changes):
    changes |= {"segments.rural.attack": attack}
    return simulate(by_hand.JOB, changes, model=by_hand.network, data=data)


@pytest.mark.parametrize("attack", ["sign-flip", "little"])
def test_forged_updates_are_those_of_a_plain_loop(simulate, attack):
    model = by_hand.start()
    for _ in range(by_hand.JOB["rounds"]):
        updates = [by_hand.update(model, client) for client in range(5)]
        honest = torch.stack(updates[:3])
        # With n = 5 and f = 2, k is 1.
        little = honest.mean(0) - scipy.stats.norm.ppf(2 / 3) * honest.std(0)
        updates[3:] = [little if attack == "little" else -each for each in updates[3:]]
        model = model + by_hand.by_rows([*range(5)], updates)
    by_hand.assert_model(attacked(simulate, attack), model)


@pytest.mark.parametrize(
    "method",
    [
        {"local.trainer": "loop"},
        {"algorithm.name": "qfedavg"},
        {"algorithm": {"name": "scaffold", "option": 1}},
        {"algorithm": {"name": "fedbss", "warmup": 1}},
    ],
)
def test_label_flip_equals_honest_training_on_flipped_data(simulate, method):
    flipped = {
        name: (x, 2 - y if name in "de" else y, *test)
        for name, (x, y, *test) in by_hand.DATA.items()
    }
    keys = method | {"local.batch_size": 4, "local.steps": None}
    run, plain = attacked(simulate, "label-flip", **keys), attacked(simulate, None, flipped, **keys)
    assert run.rounds["test_loss"].iloc[-1] == pytest.approx(plain.rounds["test_loss"].iloc[-1])
    assert run.updates["train_loss"].tolist() == pytest.approx(plain.updates["train_loss"].tolist())


@pytest.mark.parametrize("attackers", [1, 2, 4, 8])
def test_little_follows_its_formula_and_counts_the_rounds_without_one(simulate, attackers):
    fleet = {"a": {"clients": 7, "target": HONEST}, "b": {"clients": attackers, "attack": "little"}}
    run, k = simulate(quadratic(fleet)), (7 + attackers) // 2 + 1 - attackers
    z = scipy.stats.norm.ppf((7 - k) / 7) if k > 0 else 0
    shift = z * np.std(HONEST, ddof=1) * attackers / (7 + attackers)
    assert w(run) == pytest.approx(np.mean(HONEST) - shift, abs=1e-6)
    assert any("In 1 of 1 rounds" in note for note in run.info["notes"]) == (k <= 0)


DEFENCE = {"name": "krum", "f": 2, "keep": 8}
FLEET = {
    "bad": {"clients": 2, "target": 50, "attack": "sign-flip"},
    "most": {"clients": 6},
    "few": {"clients": 2, "target": 1},
}


def test_under_a_mean_the_attackers_get_their_weight_and_the_honest_are_even(simulate):
    run = simulate(quadratic(FLEET, rounds=3))
    assert run.summary["attacker_share"] == pytest.approx(0.2)
    assert run.summary["verdict"] == "no gap"
    assert run.finding.startswith(
        "The attackers, segment bad, hold 20.0% of the rows and got 20.0% of the model. The shares "
        "that follow are among the honest clients. No gap"
    )


def test_a_defence_that_shuts_out_only_the_attackers_leaves_no_gap(simulate):
    run = simulate(quadratic(FLEET, rounds=60), {"segments.few.target": 0, "algorithm": DEFENCE})
    assert run.summary["attacker_share"] == 0
    assert run.summary["verdict"] != "gap"


def test_the_audit_shows_what_a_defence_takes_from_an_honest_minority(simulate):
    run = simulate(quadratic(FLEET, rounds=30, algorithm=DEFENCE | {"keep": 6}))
    assert run.summary[["verdict", "worst_served", "attacker_share"]].tolist() == ["gap", "few", 0]
    assert "Segment few holds 25.0% of the rows and got 0.0% of the model" in run.finding
    assert run.summary["distance"] == pytest.approx(0.25)
    assert [each.get_text() for each in raysim.plots.shares(run).axes[0].get_yticklabels()] == [
        "most",
        "few",
    ]


def test_a_gap_among_the_clients_names_honest_ones(simulate):
    slow = {"clients": 5, "seconds_per_step": [1, 1, 1, 1, 9]}
    run = simulate(quadratic({"bad": FLEET["bad"], "a": slow}, rounds=9, round={"deadline": 2}))
    assert "(1 of the clients) holds 20.0% of the rows and got 0.0%" in run.finding
    assert run.summary["attacker_share"] == pytest.approx(2 / 6)


def test_attackers_who_take_most_of_the_model_rule_out_an_all_clear(simulate):
    fleet = {"bad": {"clients": 1, "attack": "sign-flip"}, "a": {"clients": 1, "target": 1}}
    job = quadratic(fleet, rounds=3, algorithm={"weighting": "equal"})
    run = simulate(job, {"segments.bad.clients": 9, "segments.bad.rows": 1})
    assert run.summary["verdict"] == "not known"
    assert "got 90.0% of the model, which leaves the honest clients under half" in run.finding
    alone = simulate(job, {"segments.a.seconds_per_step": 9, "round.deadline": 2})
    assert (
        "The server followed no honest client's own update. The cause is the deadline."
        in alone.finding
    )


LATE = {name: FLEET[name] | {"seconds_per_step": 9} for name in ("bad", "few")}
WITH_A_DEADLINE = quadratic(FLEET | LATE, rounds=5, round={"deadline": 2})


def test_the_costs_and_the_counts_are_of_the_honest(simulate):
    run = simulate(WITH_A_DEADLINE, {"audit.twins": "causes", "segments.bad.target": -2})
    assert "bad" not in run.finding.partition("honest clients.")[2]
    assert facts(run)["Never accepted"] == "2 of 8 honest clients, with 25.0% of the rows"


@pytest.mark.slow
def test_advice_goes_by_the_honest_and_says_what_the_attackers_gain():
    changes = {"segments.bad.target": -0.5}
    advice = raysim.advise(WITH_A_DEADLINE, None, changes, trials=8, seeds=2, actors=0)
    assert advice.verdict == "change"
    assert "The attackers' share of the model goes from 0.0% to" in advice.finding


def test_a_sweep_compares_the_attackers_share():
    job, vary = quadratic(FLEET), {"algorithm.name": ["fedavg", "median"]}
    table = raysim.sweep(job, vary=vary, actors=0, report=False).comparison()
    assert table["attacker_share"].tolist() == pytest.approx([0.2, 0])


def test_the_pooled_twin_has_no_attacker(simulate):
    assert w(
        simulate(quadratic(FLEET), {"audit.twins": "pooled"}).twins["pooled"]
    ) == pytest.approx(10.2)


@pytest.mark.slow
@pytest.mark.parametrize("attack", ATTACKS)
def test_the_wall_clock_equals_the_virtual_one(simulate, on_ray, attack):
    changes = {"segments.b.attack": attack, "rounds": 4}
    changes |= {"algorithm": {"name": "trimmed-mean", "buckets": 2}, "round.selection": "tiers"}
    changes |= {"round.min_clients": 1}
    real = on_ray(JOB, changes | {"clock": "wall", "time_scale": 0.05})
    assert_same(real, simulate(JOB, changes))


class Louder(raysim.Rule):
    def intercept(self, updates, cohort, memory):
        return updates * torch.tensor(1 + 9 * (cohort.segment == 0))[:, None]


def test_a_users_rule_is_followed_only_if_it_says_for_whom_it_attacks(simulate):
    class Declared(Louder):
        attacking_segments = ("a",)

    job = quadratic({"a": {"clients": 1, "target": 1}, "b": {"clients": 3}})
    assert simulate(job, rules=[Louder()]).summary["verdict"] == "not known"
    run = simulate(job, rules=[Declared()])
    assert (w(run), run.summary["attacker_share"]) == (2.5, 0.25)
    with pytest.raises(raysim.InputError, match="'a' among its attacking_segments"):
        simulate(quadratic({"b": {"clients": 3}}), rules=[Declared()])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"segments.bad.attack": "label-flip"}, "label-flip cannot go with regression"),
        ({"algorithm.name": "scaffold"}, "sign-flip cannot go with scaffold"),
        ({"algorithm.name": ["krum", "scaffold"], "segments.bad.attack": None}, "krum cannot go"),
        ({"segments.bad.attack": "signflip"}, "sign-flip"),
        ({"segments.bad.attack": "little", "algorithm.name": "mifa"}, "little cannot go with mifa"),
        ({"segments.most.attack": "little", "segments.few.attack": "little"}, "every segment"),
    ],
)
def test_what_cannot_be_is_refused(plan, changes, message):
    with pytest.raises(raysim.InputError, match=message):
        plan(quadratic(FLEET), changes)
