"""The search, against scikit-learn and against a plain loop."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.impute import KNNImputer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from raysim.vertical.neighbours import search
from raysim.vertical.neighbours.space import Space
from tests.vertical.sites import by_id, complete, split


def with_ids(frame):
    return frame.assign(id=frame.index.astype(str))


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("neighbours", [1, 5])
def test_real_data_split_by_columns_agrees_with_scikit_learn(scale, neighbours):
    frame = with_ids(load_breast_cancer(as_frame=True).frame)
    shared, own, far = (list(frame.columns[at : at + 10]) for at in (0, 10, 20))
    tables = split(frame, shared + own, [*shared, *far, "target"])
    a = by_id(complete(tables, neighbours=neighbours, scale=scale, categories=["target"]), "a")

    donors, people = tables["b"], a[a.target_filled]
    assert list(people.index) == [str(at) for at in range(189)]
    scaler = StandardScaler(with_std=scale).fit(donors[shared])
    known, asked = scaler.transform(donors[shared]), scaler.transform(people[shared])
    keys = {"n_neighbors": neighbours, "weights": "distance", "algorithm": "kd_tree"}
    model = KNeighborsRegressor(**keys).fit(known, donors[far])
    np.testing.assert_allclose(people[far], model.predict(asked), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(people.b_distance, model.kneighbors(asked)[0][:, 0], rtol=1e-9)
    votes = KNeighborsClassifier(**keys).fit(known, donors.target).predict(asked)
    assert people.target.tolist() == votes.tolist()
    np.testing.assert_array_equal(a[~a.target_filled][far], frame[189:378][far])


def test_gaps_in_the_people_and_in_the_block_agree_with_scikit_learns_imputer():
    frame, rng = load_diabetes(as_frame=True).frame, np.random.default_rng(0)
    shared, block = ["bmi", "bp", "s1", "s2", "s5"], ["age", "s3", "s6", "target"]
    people = frame[:150][shared].mask(rng.random((150, 5)) < [0.2, 0.2, 0.2, 0, 0])
    donors = frame[150:][shared + block]
    donors[block] = donors[block].mask(rng.random((292, 4)) < [0, 0.3, 0.8, 0.97])
    a = complete({"a": with_ids(people), "b": with_ids(donors)}, scale=False).table("a")
    imputer = KNNImputer(weights="distance").fit(donors)
    expected = imputer.transform(people.reindex(columns=shared + block))[:, 5:]
    np.testing.assert_allclose(a[block], expected, rtol=1e-7, atol=1e-10)


def plain_distances(person, donors, scale):
    """The definition in docs/vertical.md, a column at a time."""
    total, used, present = np.zeros(len(donors)), 0, 0
    for name, column in donors.items():
        if column.nunique() <= scale:
            continue
        used += 1
        if pd.isna(person[name]):
            continue
        present += 1
        if name.startswith("n"):
            squares = ((column - person[name]) / (column.std(ddof=0) if scale else 1)) ** 2
        else:
            squares = 2.0 * (column != person[name])
        squares = squares.where(column.notna())
        total += squares.fillna(squares.mean()).to_numpy()
    return np.sqrt(total * used / present)


@settings(max_examples=100)
@given(
    seed=st.integers(0, 10**6),
    donors=st.sampled_from([3, 40, 333, 1500]),
    count=st.sampled_from([1, 3, 7]),
    levels=st.lists(st.sampled_from([2, 5, 60]), max_size=3),
    spread=st.sampled_from(["plain", "whole", "far clusters", "huge", "tiny"]),
    gaps=st.sampled_from([0, 0.3]),
    scale=st.booleans(),
)
def test_the_search_is_exact(monkeypatch, seed, donors, count, levels, spread, gaps, scale):
    monkeypatch.setattr(search, "_SCORES", 5000)
    monkeypatch.setattr(search, "_MEASURED", 500)
    rng, rows, count = np.random.default_rng(seed), donors + 6, min(count, donors)
    numbers = rng.normal(size=(rows, 2))
    if spread == "whole":
        numbers = numbers.round()
    elif spread == "far clusters":  # float32 cannot tell the members of one apart.
        numbers += 1e5 * rng.integers(2, size=(rows, 1))
    numbers *= {"huge": 1e30, "tiny": 1e-25}.get(spread, 1)
    frame = pd.DataFrame(numbers, columns=["n0", "n1"])
    for at, many in enumerate(levels):
        frame[f"c{at}"] = [f"level {each}" for each in rng.integers(many, size=rows)]
    frame = frame.mask(rng.random(frame.shape) < gaps)
    table = pa.Table.from_pandas(frame)
    space = Space(table.slice(6), scale)
    points = space.points(table.slice(0, 6))
    placed = np.flatnonzero(~np.isnan(points).all(axis=1))
    if len(placed):
        found, distances = search.nearest(space, points[placed], np.arange(donors), count)
        for row, own, apart in zip(placed, found, distances, strict=True):
            expected = plain_distances(frame.iloc[row], frame[6:], scale)
            np.testing.assert_allclose(apart, np.sort(expected)[:count], rtol=1e-9)
            np.testing.assert_allclose(apart, expected[own], rtol=1e-9)
            assert len(set(own)) == count


@pytest.mark.parametrize("far", [0, 1e6])
@pytest.mark.parametrize("held", [3000, 40_000])
def test_many_people_get_what_measuring_every_pair_gives(monkeypatch, far, held):
    """With ties, in several chunks, and past people for whom single precision is not enough."""
    monkeypatch.setattr(search, "_SCORES", held)
    monkeypatch.setattr(search, "_CACHED", 6000)
    rng, rows = np.random.default_rng(0), 2303
    frame = pd.DataFrame({"x": rng.normal(size=rows).round(2), "flag": rng.integers(2, size=rows)})
    frame["common"], frame["rare"] = rng.geometric(0.1, rows), rng.integers(500, size=rows)
    frame = frame.astype(dict.fromkeys(frame.columns[1:], str)).mask(rng.random((rows, 4)) < 0.3)
    frame.loc[200:210, "x"] += far
    table = pa.Table.from_pandas(frame)
    space = Space(table.slice(300), scale=False)
    points = space.points(table.slice(0, 300))
    points = points[~np.isnan(points).all(axis=1)]
    found, distances = search.nearest(space, points, np.arange(2003), 3)
    for point, own, apart in zip(points, found, distances, strict=True):
        expected = space.distances(np.tile(point, (2003, 1)), space.donors)
        assert own.tolist() == np.argsort(expected, kind="stable")[:3].tolist()
        assert apart.tolist() == expected[own].tolist()


def test_of_equally_near_donors_the_earliest_win():
    space = Space(pa.table({"x": np.tile([0.1, 0.3, 9.0], 400)}), scale=True)
    found, distances = search.nearest(space, np.array([[0.3]]), np.arange(1200), 4)
    assert found.tolist() == [[1, 4, 7, 10]]
    assert math.fsum(distances[0]) == 0
