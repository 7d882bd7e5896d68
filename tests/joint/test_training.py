"""Joint training against one plain model on the pooled table."""

import json

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import raysim
from tests.joint.federation import (
    UNRELIABLE,
    PooledModel,
    assert_identical,
    heard_in,
    job,
    people,
    tables_of,
    train,
    weights,
)
from tests.support import needs_psi

SGD = {"training.optimizer": "sgd", "training.momentum": 0.5, "training.weight_decay": 0.01}


@pytest.mark.parametrize(
    ("target", "changes"),
    [
        ("grade", {}),
        ("amount", SGD),
        ("amount", {"model.bottom": [], "model.top": [4, 3], "training.batch_size": "all"}),
    ],
)
def test_with_every_site_present_it_is_the_joined_model_on_the_pooled_table(target, changes):
    keys = job(target, compare=["pooled"])
    run, expected = train(keys, changes), PooledModel(keys, changes)
    before = expected.train_loss()
    expected.fit().assert_is_the_model_of(run)
    assert expected.train_loss() < 0.9 * before
    assert run.comparison["test_loss"].tolist() == pytest.approx(
        [expected.test_losses().mean()] * 2, rel=1e-4
    )
    assert {*expected.train_ids, *expected.test_ids} == {f"person-{at}" for at in range(10, 50)}
    assert (len(expected.train_ids), len(expected.test_ids)) == (32, 8)
    assert run.finding == "Every site took part in every round."


@pytest.mark.parametrize(
    "absent", ["zeros", "stale", "skip", pytest.param("wait", marks=pytest.mark.slow)]
)
def test_each_policy_for_an_absent_site_is_its_formula(absent):
    keys, changes = job(rounds=24), UNRELIABLE | {"round.absent": absent}
    run = train(keys, changes)
    assert (run.sites["heard"] < 24).all()
    assert 3 < run.rounds["trained"].sum() < 24
    PooledModel(keys, changes).fit(heard_in(run)).assert_is_the_model_of(run)


@pytest.mark.slow
def test_a_cost_is_what_hearing_that_site_alone_would_have_gained():
    keys = job(rounds=15, compare=["absences"])
    run = train(keys, UNRELIABLE)
    heard, sites = heard_in(run), run.sites.set_index("site")
    as_run = PooledModel(keys).fit(heard)
    for site, row in sites.iterrows():
        restored = PooledModel(keys).fit([each | {site} for each in heard])
        gains = pd.Series(as_run.test_losses() - restored.test_losses())
        assert (row.cost_loss, row.cost_error) == pytest.approx(
            (gains.mean(), gains.sem()), abs=1e-4
        )
        assert row.loss_without == pytest.approx(as_run.test_losses(site).mean(), abs=1e-4)
    as_run.assert_is_the_model_of(run)  # Measuring the costs left the saved model alone.


@pytest.mark.slow
def test_the_finding_claims_a_cost_only_beyond_the_test_peoples_noise():
    frame = people(400).assign(c=np.arange(400) % 2)
    frame["amount"] = 10 * frame.a + 0.5
    tables = {
        "lab": frame[["id", "a"]],
        "clinic": frame[["id", "amount"]],
        "scan": frame[["id", "c"]],
    }
    keys = job("amount", tables, rounds=30, compare=["absences"])
    lab = train(keys, {"sites.lab.availability": 0})
    assert "took part in 0 of 30 rounds: it was not available in 30." in lab.finding
    assert "would have lowered the test loss by" in lab.finding
    assert "cannot be told" not in lab.finding
    assert lab.sites["cost_loss"].isna().tolist() == [False, True, True]
    # With the laboratory never heard, nothing can be learnt from the other's column.
    both = train(keys, {"sites.lab.availability": 0, "sites.scan.dropout": 0.1})
    assert both.finding.count("cannot be told from no change") == 1
    unmeasured = train(keys, {"sites.lab.availability": 0, "compare": [], "rounds": 1})
    assert "was not measured" in unmeasured.finding


@needs_psi
def test_neither_the_matching_nor_the_order_of_a_file_changes_the_run():
    turned = {name: table[::-1] for name, table in tables_of(people()).items()}
    assert_identical(train(job(tables=turned, matching="psi")), train(job()))


def test_a_copy_of_the_target_at_another_site_is_no_input():
    tables = tables_of(frame := people())
    tables["lab"] = tables["lab"].assign(Grade=frame.grade)
    assert_identical(train(job(tables=tables, label_site="clinic")), train(job()))


def test_people_with_no_target_are_left_out_and_counted():
    frame = people()
    frame.loc[[0, 20, 21], "grade"] = None
    run = train(job(tables=tables_of(frame)))
    assert [run.info[key] for key in ("unlabelled", "train", "test")] == [2, 30, 8]
    assert run.info["known"] == {"lab": 50, "scan": 50}


def test_a_saved_model_and_its_columns_give_the_saved_predictions():
    frame = people().set_index("id", drop=False)
    run = train(job("amount", model={"bottom": [], "top": []}))
    rows, outputs = frame.loc[run.predictions["person"]], []
    rows = rows.join(pd.get_dummies(rows["group"], prefix="group", prefix_sep="=", dtype=float))
    for site in ("lab", "clinic", "scan"):
        with safe_open(run.path / f"models/{site}.safetensors", "np") as file:
            about = json.loads(file.metadata()["columns"])
        saved = {key: value.numpy() for key, value in weights(run)[site].items()}
        inputs = about["inputs"]
        x = (rows.reindex(columns=inputs["names"]) - inputs["centre"]) / inputs["spread"]
        outputs.append(x.fillna(0).to_numpy() @ saved["bottom.0.weight"].T + saved["bottom.0.bias"])
        if site == "clinic":
            top, target = saved, about["target"]
    raw = np.hstack(outputs) @ top["top.0.weight"][0] + top["top.0.bias"]
    assert run.predictions["predicted"].tolist() == pytest.approx(
        raw * target["spread"] + target["centre"], rel=1e-5
    )
    assert run.predictions["target"].tolist() == rows["amount"].tolist()


def test_a_model_that_blows_up_fails_with_its_earlier_rounds_kept():
    changes = {"training.optimizer": "sgd", "training.lr": 1000}
    with pytest.raises(raysim.RunError, match=r"not finite in round \d+. Lower training.lr"):
        raysim.train_jointly(job("amount"), "out", changes, actors=0, progress=False)
    run = raysim.load("out")
    assert run.status == "failed"
    assert f"round {len(run.rounds) + 1}." in run.info["error"]
