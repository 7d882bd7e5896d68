import numpy as np
import pandas as pd
import pytest

import raysim
from raysim.results.tables import FUNNEL
from tests.support import VIRTUAL, gap_told, quadratic, shared_file, w, weights

TWINS = {"audit.twins": ["ideal", "pooled"]}


def test_regrouping_by_segment_gives_the_audit(simulate):
    run = simulate("phones", {"rounds": 12})
    regrouped = run.audit_by("segment").set_index("segment").loc[["urban", "rural"]]
    assert np.allclose(regrouped, run.audit[regrouped.columns])


def test_any_column_series_or_binned_number_regroups_the_funnel(plan):
    fleet = {
        "a": {"clients": 6, "rows": [1, 1, 1, 2, 2, 3], "seconds_per_step": [1, 2, 3, 4, 5, 6]}
    }
    run = plan(quadratic(fleet, round={"deadline": 4}))
    assert run.audit_by("rows")["after_work"].tolist() == pytest.approx([0.6, 0.4, 0])
    halves = run.audit_by("seconds_per_step", bins=2)
    assert halves[["low", "high", "never_heard"]].to_numpy().tolist() == [[1, 3, 0], [4, 6, 2]]
    odd = run.audit_by(pd.Series(["x", None] * 3, name="mine"))
    assert odd["fair_share"].tolist() == pytest.approx([0.4, 0.6])
    with pytest.raises(raysim.InputError, match=r"Did you mean rows\?"):
        run.audit_by("row")
    with pytest.raises(raysim.InputError, match="each of the 6 clients"):
        run.audit_by(pd.Series([1, 2]))


def test_one_segment_takes_its_headline_from_the_fifths(plan):
    fleet = {"all": {"clients": 20, "seconds_per_step": list(range(1, 21))}}
    run = plan(quadratic(fleet, rounds=20, round={"deadline": 16}))
    assert run.fifths.groupby("by", sort=False).size().to_dict() == {
        "rows": 1,
        "speed": 5,
        "availability": 1,
    }
    assert run.summary[["grouped_by", "distance"]].tolist() == ["speed", pytest.approx(0.2)]
    assert gap_told(run) == (
        "The slowest fifth (4 of the clients) holds 20.0% of the rows and got 0.0% of the model. "
        "The largest cause is the deadline, which cost it 20.0 points of share. "
        "Its median client is slower (18.5 s a step against 8.5)."
    )


def test_segments_that_look_fair_do_not_hide_a_gap_within_them(plan):
    each = {"clients": 2, "seconds_per_step": [1, 9]}
    run = plan(quadratic({"a": each, "b": each}, rounds=20, round={"deadline": 2}))
    assert run.summary[["distance", "hidden_distance", "verdict"]].tolist() == [0, 0.5, "gap"]
    assert "Among the clients the gap is wider. The slowest group" in run.finding


def test_the_100_real_phones_as_one_segment_do_not_read_as_fair(plan):
    trace = {"path": str(shared_file("phone-traces/state_traces_subset.json")), "format": "flash"}
    rules = {"clients": 10, "deadline": "3m", "interval": "10m"}
    fleet = {"all": {"clients": 100, "trace": trace, "seconds_per_step": 120}}
    summary = plan(quadratic(fleet, rounds=None, duration="7d", round=rules)).summary
    assert 32 <= summary["never_heard"] <= 45
    assert summary["distance"] > 0.4
    assert summary[["worst_served", "largest_cause"]].tolist() == ["least available", "gates"]


def test_drift_and_waste_of_the_hospitals(simulate):
    updates, weight = np.array([1.9375, 0.96875, -0.75, -1.5]), [0.4, 0.25, 0.15, 0.2]
    drift = np.sqrt((updates - 0.6046875) ** 2 @ weight)
    assert simulate("hospitals", VIRTUAL).summary["drift"] == pytest.approx(drift)
    wasteful = simulate("hospitals", VIRTUAL | {"round.stragglers": "drop"}).summary
    figures = ["steps", "steps_wasted", "bytes", "bytes_wasted", "never_heard", "never_heard_share"]
    assert wasteful[figures].tolist() == pytest.approx([13, 3, 48, 16, 2, 0.35])


def test_an_operator_sees_only_the_eligible_clients_accuracy(simulate):
    absent = {"segments.rural.availability": 0, "segments.urban.gates": {}, "rounds": 30}
    run = simulate("phones", absent | {"evaluate.target_accuracy": 0.55, "evaluate.every": 1})
    urban, rural = run.audit["test_accuracy"]
    summary, last = run.summary, run.rounds.iloc[-1]
    assert summary["eligible_accuracy"] == pytest.approx(urban) == last["eligible_accuracy"]
    assert summary["test_accuracy"] < urban - 0.1
    assert summary[["worst_segment", "worst_segment_accuracy"]].tolist() == ["rural", rural]
    assert summary["worst_tenth_accuracy"] == np.sort(run.clients["test_accuracy"])[:10].mean()
    first = np.argmax(run.rounds["test_accuracy"] >= 0.55)
    assert 0 < summary["seconds_to_target"] == run.rounds["end"][first]
    assert np.isnan(run.time_to_accuracy(1))


def test_the_hospitals_twins_reach_the_worked_values(simulate):
    twins = simulate("hospitals", VIRTUAL | TWINS).twins
    assert w(twins["ideal"]) == pytest.approx(0.290625)
    assert w(twins["pooled"]) == pytest.approx(0.3 * 31 / 32)
    assert twins["pooled"].clients["rows"].tolist() == [2000]
    assert twins["pooled"].summary["test_loss"] == pytest.approx(
        twins["ideal"].summary["test_loss"]
    )


def test_twins_share_the_start_and_the_rows_and_are_ordinary_runs(simulate):
    # With everyone taking one full-batch step, the ideal twin is pooled gradient descent.
    steps = {"local": {"steps": 1, "batch_size": "all", "lr": 0.5}, "round": {"deadline": 5}}
    run = simulate("phones", TWINS | steps | {"rounds": None, "duration": 20})
    ideal, pooled = run.twins["ideal"], run.twins["pooled"]
    assert len(run.rounds) == len(ideal.rounds) == len(pooled.rounds) > 1
    assert set(ideal.rounds["complete"]) == {100}
    for name, values in weights(ideal).items():
        np.testing.assert_allclose(values, weights(pooled)[name], atol=1e-6)
        assert np.array_equal(
            weights(simulate(pooled.path / "job.toml"))[name], weights(pooled)[name]
        )
    assert np.array_equal(ideal.audit["influence"], run.audit["ideal_influence"])
    assert np.allclose(ideal.audit[FUNNEL], ideal.audit[["fair_share"]])


def test_a_pooled_twin_that_cannot_fit_is_skipped_with_a_note(simulate, monkeypatch):
    monkeypatch.setattr("raysim.util.machine.free_memory", lambda: 1000)
    run = simulate("hospitals", VIRTUAL | TWINS)
    assert (run.status, list(run.twins)) == ("finished", ["ideal"])
    assert run.info["notes"][0].startswith("The pooled twin could not be made.")


def test_equal_clients_stay_in_one_group_and_leave_no_sliver(plan):
    speeds = {"ties": [1] * 38 + list(range(2, 64)), "outliers": [1] * 97 + [9] * 3}
    for name, sizes in (("ties", [38, 22, 20, 20]), ("outliers", [97, 3])):
        run = plan(quadratic({"all": {"clients": 100, "seconds_per_step": speeds[name]}}))
        assert run.fifths.query("by == 'speed'")["clients"].tolist() == sizes


@pytest.mark.parametrize("sample", [None, 40])
def test_regrouping_keeps_privacy_compression_and_personal_scores(simulate, sample):
    keys = {
        "rounds": 12,
        "privacy": {"clip": 0.7, "noise_multiplier": 0.5},
        "compression.bits": 4,
        "personalization.method": "finetune",
        "evaluate.sample": sample,
    }
    run = simulate("phones", keys)
    regrouped = run.audit_by("segment").set_index("segment").loc[["urban", "rural"]]
    assert set(run.audit) - set(regrouped) == {"segment", "influence", "ideal_influence"}
    assert np.allclose(regrouped, run.audit[regrouped.columns])
    everyone = run.audit_by(pd.Series("all", run.clients.index)).iloc[0]
    for figure in ("test_accuracy", "personal_accuracy", "epsilon"):
        assert everyone[figure] == pytest.approx(run.summary[figure])
    accepted = run.updates[run.updates["weight"] > 0]
    assert 0 < everyone["clipped"] < 1
    assert everyone["clipped"] == pytest.approx((accepted["clip_factor"] < 1).mean())
    assert everyone["compression_error"] == pytest.approx(accepted["compression_error"].mean())


def test_a_diverged_personal_model_shows_in_its_group(simulate):
    run = simulate(quadratic({"a": {"clients": 4}}), {"personalization.method": "finetune"})
    run.clients.loc[0, ["personal_loss", "personal_loss_on_others"]] = np.nan
    halves = run.audit_by(pd.Series([1, 1, 2, 2]))
    assert halves["personal_loss"].isna().tolist() == [True, False]
    assert halves["personal_loss_on_others"].isna().tolist() == [True, False]
