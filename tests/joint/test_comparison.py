"""The label site alone, completion and the pooled table, beside joint training."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

from raysim.job.load import load_joint
from raysim.joint.baselines import Baselines
from tests.joint.federation import job, people, tables_of, train

ALL = ["alone", "completion", "pooled"]


def test_completion_fills_from_neighbours_who_are_neither_tested_nor_chosen_by_the_target():
    frame = people()
    tables = tables_of(frame, "amount")
    tables["lab"] = tables["lab"].assign(amount=frame.amount)  # `raysim complete` would compare it.
    keys = job("amount", tables, label_site="clinic", neighbours=3)
    tested = train(keys).predictions["person"]
    completed = Baselines(load_joint(keys), 1).completed_columns()
    assert {site: table.column_names for site, table in completed.items()} == {
        "lab": ["age", "a", "b"],
        "clinic": ["age"],
        "scan": ["group", "age", "c"],
    }
    donors = frame[:50][~frame.id[:50].isin(tested)]
    nearest = KNeighborsRegressor(3, weights="distance").fit(donors[["age"]], donors.a)
    expected = [*frame.a[:50], *nearest.predict(frame[50:][["age"]])]
    assert completed["lab"]["a"].to_pylist() == pytest.approx(expected)


@pytest.mark.slow
def test_every_method_is_tested_on_the_same_people_and_trained_on_none_of_them():
    """Moving the test people's targets by ±d adds d² to a squared error, if nothing else moves."""
    frame = people()

    def run_with(frame):
        return train(job("amount", tables_of(frame, "amount"), compare=ALL))

    run = run_with(frame)
    moved = frame.id.isin(run.predictions["person"]) * 1000
    up, down = (run_with(frame.assign(amount=frame.amount + sign * moved)) for sign in (1, -1))
    added = (up.comparison["test_loss"] + down.comparison["test_loss"]) / 2 - run.comparison[
        "test_loss"
    ]
    assert added.tolist() == pytest.approx([1000**2] * 4, abs=1e-3)
    assert run.comparison[["method", "people"]].to_numpy().tolist() == [
        ["alone", 52],
        ["completion", 52],
        ["joint", 32],
        ["pooled", 32],
    ]


@pytest.mark.slow
def test_alone_sees_no_other_sites_values_and_the_others_do():
    frame = people()
    scrambled = frame.assign(a=np.roll(frame.a, 1), c=np.roll(frame.c, 1))
    one, other = (train(job(tables=tables_of(each), compare=ALL)) for each in (frame, scrambled))
    same = one.comparison["test_loss"] == other.comparison["test_loss"]
    assert same.tolist() == [True, False, False, False]


@pytest.mark.slow
def test_sites_that_share_no_column_train_jointly_and_are_told_why_completion_cannot():
    frame = people()
    tables = {"clinic": frame[["id", "grade"]], "lab": frame[["id", "a", "c"]]}
    run = train(job(tables=tables, compare=ALL, rounds=40))
    losses = pd.Series(
        dict(zip(run.comparison["method"], run.comparison["test_loss"], strict=True))
    )
    assert losses.index.tolist() == ["alone", "joint", "pooled"]
    assert losses["joint"] < losses["alone"] / 2
    assert (
        'leaves out "completion": sites.clinic and sites.lab have no shared' in run.info["notes"][0]
    )
