from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysim.engine.timeline import Timeline
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER, SECOND
from raysim.job.load import load_job
from raysim.models.parameters import Parameters
from raysim.rules.compose import rules_for
from raysim.schedule.dispatcher import Timing
from raysim.schedule.log import Outcome
from raysim.schedule.synchronous.closing import close
from tests.support import quadratic


def scheduled(segments, steps=1, **keys):
    job = load_job(quadratic(segments, local={"steps": steps}, **keys))
    fleet = Fleet(job, np.ones(job.clients, int))
    return Timeline(job, fleet, rules_for(job), Parameters({"w": [1]})), fleet


def timeline(segments, steps=1, **keys):
    """Every round's log, and how the run ended."""
    schedule, _ = scheduled(segments, steps, **keys)
    return list(schedule.logs()), schedule.end


def speeds(*seconds, **keys):
    return {"all": {"clients": len(seconds), "seconds_per_step": list(seconds), **keys}}


def outcomes(log):
    return [Outcome(code).name.lower() for code in log.outcome]


@pytest.mark.parametrize(
    ("rules", "end", "expected", "steps_done"),
    [
        ({}, 36, "complete complete complete", [3, 3, 3]),
        ({"deadline": 10}, 10, "complete late late", [3, 2, 0]),
        ({"deadline": 10, "stragglers": "partial"}, 10, "complete partial late", [3, 2, 0]),
        ({"deadline": 13, "stragglers": "partial"}, 12, "complete complete partial", [3, 3, 1]),
        ({"deadline": 10, "min_clients": 2}, 10, "abandoned late late", [3, 2, 0]),
        ({"clients": 2, "over_select": 1.5}, 12, "complete complete surplus", [3, 3, 1]),
    ],
)
def test_a_round_of_a_fast_a_slow_and_a_very_slow_client(rules, end, expected, steps_done):
    (log,), _ = timeline(speeds(1, 4, 12), steps=3, round=rules)
    assert (log.end / SECOND, outcomes(log)) == (end, expected.split())
    assert log.steps_done.tolist() == steps_done


@pytest.mark.parametrize(("step", "deadline"), [(0.1, 0.3), (0.7, 2.1), (1 / 3, 1), (1.1, 3.3)])
@pytest.mark.parametrize(("stragglers", "steps"), [("drop", 3), ("partial", 9)])
def test_rounding_never_makes_a_client_late(step, deadline, stragglers, steps):
    rules = {"deadline": deadline, "stragglers": stragglers}
    (log,), _ = timeline(speeds(step), steps, round=rules)
    assert (log.accepted[0], log.steps_done[0]) == (True, 3)


@pytest.mark.parametrize(("factor", "invited"), [(1.1, 55), (1.3, 65), (1.01, 51), (3, 100)])
def test_over_selection_rounds_up_the_decimal_as_written(factor, invited):
    (log,), _ = timeline(speeds(*[1] * 100), round={"clients": 50, "over_select": factor})
    assert (len(log.outcome), log.accepted.sum()) == (invited, 50)


@pytest.mark.parametrize(("deadline", "end"), [(30, 30), ("none", 7)])
def test_the_server_waits_for_a_lost_client(deadline, end):
    fleet = {"a": {"clients": 1}, "b": {"clients": 1, "dropout": 1, "seconds_per_step": 7}}
    (log,), _ = timeline(fleet, round={"deadline": deadline})
    assert (log.end / SECOND, outcomes(log)) == (end, ["complete", "dropped"])


def test_selection_and_ties_favour_no_client_number():
    logs, _ = timeline(speeds(*[1] * 10), rounds=2000, round={"clients": 2, "over_select": 2})
    accepted = Counter(c for each in logs for c in each.clients[each.accepted])
    assert sorted(accepted.values()) == pytest.approx([400] * 10, abs=55)


def test_availability_and_dropout_are_drawn_afresh_each_round():
    logs, _ = timeline(speeds(*[1] * 50, availability=0.3, dropout=0.2), rounds=400)
    eligible = np.bincount(np.concatenate([each.eligible for each in logs]))
    assert eligible / 400 == pytest.approx(np.full(50, 0.3), abs=0.08)
    dropped = np.concatenate([each.outcome for each in logs]) == Outcome.DROPPED
    assert dropped.mean() == pytest.approx(0.2, abs=0.015)


def test_interval_spaces_the_starts_and_duration_ends_them():
    logs, end = timeline(speeds(4), rounds=None, duration=30, round={"interval": 10})
    assert [each.start / SECOND for each in logs] == [0, 10, 20]
    assert end.reason is None
    logs, _ = timeline(speeds(14), rounds=2, duration=100, round={"interval": 10})
    assert [each.start / SECOND for each in logs] == [0, 14]


@pytest.mark.parametrize(("interval", "period"), [(0, 1), (60, 60)])
def test_waiting_spends_no_round_and_redraws_availability_each_interval(interval, period):
    logs, _ = timeline(speeds(1, availability=0.02), rounds=500, round={"interval": interval})
    gaps = np.diff([each.start for each in logs]) / SECOND / period
    assert all(each.accepted.all() for each in logs)
    assert (gaps == gaps.round()).all()
    assert gaps.mean() == pytest.approx(50, rel=0.15)


def test_a_round_starts_the_moment_that_enough_gates_are_open():
    gate = {"share": 0.4, "spell": 60}
    fleet = speeds(*[5] * 6, gates={"charging": gate, "idle": gate})
    logs, _ = timeline(fleet, rounds=25, round={"min_clients": 3})
    gates = scheduled(fleet)[1].gates
    waited = 0
    for before, log in pairwise(logs):
        start = log.start
        assert gates.open_at(start).sum() >= 3
        waited += start > before.end
        for time in [*range(before.end, start, 2 * SECOND), start - 1][: start - before.end]:
            assert gates.open_at(time).sum() < 3
    assert waited > 3


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"gates": {"idle": {"share": 0.5}, "unmetered": {"share": 0}}},
            "can never be met: the gate unmetered is closed for good on 40 of 40 clients",
        ),
        ({"availability": 0}, "can never be met: segments.all.availability is 0."),
        ({"availability": 0.1}, "ten years of waiting: segments.all.availability is 0.1."),
        ({"gates": {"idle": {"share": 0.1}}}, "ten years of waiting: the gate idle is closed"),
    ],
)
def test_a_hopeless_wait_ends_and_names_its_cause(keys, expected):
    logs, end = timeline(speeds(*[1] * 40, **keys), round={"min_clients": 40})
    assert not logs
    assert expected in end.reason


def test_a_duration_that_passes_with_no_round_names_the_gate():
    fleet = speeds(1, 1, gates={"charging": {"share": 0.001}})
    logs, end = timeline(fleet, rounds=None, duration="1h")
    assert not logs
    assert "was not met within duration: the gate charging" in end.reason


def by_the_book(clients, steps, wanted, least, deadline, partial):
    """The rules of a round, one event at a time, in exact fractions."""
    plans, result = [], {}
    for client in clients:
        fits = int(deadline / client["step"]) if partial and deadline else steps
        done = min(steps, fits)
        plans.append(client | {"done": done, "due": max(done, 1) * client["step"]})
    arrived, end = [], deadline or max(plan["due"] for plan in plans)
    for plan in sorted(plans, key=lambda plan: (plan["due"], plan["luck"])):
        lost = plan["dropped"] or (plan["closes"] and plan["closes"] < plan["due"])
        if not lost and plan["due"] <= end and len(arrived) < wanted:
            arrived.append(plan)
            end = plan["due"] if len(arrived) == wanted else end
    for index, plan in enumerate(plans):
        if any(plan is other for other in arrived):
            whole = "complete" if plan["done"] == steps else "partial"
            result[index] = whole if len(arrived) >= least else "abandoned"
        elif plan["closes"] and plan["closes"] < min(plan["due"], end):
            result[index] = "interrupted"
        elif plan["dropped"]:
            result[index] = "dropped"
        elif plan["done"] == 0 or (end == deadline and plan["due"] > deadline):
            result[index] = "late"
        else:
            result[index] = "surplus"
    return end, list(result.values())


TENTHS = st.integers(1, 12).map(lambda tenths: Fraction(tenths, 10))
CLIENT = st.fixed_dictionaries(
    {"step": TENTHS, "dropped": st.sampled_from([False, False, True]), "closes": st.none() | TENTHS}
)


@settings(max_examples=400)
@given(
    clients=st.lists(CLIENT, min_size=1, max_size=6),
    steps=st.integers(1, 4),
    deadline=st.none() | TENTHS,
    partial=st.booleans(),
    data=st.data(),
)
def test_any_round_closes_as_the_rules_say(clients, steps, deadline, partial, data):
    wanted = data.draw(st.integers(1, len(clients)))
    least = data.draw(st.integers(1, wanted))
    rules = {
        "clients": wanted,
        "over_select": 6,
        "min_clients": least,
        "deadline": deadline and float(deadline),
        "stragglers": "partial" if partial else "drop",
    }
    schedule, _ = scheduled(speeds(*(float(c["step"]) for c in clients)), steps, round=rules)
    timing = mock.Mock(wraps=Timing())
    schedule.dispatcher.play(schedule.dispatcher.following(0, 0, 0), timing, None)
    (invitation,) = timing.play.call_args.args
    closes = np.array([int(c["closes"] * SECOND) if c["closes"] else NEVER for c in clients])
    invitation = replace(
        invitation,
        dropped=np.array([client["dropped"] for client in clients]),
        cut_off=np.where(closes < invitation.due, closes, NEVER),
    )
    log = close(invitation, invitation.arrival)
    clients = [c | {"luck": luck} for c, luck in zip(clients, invitation.tie_break, strict=True)]
    expected = by_the_book(clients, steps, wanted, least, deadline, partial)
    assert (Fraction(log.length, SECOND), outcomes(log)) == expected
