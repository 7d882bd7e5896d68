"""The fitted job, against the simulated deployments whose keys are known."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysim
from raysim.engine.backends.planner import Planner
from raysim.job.load import load_job
from raysim.logs.fitting.lasting import lasting_rates
from raysim.logs.fitting.replay import played
from raysim.logs.fitting.speeds import Timings, speeds_of
from raysim.results.tables import OUTCOMES
from tests.logs.deployments import ROSTER, audited, exported, four_clients
from tests.support import quadratic, run_on, shared_file


def speed(median):
    return {"distribution": "lognormal", "median": median, "sigma": 0.5}


NIGHT = {"share": 0.3, "spell": "1h", "peak_hour": 3, "peak_share": 0.55}
JOB = quadratic(
    {
        "town": {"clients": 60, "seconds_per_step": speed(5), "dropout": 0.05}
        | {"rows": [30, 70] * 30, "gates": {"idle": NIGHT}},
        "farm": {"clients": 80, "seconds_per_step": speed(20), "dropout": 0.2, "noise": 0.2}
        | {
            "rows": 60,
            "gates": {"idle": NIGHT | {"share": 0.2, "peak_hour": 15, "peak_share": 0.4}},
        },
    },
    rounds=400,
    local={"lr": 0.01, "epochs": 2, "batch_size": 20},
    round={"clients": 10, "over_select": 1.3, "deadline": 120, "interval": "30m"},
)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    run = run_on(Planner(), JOB, None, folder / "run")
    raysim.export_log(run, folder)
    log, roster, online = (folder / f"{name}.csv" for name in ("log", "roster", "online"))
    return run, raysim.audit_log(log, roster, folder / "audit", online), log, roster


def keys_of(audit):
    return tomllib.loads(audit.fitted.read_text())


def assumed(audit):
    return {key for key, *_ in audit.info["assumptions"]}


def shares(run):
    return run.audit["after_upload"].to_numpy()


def test_the_protocol_and_each_segments_habits_are_found(deployment):
    run, audit, *_ = deployment
    keys = keys_of(audit)
    assert keys["round"] == {
        "clients": 10,
        "over_select": 1.3,
        "deadline": 120,
        "interval": 1800,
        "selection": "uniform",
    }
    assert (keys["local"]["epochs"], keys["local"]["batch_size"]) == (2, 20)
    assert keys["audit"]["curvature"] * keys["local"]["lr"] == pytest.approx(0.01, rel=0.05)
    for name, own in keys["segments"].items():
        truth, gate = JOB["segments"][name], own["gates"]["online"]
        assert own["rows"] == truth["rows"]
        assert np.mean(own["dropout"]) == pytest.approx(truth["dropout"], abs=0.02)
        assert own["noise"] == pytest.approx(truth.get("noise", 0), abs=0.03)
        for key, slack in {
            "share": 0.02,
            "peak_hour": 0.7,
            "peak_share": 0.05,
            "spell": 1500,
        }.items():
            expected = 3600 if key == "spell" else truth["gates"]["idle"][key]
            assert np.mean(gate[key]) == pytest.approx(expected, abs=slack), key
        true_speeds = run.clients["seconds_per_step"][run.clients["segment"] == name]
        assert np.median(own["seconds_per_step"]) == pytest.approx(true_speeds.median(), rel=0.1)
    assert assumed(audit) == {"data.source", "round.selection", "gates.online.burstiness"}


@pytest.mark.slow
def test_the_fitted_job_gives_the_logs_shares_and_predicts_other_deadlines(deployment, plan):
    run, audit, log, roster = deployment
    truth = {deadline: shares(plan(JOB, {"round.deadline": deadline})) for deadline in (60, 300)}
    assert truth[300][1] - truth[60][1] > 0.15
    for fitted in (audit.fitted, audited(log, roster).fitted):
        assert shares(plan(fitted)) == pytest.approx(shares(run), abs=0.03)
        for deadline, expected in truth.items():
            assert shares(plan(fitted, {"round.deadline": deadline})) == pytest.approx(
                expected, abs=0.05
            )


def test_the_comparison_has_the_logs_own_rates_and_the_fitted_jobs(deployment):
    run, audit, *_ = deployment
    fit = audit.fit.set_index(["segment", "figure"])
    rates = run.updates.groupby("segment")["outcome"].value_counts(normalize=True)
    assert fit["log"][rates.index].tolist() == pytest.approx(rates.tolist())
    assert fit["fitted"].tolist() == pytest.approx(fit["log"].tolist(), abs=0.04)
    hours = audit.eligibility
    assert (hours["eligible_share"] - hours["fitted_eligible_share"]).abs().mean() < 0.03


def test_the_rounds_that_are_played_without_torch_are_those_of_a_plan(deployment, plan):
    changes = {"rounds": 30, "round.stragglers": "partial"}
    logs = [log for _, log in played(load_job(deployment[1].fitted, changes))]
    updates = plan(deployment[1].fitted, changes).updates
    assert np.concatenate([log.clients for log in logs]).tolist() == updates["client"].tolist()
    effective = np.concatenate([log.effective_weight for log in logs])
    assert effective == pytest.approx(updates["effective_weight"].to_numpy())


def test_real_phones_are_fitted_too(plan):
    trace = {"path": str(shared_file("phone-traces/state_traces_subset.json")), "format": "flash"}
    changes = {
        f"segments.{name}.{key}": value
        for name in JOB["segments"]
        for key, value in {"gates": None, "trace": trace}.items()
    }
    run = plan(
        JOB, changes | {"segments.town.require": ["idle"], "segments.farm.require": ["unmetered"]}
    )
    assert shares(plan(audited(*exported(run)).fitted)) == pytest.approx(shares(run), abs=0.03)


@pytest.mark.parametrize("clients", [1000, 5000], ids=["listed", "as a distribution"])
def test_times_that_were_cut_off_count_as_lower_bounds(clients):
    """The median is 101 s, and nobody is waited for past 120 s. Those that finished give 78 s."""
    seconds = np.random.default_rng(0).lognormal(np.log(101), 0.5, clients)
    assert np.median(seconds[seconds <= 120]) < 80
    timings = Timings(np.arange(clients), np.log(seconds.clip(max=120)), seconds > 120)
    value = speeds_of(timings, clients)["seconds_per_step"].value
    if isinstance(value, list):
        assert ((np.array(value) >= 120) == (seconds > 119.95)).all()
        value = {"median": np.median(value), "sigma": np.log(value).std()}
    assert (value["median"], value["sigma"]) == pytest.approx((101, 0.5), rel=0.05)


@pytest.mark.slow
def test_a_large_segment_is_described_by_distributions(plan, monkeypatch):
    for module in ("fit", "speeds", "availability"):
        monkeypatch.setattr(f"raysim.logs.fitting.{module}.MOST_LISTED", 100)
    changes = {"segments.farm.clients": 1000, "segments.farm.gates.idle.spread": 1.5}
    run = plan(
        JOB,
        changes
        | {
            "segments.town.rows": 60,
            "segments.town.clients": 600,
            "round.clients": 30,
            "rounds": 150,
        },
    )
    audit = audited(*exported(run))
    farm = keys_of(audit)["segments"]["farm"]
    assert farm["seconds_per_step"]["median"] == pytest.approx(20, rel=0.1)
    assert farm["gates"]["online"]["spread"] == pytest.approx(1.5, abs=0.3)
    assert shares(plan(audit.fitted)) == pytest.approx(shares(run), abs=0.03)


def sites(seconds, checks_in=0, stopped=True):
    """80 rounds of 6 of 8 sites, with a deadline of 100 s. `seconds` is [8], with 10% noise."""
    luck = np.random.default_rng(0)
    client = np.concatenate([luck.choice(8, 6, replace=False) for _ in range(80)])
    start, delay = (
        900 * (np.arange(480) // 6),
        checks_in * luck.random(480) * (np.arange(480) % 6 > 0),
    )
    took = delay + np.asarray(seconds)[client] * luck.lognormal(0, 0.1, 480)
    columns = {
        "round": start // 900,
        "client": client,
        "outcome": np.where(took > 100, "late", "complete"),
    }
    times = {
        "selected_at": start + delay,
        "ended_at": start + (took.clip(max=100) if stopped else took),
    }
    return pd.DataFrame(columns | times)


def test_late_clients_that_are_logged_as_they_arrive_keep_their_times():
    audit = audited(sites([50] * 6 + [300] * 2, stopped=False))
    own = keys_of(audit)["segments"]["all"]
    assert own["seconds_per_step"] == pytest.approx([5] * 6 + [30] * 2, rel=0.05)
    assert "round.deadline" in assumed(audit)
    assert own["availability"] == 1  # Turns that differ only by luck are no sign of absence.


def test_clients_that_check_in_one_by_one_share_their_rounds_deadline():
    audit = audited(sites([40] * 4 + [80] * 4, checks_in=40))
    assert keys_of(audit)["round"]["deadline"] == 100
    late = audit.fit.set_index("figure").loc["late"]
    assert late["fitted"] == pytest.approx(late["log"], abs=0.08)


def test_a_round_that_was_abandoned_for_another_reason_sets_no_minimum():
    log = sites([50] * 8)
    assert (
        "min_clients"
        not in keys_of(
            audited(log.assign(outcome=log["outcome"].mask(log["round"] == 7, "abandoned")))
        )["round"]
    )


def test_only_differences_that_last_are_kept():
    luck, trials = np.random.default_rng(0), np.full((2, 400), 20.0)
    rates, deviation = lasting_rates(luck.binomial(20, 0.3, (2, 400)) * 1.0, trials)
    assert (np.ptp(rates), deviation) == (0, 0)
    truth = luck.uniform(0.1, 0.7, 400)
    rates, deviation = lasting_rates(luck.binomial(20, truth, (2, 400)) * 1.0, trials)
    assert (rates.std(), deviation) == pytest.approx((truth.std(), truth.std()), rel=0.1)


def test_what_a_log_cannot_show_is_marked_in_the_file(plan):
    bare = audited(four_clients(20)[["round", "client", "outcome"]], ROSTER)
    assert assumed(bare) >= {
        "round.deadline",
        "seconds_per_step",
        "availability",
        "local.steps",
        "algorithm.weighting",
        "dropout",
    }
    assert (
        "# ASSUMPTION: The log does not say how long its updates took." in bare.fitted.read_text()
    )
    assert shares(plan(bare.fitted)) == pytest.approx([1, 0])
    never_late = four_clients(20).replace("late", "complete").replace("partial", "complete")
    assert "any deadline was over 60 s" in audited(never_late, ROSTER).fitted.read_text()
    never_done = audited(four_clients(20).replace("partial", "complete"), ROSTER)
    assert ["seconds_per_step", ["far"]] in [each[:2] for each in never_done.info["assumptions"]]


ROWS = st.tuples(
    st.integers(1, 6),
    st.sampled_from("abc"),
    st.sampled_from(OUTCOMES),
    st.sampled_from([0, 1, 50, np.nan]),
    st.integers(0, 3),
)


@pytest.mark.slow
@given(st.lists(ROWS, min_size=1, max_size=18), st.sampled_from([60, 20_000]), st.booleans())
def test_any_log_gives_a_job_that_loads(rows, interval, has_roster):
    log = pd.DataFrame(rows, columns=["round", "client", "outcome", "seconds", "steps_done"])
    log = log.assign(
        selected_at=log["round"] * interval, ended_at=log["round"] * interval + log["seconds"]
    )
    audit = audited(log, ROSTER.assign(rows=[0, 3, 200, 9]) if has_roster else None)
    assert load_job(audit.fitted).rounds == log["round"].nunique()
    assert audit.clients["selected"].sum() == len(log.drop_duplicates(["round", "client"]))


@pytest.mark.slow
def test_advise_works_on_the_fitted_job_with_plans_alone(monkeypatch):
    monkeypatch.setattr("raysim.engine.backends.in_process.InProcess.run", None)
    log = four_clients(20).replace("partial", "complete").assign(steps_done=4)
    audit = audited(log, ROSTER[:3])
    advice = raysim.advise(audit.fitted, trials=6, seeds=2, actors=0, progress=False)
    assert (advice.verdict, advice.figures["score"]) == ("change", "share")
    assert "from 0.0% to " in advice.finding
    assert "what this does to accuracy is not known" in advice.finding
    assert f"raysim plan {advice.best.relative_to(audit.path.parent)}" in advice.finding
    assert raysim.plan(advice.best, progress=False).audit["influence"][1] > 0.4
