import numpy as np
import pandas as pd
import pytest

from raysim import InputError
from raysim.data.load import load_data
from raysim.job.load import load_job
from raysim.job.user_code.objects import Objects

# A row's one feature is its number, so that it can be traced.
X, Y = np.arange(400, dtype="float32")[:, None], np.arange(400) % 4


def loaded(given, seed=0, **data):
    job = {"seed": seed, "rounds": 1, "data": data, "segments": {"a": {"clients": 2}}}
    return load_data(load_job(job, {}, Objects(data=given)), given)[1:]


@pytest.mark.parametrize(
    ("ratio", "trained", "tested"),
    [
        (1, [100, 100, 100, 100], [10, 10, 10, 10]),
        (0.7, [100, 70, 49, 34], [10, 7, 4, 3]),
        (0.1, [100, 10, 1, 1], [10, 1, 1, 1]),
    ],
)
def test_each_class_keeps_a_power_of_the_ratio_and_at_least_one_row(ratio, trained, tested):
    data_summary, shards = loaded((X, Y, X[:40], Y[:40]), long_tail=ratio)
    assert np.bincount(shards.train.y).tolist() == trained
    assert np.bincount(shards.test.y).tolist() == tested
    assert np.array_equal(shards.train.y, shards.train.x.ravel() % 4)
    assert f"data.long_tail keeps {sum(trained)} of 400 rows." in data_summary.notes


def test_the_seed_decides_which_rows_are_kept():
    first, again, other = (
        set(loaded((X, Y), seed, long_tail=0.5, test_fraction=0)[1].train.x.ravel())
        for seed in (0, 0, 1)
    )
    assert first == again != other


def test_a_table_is_thinned_too():
    table = pd.DataFrame({"number": X[:, 0], "kind": np.array([*"abcd"])[Y]})
    _, shards = loaded(table, target="kind", long_tail=0.5, test_fraction=0)
    assert np.bincount(shards.train.y).tolist() == [100, 50, 25, 12]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ann": (X, Y), "bo": (X, Y)}, "already assigns each row to a client"),
        ((X, Y + 0.5), "needs one label"),
    ],
)
def test_data_that_is_not_dealt_by_label_is_refused(given, message):
    with pytest.raises(InputError, match=f"data.long_tail: .*{message}"):
        loaded(given, long_tail=0.5)
