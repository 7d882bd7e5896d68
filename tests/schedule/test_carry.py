"""Late updates that are carried into later rounds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raysim
from raysim.job.causes import without
from raysim.job.load import load_job
from tests.rules import by_hand
from tests.support import quadratic, w

CARRY = {"deadline": 2, "stragglers": "carry"}


def fleet(*seconds, rounds=6, **keys):
    clients = {"clients": len(seconds), "seconds_per_step": [*seconds]}
    return quadratic({"a": clients}, rounds=rounds, round=CARRY | keys)


def rows(run, client, *columns):
    own = run.updates[run.updates["client"] == client]
    return [*own[["round", *columns]].itertuples(index=False, name=None)]


def test_a_late_update_joins_the_round_in_which_it_arrives_with_less_weight(plan):
    # Rounds end at 2, 3, 4 and 5 s: only the first has a late client to wait for.
    run = plan(fleet(1, 4.5))
    assert run.rounds["end"].tolist() == [2, 3, 4, 5, 7, 8]
    assert rows(run, 1, "outcome", "staleness", "seconds", "weight") == [
        (4, "complete", 3, 4.5, 0.5 / 4)
    ]
    assert run.rounds["bytes_wasted"].sum() == 0


def test_work_that_is_too_old_is_late_and_frees_its_client(plan):
    run = plan(fleet(1, 4.5, max_staleness=2))
    assert rows(run, 1, "outcome", "staleness", "seconds") == [(3, "late", 2, 4), (6, "late", 2, 4)]


def test_an_update_that_arrives_between_rounds_joins_the_next_beside_a_new_one(plan):
    job = fleet(1, 3, interval=10, rounds=2, deadline={"from_round": {"1": 2, "2": 5}})
    assert rows(plan(job), 1, "staleness", "weight") == [(2, 1, 1 / 6), (2, 0, 1 / 3)]


def test_a_surplus_client_works_on_too(plan):
    run = plan(fleet(1, 2.5, clients=1, over_select=2, deadline="none", rounds=3))
    assert rows(run, 1, "outcome", "staleness") == [(3, "complete", 2)]


def test_the_server_waits_while_everyone_is_at_work_and_carried_updates_make_a_quorum(plan):
    run = plan(fleet(5, 7, min_clients=2, rounds=2))
    assert run.rounds["start"].tolist() == [0, 7]
    assert run.rounds["accepted"].tolist() == [0, 2]


def test_a_gate_that_closes_after_the_deadline_interrupts_the_work(plan, tmp_path):
    (tmp_path / "trace.csv").write_text("client,start,end\na-0,0,100\na-1,0,3.5\n")
    run = plan(fleet(1, 4.5), {"segments.a.trace.path": str(tmp_path / "trace.csv")})
    assert rows(run, 1, "outcome", "seconds") == [(3, "interrupted", 3.5)]


@settings(max_examples=10)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 3))
def test_any_fleet_follows_a_plain_event_loop(plan, seconds, most):
    now, working, expected = 0, [], []  # Work is (when it ends, its client, the round it began in).
    for number in range(1, 9):
        if sum(end > now for end, *_ in working) == len(seconds):
            now = min(end for end, *_ in working if end > now)
        busy = {client for end, client, _ in working if end > now}
        fresh = [(now + each, at, number) for at, each in enumerate(seconds) if at not in busy]
        now, under_way, working = min(now + 2, max(fresh)[0]), working + fresh, []
        for end, client, began in under_way:
            if end <= now or number - began == most:
                expected.append((number, client, number - began, end <= now))
            else:
                working.append((end, client, began))
    updates = plan(fleet(*seconds, rounds=8, max_staleness=most)).updates
    got = updates[["round", "client", "staleness"]].assign(ok=updates["outcome"] == "complete")
    assert sorted(got.itertuples(index=False, name=None)) == sorted(expected)


def test_the_model_is_that_of_a_plain_loop(simulate):
    changes = {"round": {"deadline": 10, "stragglers": "carry"}, "rounds": 8}
    run = simulate(by_hand.JOB, changes, model=by_hand.network, data=by_hand.DATA)
    models = [by_hand.start()]
    for number, cohort in run.updates.query("outcome == 'complete'").groupby("round"):
        ages = cohort["staleness"].tolist()
        updates = [
            by_hand.update(models[number - 1 - age], client) / (1 + age)
            for client, age in zip(cohort["client"], ages, strict=True)
        ]
        models.append(models[-1] + by_hand.by_rows(cohort["client"].tolist(), updates))
    assert run.updates["staleness"].max() > 1
    by_hand.assert_model(run, models[-1])


def test_the_audit_follows_the_model_and_blames_the_deadline(simulate):
    segments = {"quick": {"clients": 7}, "slow": {"clients": 3, "seconds_per_step": 4, "target": 1}}
    job = quadratic(segments, rounds=60, round=CARRY, local={"lr": 0.1, "steps": 1})
    run = simulate(job)
    assert 0.02 < w(run) == pytest.approx(run.segments["traced"].iloc[-1], abs=1e-6)
    assert run.summary[["verdict", "worst_served"]].tolist() == ["gap", "slow"]
    # It has every third turn, at a third of the weight.
    assert run.audit[["after_gates", "after_selection"]].loc[1].tolist() == pytest.approx([0.3] * 2)
    assert run.audit["after_deadline"][1] == pytest.approx(0.3 / (2.1 + 0.3))
    assert run.summary["largest_cause"] == "deadline"
    assert run.audit["after_weighting"][1] == pytest.approx(0.1 / (2.7 + 0.1))


@pytest.mark.slow
def test_the_wall_clock_carries_and_cancels_the_same_work(simulate, on_ray):
    job = fleet(1, 3.5, 6.5, 3000, rounds=5, max_staleness=2)
    job["segments"]["a"]["target"] = [0, 1, 2, 3]
    real, virtual = on_ray(job, {"clock": "wall", "time_scale": 0.3}), simulate(job)
    columns = ["round", "client", "outcome", "staleness", "weight"]
    assert real.updates[columns].equals(virtual.updates[columns])
    assert {"complete", "late"} == set(real.updates.query("staleness > 0")["outcome"])
    assert w(real) == pytest.approx(w(virtual))


@pytest.mark.slow
def test_the_wall_clock_takes_carried_work_up_after_a_resume(simulate, shared_ray, tmp_path):
    job = fleet(1, 4.5, rounds=2) | {"clock": "wall", "time_scale": 0.3}
    job["segments"]["a"]["target"] = [0, 1]
    raysim.run(job, tmp_path / "run", actors=1, progress=False)
    run = raysim.resume(tmp_path / "run", {"rounds": 4}, actors=1, progress=False)
    assert rows(run, 1, "staleness") == [(4, 3)]
    assert w(run) == 0.5 / 4


def test_lifting_the_deadline_leaves_surplus_updates_carried():
    job = load_job(fleet(1, 2, clients=1, over_select=2))
    kept = [without(job, lifted, 1).round for lifted in (["deadline"], ["over-selection"])]
    assert [(each.stragglers, each.max_staleness) for each in kept] == [("carry", 5)] * 2


class Remembering(raysim.Rule):
    client_state = ("mine",)

    def upload(self, update, local):
        return update


@pytest.mark.parametrize(
    ("changes", "rules", "message"),
    [
        ({"algorithm.name": "median"}, [], "carry cannot go with median: it would ignore"),
        ({"algorithm.name": "fedbuff"}, [], "carry cannot go with fedbuff"),
        ({"privacy": {"clip": 1, "noise_multiplier": 1}}, [], "carry cannot go with privacy"),
        ({"round.stragglers": "drop", "round.max_staleness": 2}, [], "applies only to"),
        ({}, [Remembering()], "carry cannot go with Remembering, which keeps client state"),
    ],
)
def test_what_it_cannot_go_with_is_refused(plan, changes, rules, message):
    with pytest.raises(raysim.InputError, match=message):
        plan(fleet(1, 3), changes, **({"rules": rules} if rules else {}))
