"""Asynchronous schedules on fleets that are sampled, against reading every client."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy import stats

import raysim
from raysim.audit.audit import Audit, ClientTable
from raysim.fleet.on_off import OnOffProcess
from raysim.fleet.ticks import MILLISECOND, NEVER, SECOND
from raysim.schedule.asynchronous import in_flight
from raysim.schedule.asynchronous.candidates import Candidates
from raysim.schedule.asynchronous.finders import Sampling
from raysim.schedule.asynchronous.idle_list import IdleList
from raysim.schedule.inviter import Inviter
from raysim.schedule.selection.selector import Selector
from raysim.util.draws import Draws
from tests.schedule.test_rounds import scheduled, timeline
from tests.support import assert_same_results, in_process, quadratic, resume_on

REDRAW = 7 * SECOND
SPEED = {"distribution": "lognormal", "median": 10, "sigma": 0.5}
BUFFERED = {"algorithm": {"name": "fedbuff", "buffer": 5}}


def phones(clients, spell=60, **keys):
    gates = {
        "charging": {"share": 0.3, "spell": spell, "peak_hour": 0, "peak_share": 0.4},
        "idle": {"share": 0.5, "spell": 2 * spell},
    }
    each = {"clients": clients // 2, "seconds_per_step": SPEED, "dropout": 0.1} | keys
    return {"a": each | {"gates": gates}, "b": each | {"gates": {"idle": gates["idle"]}}}


def sampled_from(clients):
    return mock.patch.object(in_flight, "LARGE", clients)


def idle_by_brute_force(fleet, busy, now):
    is_idle = ~busy & fleet.available(np.arange(fleet.size), 0, now // REDRAW)
    for segment in fleet.gates.gated:
        for gate in segment.required.values():
            span = slice(segment.first, segment.first + segment.size)
            is_idle[span] &= gate.is_open(np.arange(segment.size), now)
    return is_idle


def test_a_draw_takes_the_next_idle_candidates_whatever_was_asked_before():
    _, fleet = scheduled(phones(3000, availability=0.6))
    busy, rng = np.zeros(fleet.size, bool), np.random.default_rng(0)
    uniform = Draws(fleet.seed, "candidates").uniform(np.arange(3)[:, None], np.arange(4096))
    sequence = iter((uniform.ravel() * fleet.size).astype(int))
    candidates = Candidates(fleet, busy, REDRAW)
    for now in np.cumsum(rng.integers(-3 * SECOND, 9 * SECOND, 150)) + 100 * SECOND:
        busy[:], count, expected = rng.random(fleet.size) < 0.3, rng.integers(1, 12), set()
        is_idle = idle_by_brute_force(fleet, busy, now)
        while len(expected) < count:
            if is_idle[client := next(sequence)]:
                expected.add(client)
        clients, open_until = candidates.draw(count, int(now))
        assert clients.tolist() == sorted(expected)
        assert (fleet.gates.first_closing(clients, now, open_until) == NEVER).all()
    assert candidates.position > 4096


@pytest.mark.parametrize("free", [1000, 200, 30])
def test_every_idle_client_is_as_likely_to_begin_however_many_are_idle(free):
    schedule, fleet = scheduled(phones(1000, availability=0.8))
    inviter = Inviter(schedule._job, fleet, schedule.audit.ledger, Selector(), None)
    busy, now = np.arange(1000) * 7 % 1000 >= free, 50 * SECOND
    finder = Sampling(inviter, busy, REDRAW, lambda: None)
    drawn = [finder.find(wave, 2, busy.sum(), now, NEVER).clients for wave in range(1000)]
    counts = np.bincount(np.concatenate(drawn), minlength=1000)
    is_idle = idle_by_brute_force(fleet, busy, now)
    assert is_idle.sum() > 2
    assert counts[is_idle].sum() == 2000
    assert stats.chisquare(counts[is_idle]).pvalue > 0.001


@pytest.mark.parametrize("availability", [1, 0.5])
def test_the_idle_list_misses_nobody_and_no_millisecond(availability):
    _, fleet = scheduled(phones(60, spell=200, availability=availability))
    busy, rng, now = np.zeros(fleet.size, bool), np.random.default_rng(0), 0
    listed = IdleList(fleet, busy, REDRAW)
    for _ in range(200):
        idle, _ = listed.at(now)
        assert idle.tolist() == np.flatnonzero(idle_by_brute_force(fleet, busy, now)).tolist()
        busy[idle] = True
        later = listed.next_look
        for time in (max(now, later - MILLISECOND), (now + later) // 2):
            assert not idle_by_brute_force(fleet, busy, time).any()
        now = later
        for client in np.flatnonzero(busy & (rng.random(fleet.size) < 0.2)).tolist():
            busy[client] = False
            listed.release(client, now)
    assert now > 600 * SECOND


@pytest.mark.parametrize("keys", [{}, {"availability": 0.5}])
def test_with_no_choice_to_make_sampling_and_scanning_give_one_timeline(keys):
    def work():
        logs, _ = timeline(phones(40, **keys), rounds=40, **BUFFERED)
        return [(log.end, log.clients.tolist(), log.outcome.tolist()) for log in logs]

    scanned = work()
    with sampled_from(1):
        assert work() == scanned


def test_a_sampled_run_ends_with_its_trace_and_says_why(plan, tmp_path):
    (tmp_path / "t.csv").write_text("client,start,end\na-0,0,25\na-1,3,13")
    fleet = {"a": {"clients": 2, "seconds_per_step": 10, "trace": {"path": "t.csv"}}}
    with sampled_from(1):
        run = plan(quadratic(fleet, rounds=9, algorithm={"name": "fedbuff", "buffer": 2}))
    assert run.rounds[["end", "eligible"]].to_numpy().tolist() == [[13, 2], [25, 1]]
    assert "closed for good" in run.info["ended_early"]


def readings_an_arrival(clients, working):
    """Of a client or its gates, once the run is under way."""
    rules = {"round": {"clients": working}} if working else {}
    schedule, fleet = scheduled(phones(clients, spell=6000), rounds=130, **rules, **BUFFERED)
    logs, read, piece = schedule.logs(), [], OnOffProcess._piece

    def counting(self, members, now):
        read.append(len(members))
        return piece(self, members, now)

    next(logs)
    with (
        mock.patch.object(OnOffProcess, "_piece", counting),
        mock.patch.object(fleet, "present_at", wraps=fleet.present_at) as scans,
    ):
        arrivals = sum(log.accepted.sum() for log in logs)
    return (sum(read) + scans.call_count * clients) / arrivals


@pytest.mark.parametrize("working", [100, None])
def test_ten_times_the_fleet_takes_no_more_readings_for_an_arrival(working):
    small, large = (readings_an_arrival(clients, working) for clients in (10_000, 100_000))
    assert large < 1.2 * small < 1000


def test_shared_counts_give_the_audit_of_steps_that_each_list_their_own():
    fleet = phones(10_000, spell=5, availability=0.5, seconds_per_step=0.3)
    schedule, fleet = scheduled(fleet, rounds=60, round={"clients": 10}, **BUFFERED)
    logs, clients = list(schedule.logs()), ClientTable(1 + np.arange(10_000) % 7, fleet.segment)
    assert 3 < len({log.counted_at for log in logs}) < 20
    assert any(len(log.uncounted(log.eligible)) for log in logs)
    assert all(0 <= log.start - log.counted_at < 2 * SECOND for log in logs)
    assert np.array_equal(logs[-1].present, fleet.present_at(logs[-1].counted_at))
    listed = [
        replace(
            log,
            present=np.union1d(log.present, log.clients),
            eligible=np.union1d(log.eligible, log.clients),
            counted_at=None,
        )
        for log in logs
    ]
    shared, own = (Audit(clients, mock.Mock()).over(each) for each in (logs, listed))
    assert np.array_equal(shared.ledger.present, own.ledger.present)
    for name, expected in own.of_clients().items():
        np.testing.assert_allclose(shared.of_clients()[name], expected, rtol=1e-12, err_msg=name)


JOB = quadratic(phones(600, spell=300, target=1), rounds=30, **BUFFERED)


def resumed(simulate, changes, after):
    run = simulate(JOB, changes | {"rounds": after})
    return lambda: resume_on(in_process(), run.path, {"rounds": 30})


@pytest.mark.parametrize("working", [20, 190])
def test_a_sampled_run_resumes_bit_for_bit_and_a_plan_agrees(simulate, plan, working):
    changes = {"round.clients": working, "evaluate.every": 1}
    with (
        sampled_from(1),
        mock.patch("raysim.schedule.asynchronous.finders._COUNTED_A_SECOND", 100),
    ):
        whole, planned = simulate(JOB, changes), plan(JOB, changes)
        assert_same_results(resumed(simulate, changes, after=13)(), whole)
    columns = ["round", "client", "outcome", "staleness", "seconds", "weight"]
    assert planned.updates[columns].equals(whole.updates[columns])
    assert whole.rounds["eligible"].sum() == whole.clients["eligible"].sum()


def test_a_run_that_began_by_scanning_goes_on_so(simulate):
    changes = {"round.clients": 20, "evaluate.every": 1}
    whole, finish = simulate(JOB, changes), resumed(simulate, changes, after=13)
    with sampled_from(1):
        assert finish().updates.equals(whole.updates)


def test_a_users_schedule_sees_every_idle_client_and_may_start_only_those():
    class Mixed(raysim.Schedule):
        asynchronous = True

        def play(self, step):
            step.fill(5 * step.number)
            present = step.fleet.present_at(round(step.now * SECOND))
            assert np.array_equal(step.idle, np.setdiff1d(present, step.working))
            absent = np.setdiff1d(np.arange(10_000), present)
            for wrong in (step.working[:1], absent[:1], [10_000], [-1], step.idle[[0, 0]]):
                with pytest.raises(raysim.RunError, match=r"clients from step\.idle"):
                    step.start(wrong)
            step.start(step.idle[-2:])
            assert len(set(step.working)) == 5 * step.number + 2
            step.wait()

    schedule, _ = scheduled(phones(10_000), rounds=4, **BUFFERED)
    schedule.dispatcher._schedule = Mixed()
    assert len(list(schedule.logs())) == 4
