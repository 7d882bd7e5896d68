import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysim import InputError
from raysim.data.deal import deal
from raysim.data.shards import Dataset
from raysim.job.load import load_job

ROWS = 2000
# A row's one feature is its number, so that it can be traced.
NUMBERED = Dataset(np.arange(ROWS, dtype="float32")[:, None], np.arange(ROWS) % 10)


def dealt(segments, dataset=NUMBERED, seed=0, **data):
    data = {"source": "digits", "test_fraction": 0} | data
    return deal(load_job({"seed": seed, "rounds": 1, "data": data, "segments": segments}), dataset)[
        1:
    ]


def label_counts(rows):
    """[clients, labels]"""
    spans = zip(rows.starts, rows.counts, strict=True)
    return np.array([np.bincount(rows.y[at : at + count], minlength=10) for at, count in spans])


@given(
    clients=st.integers(5, 150),
    partition=st.sampled_from(
        [
            {},
            {"partition": "dirichlet", "alpha": 0.001},
            {"partition": "dirichlet", "alpha": 1},
            {"partition": "labels", "labels_per_client": 2},
            {"partition": "sorted"},
        ]
    ),
    favoured=st.sampled_from([{}, {"labels": [1, 2]}]),
    fraction=st.floats(0, 0.95),
    seed=st.integers(0, 99),
)
def test_every_row_has_one_owner_and_every_client_a_row(
    clients, partition, favoured, fraction, seed
):
    segments = {"a": {"clients": clients}, "b": {"clients": 7, **favoured}}
    data_summary, shards = dealt(segments, seed=seed, test_fraction=fraction, **partition)
    seen = np.concatenate([shards.train.x, shards.test.x]).ravel()
    assert np.array_equal(np.sort(seen), np.arange(ROWS))
    assert np.array_equal(shards.train.y, shards.train.x.ravel() % 10)
    assert data_summary.train_rows.min() >= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [None, 1e-300, 1e-9, 1e9])
@pytest.mark.parametrize("amounts", [(1, 1), (5e-324, 5e-324), (1e-300, 1e12)])
@pytest.mark.parametrize("clients", [1, 30])
def test_extreme_partitions_leave_nobody_empty(alpha, amounts, clients):
    few = Dataset(NUMBERED.x[:60], NUMBERED.y[:60])
    fleet = {n: {"clients": clients, "amount": a} for n, a in zip("ab", amounts, strict=True)}
    partition = {"partition": "dirichlet", "alpha": alpha} if alpha else {}
    data_summary, _ = dealt(fleet, few, **partition)
    assert (data_summary.train_rows.min() >= 1, data_summary.train_rows.sum()) == (True, 60)


@pytest.mark.filterwarnings("error")
def test_only_the_ratio_of_amounts_matters():
    fleet = {"a": {"clients": 1, "amount": 1e-299, "labels": [1]}}
    data_summary, _ = dealt(fleet | {"b": {"clients": 1, "amount": 3e-299}})
    assert data_summary.train_rows.tolist() == [500, 1500]


def test_iid_shards_are_equal_and_a_fifth_is_held_out():
    data_summary, _ = dealt({"a": {"clients": 13}, "b": {"clients": 17}}, test_fraction=None)
    assert set(data_summary.train_rows + data_summary.test_rows) == {66, 67}
    assert set(data_summary.test_rows) == {13}


@pytest.mark.parametrize("per_client", [1, 2, 3, 10])
def test_each_client_holds_exactly_its_number_of_labels(per_client):
    _, shards = dealt({"a": {"clients": 20}}, partition="labels", labels_per_client=per_client)
    assert set((label_counts(shards.train) > 0).sum(axis=1)) == {per_client}


def test_sorted_rows_are_cut_into_shards_in_the_clients_order():
    _, shards = dealt({"a": {"clients": 3, "amount": [1, 1, 2]}}, partition="sorted")
    assert label_counts(shards.train).tolist() == [
        [200, 200, 100, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 100, 200, 200, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 200, 200, 200, 200, 200],
    ]


@pytest.mark.parametrize("alpha", [0.2, 1.0, 10.0])
def test_dirichlet_shares_have_the_variance_of_that_distribution(alpha):
    fleet = {name: {"clients": 1} for name in "abcd"}
    shares = [
        label_counts(dealt(fleet, seed=seed, partition="dirichlet", alpha=alpha)[1].train) / 200
        for seed in range(40)
    ]
    assert np.var(shares) == pytest.approx(0.25 * 0.75 / (4 * alpha + 1), rel=0.12)


@pytest.mark.parametrize("skew", [1.0, 0.8, 0.1])
def test_a_segment_gets_its_skew_of_favoured_labels_and_sizes_stay_equal(skew):
    fleet = {"urban": {"clients": 14}, "rural": {"clients": 6, "labels": [7, 8, 9]}}
    data_summary, shards = dealt(fleet, label_skew=skew)
    assert label_counts(shards.train)[14:, 7:].sum(axis=0).tolist() == [200 * skew] * 3
    assert set(data_summary.train_rows) == {100}


def test_segments_with_opposite_tastes_share_no_label():
    fleet = {"a": {"clients": 2, "labels": range(5)}, "b": {"clients": 9, "labels": range(5, 10)}}
    counts = label_counts(dealt(fleet)[1].train)
    assert (counts[:2, 5:].sum(), counts[2:, :5].sum()) == (0, 0)


def test_an_own_test_set_follows_each_clients_labels():
    own = Dataset(NUMBERED.x, NUMBERED.y, (NUMBERED.x[:500], NUMBERED.y[:500]))
    data_summary, shards = dealt(
        {"a": {"clients": 8}}, own, partition="dirichlet", test_fraction=0.5
    )
    assert (data_summary.train_rows.sum(), data_summary.test_rows.sum()) == (ROWS, 500)
    assert np.abs(label_counts(shards.test) - label_counts(shards.train) / 4).max() < 1
    assert "test_fraction is not used" in data_summary.notes[0]


def test_an_actor_is_sent_its_own_clients_rows_and_no_others():
    _, shards = dealt({"a": {"clients": 10}})
    own = shards.only(np.array([3, 8]))
    assert np.array_equal(own.train.x, shards.train.x[np.r_[600:800, 1600:1800]])


def test_repairing_empty_clients_is_reported():
    data_summary, _ = dealt({"a": {"clients": 100}}, partition="dirichlet", alpha=0.001)
    assert "clients empty" in data_summary.notes[0]


@pytest.mark.parametrize(
    ("fleet", "data", "expected"),
    [
        ({"a": {"clients": 2001}}, {}, "2,001 clients cannot share the 2,000 rows"),
        ({"a": {"clients": 2}}, {"partition": "labels"}, "must be from 5 to 10, not 2"),
        ({"a": {"clients": 1, "labels": range(10)}, "b": {"clients": 1}}, {}, "segments.b.clients"),
    ],
)
def test_an_impossible_partition_is_refused(fleet, data, expected):
    with pytest.raises(InputError, match=expected):
        dealt(fleet, **data)


@pytest.mark.parametrize("favoured", [{}, {"labels": [0]}])
def test_amount_sets_the_relative_size_of_shards(favoured):
    fleet = {"a": {"clients": 2, "amount": [1, 3]}, "b": {"clients": 2, "amount": 3, **favoured}}
    assert dealt(fleet)[0].train_rows.tolist() == [200, 600, 600, 600]


def test_a_segments_features_are_scaled_and_shifted_in_training_and_test_rows():
    pixels = Dataset(np.full((40, 1), 51, "uint8"), np.arange(40) % 2)
    fleet = {"a": {"clients": 1}, "b": {"clients": 1, "scale": 2, "shift": -1}}
    _, shards = dealt(fleet, pixels, test_fraction=0.5)
    for rows in (shards.train, shards.test):
        assert rows.x.ravel() == pytest.approx([0.2] * 10 + [-0.6] * 10)
