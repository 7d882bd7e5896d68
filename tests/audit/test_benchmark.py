"""A slice of `benchmarks/audit.py`, and checks of its truths and of its scoring."""

import itertools
import math

import numpy as np
import pytest

from benchmarks.audit_jobs import truth
from benchmarks.audit_jobs.causes import PLANTS
from benchmarks.audit_jobs.draft import Dice, Draft
from benchmarks.audit_jobs.families import END_POINT, EXCHANGEABLE, PLANTED, cases
from benchmarks.audit_jobs.judging import Result, judge
from benchmarks.audit_jobs.running import run_job, write_job
from benchmarks.audit_jobs.scoring import rates, report
from raysim.job.load import load_job


def first_quick_jobs(family, count):
    """Chosen by their cost alone, and not by how the audit does on them."""

    def is_quick(case):
        keys = case.draft.keys
        return (
            case.family == family and keys["rounds"] <= 100 and keys["data.source"] == "quadratic"
        )

    return itertools.islice((k for k in itertools.count() if is_quick(next(cases(k)))), count)


@pytest.mark.slow
def test_the_audit_keeps_its_limits_on_a_slice():
    """So few jobs cannot show a rate of 2% or 5%, so each of those may count one job."""
    counts = {EXCHANGEABLE: 10, PLANTED: 10, END_POINT: 3}
    results = [judge(k) for each in counts.items() for k in first_quick_jobs(*each)]
    allowed = {
        "False alarms, where clients are exchangeable": 1,
        "All-clears, where a group got under half": 0,
        "Planted cause named, where answered": 1,
        "Either, built-in at 100 rounds": 4,
        "Crashes and unknown verdicts": 0,
    }
    found = rates(results)
    for name, most in allowed.items():
        assert found[name].total >= 5, report(results)
        assert len(found[name].wrong) <= most, report(results)


def test_a_job_follows_from_its_number_alone():
    first, _, again = (next(cases(number)).draft for number in (10, 11, 10))
    assert (first.job(), first.files) == (again.job(), again.files)


@pytest.mark.slow
def test_drawn_jobs_are_accepted_and_their_groups_hold_a_twentieth_of_the_rows(tmp_path):
    for number in range(60):
        case = next(cases(number))
        load_job(write_job(case.draft.job(), case.draft.files, tmp_path / str(number)))
        if case.draft.group.any():
            assert 0.05 <= case.draft.fair_share <= 0.95


def test_honest_exchangeable_segments_differ_only_in_size():
    for number in range(0, 150, 3):
        segments = next(cases(number)).draft.job()["segments"].values()
        first, *others = (each for each in segments if "attack" not in each)
        assert all(each | {"clients": 0} == first | {"clients": 0} for each in others)
        assert not any(isinstance(value, list) for value in first.values())


def plain_draft(**keys):
    """FedAvg on 100 clients, of which the first 20 are the group and have the target 1."""
    group = np.arange(100) < 20
    keys = {"seed": 0, "rounds": 100, "data.source": "quadratic"} | keys
    keys = {"algorithm.name": "fedavg", "local.lr": 0.05, "local.steps": 10} | keys
    fleet = {"rows": 100, "seconds_per_step": 1.0, "target": 1.0 * group}
    return Draft(Dice(0), [20, 80], group, keys, fleet, steps=10, seconds=10.0)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("coin", {}),
        ("trace", {}),
        ("interruptions", {}),
        ("often late", {}),
        ("outrun", {"round.clients": 40}),
        ("fewer steps", {}),
        ("equal weights", {}),
        ("clipping", {"privacy.clip": 1}),
        ("shunning", {"round.clients": 40}),
    ],
)
@pytest.mark.slow
def test_the_model_ends_where_a_plants_arithmetic_says(name, keys, tmp_path):
    draft = plain_draft(**keys, rounds=60)
    part = PLANTS[name].apply(draft, 0.4)
    run = run_job(draft.job(), draft.files, tmp_path, watch=True)
    assert 0.2 < part < 0.5
    assert truth.position(draft, run) / draft.fair_share == pytest.approx(part, abs=0.07)


def end_point(draft, folder):
    return truth.end_point(draft, run_job(draft.job(), draft.files, folder, watch=True), folder)


@pytest.mark.slow
def test_a_model_that_is_still_on_its_way_does_not_look_starved(tmp_path):
    draft = plain_draft(rounds=20, **{"local.lr": 0.001})  # It gets 18% of the way.
    assert end_point(draft, tmp_path).in_this_run == pytest.approx(1, abs=0.001)


@pytest.mark.slow
def test_a_group_that_is_never_heard_is_starved_on_other_seeds_too(tmp_path):
    draft = plain_draft(rounds=20, **{"algorithm.name": "mifa"})
    PLANTS["always late"].apply(draft, 0)
    assert end_point(draft, tmp_path) == truth.EndPoint(0, 0)


def test_low_runs_among_high_ones_are_not_a_lasting_shortfall():
    assert truth.upper_bound(itertools.cycle([0, 0, 1.4]), is_steady=False) > 0.5
    assert truth.upper_bound(iter([0.3, 0.4, 0.35]), is_steady=False) == pytest.approx(
        0.35 + 2 * 0.05 / math.sqrt(3)
    )


GOOD = [Result(k, EXCHANGEABLE, "no gap") for k in range(20)]


@pytest.mark.parametrize(
    ("added", "missed"),
    [
        ([], []),
        ([Result(99, EXCHANGEABLE, "gap")], ["False alarms"]),
        ([Result(99, END_POINT, "no gap", part=0.4, part_in_run=0.4)], ["All-clears"]),
        ([Result(99, END_POINT, "no gap", part=0.9, part_in_run=0.4)], []),
        ([Result(99, END_POINT, "too short", part=0.4, part_in_run=0.4)], []),
        ([Result(99, PLANTED, "gap", "dropout", cause="failures")], ["Planted cause named"]),
        ([Result(99, PLANTED, "no gap", "work", cause="work")], ["Planted cause named"]),
        ([Result(99, PLANTED, "gap", "work", cause="work")], []),
        ([Result(99, EXCHANGEABLE, "too short")] * 3, ["Either"]),
        ([Result(99, EXCHANGEABLE, "too short", rounds=20)] * 3, []),
        ([Result(99, END_POINT, "not known", is_built_in=False)] * 3, []),
        ([Result(99, END_POINT, "crashed")], ["Crashes and unknown verdicts"]),
    ],
)
def test_each_kind_of_wrong_answer_misses_its_own_limit(added, missed):
    failed = [rate for rate in rates(GOOD + added).values() if rate.is_missed]
    assert [rate.name.partition(",")[0] for rate in failed] == missed
    assert all(set(rate.wrong) == {99} for rate in failed)
