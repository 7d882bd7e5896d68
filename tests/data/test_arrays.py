from pathlib import Path

import numpy as np
import pytest

from raysim import InputError
from raysim.data.arrays import checked_pair, from_arrays
from raysim.data.load import load_data
from raysim.job.load import load_job

OWN = "own.py:build"
PAIR = {"x": np.arange(3), "y": np.arange(3)}
TEST = {"x_test": np.arange(2), "y_test": np.arange(2)}


def job(kind="linear"):
    Path("own.py").write_text("def build(): ...\n")
    Path("rows.npz").touch()
    data = {"source": "npz", "path": "rows.npz"}
    return load_job({"rounds": 1, "data": data, "model": {"kind": kind}})


@pytest.mark.parametrize(
    ("kind", "x", "expected"),
    [
        ("mlp", np.array([1, 255]), "float32"),
        ("lstm", np.array([0, 32_767]), "int16"),
        ("lstm", np.array([0, 32_768]), "int32"),
        ("lstm", np.array([0, 255], "uint8"), "int16"),
        (OWN, np.array([-40_000, 1]), "int32"),
        (OWN, np.array([0, 2**40]), "int64"),
        (OWN, np.array([0, 255], "uint8"), "float32"),
    ],
)
def test_integers_stay_whole_only_for_models_that_can_take_tokens(kind, x, expected):
    checked, _ = checked_pair(x, [0, 1], "data", job(kind).model)
    assert (checked.dtype, checked.ravel().tolist()) == (expected, x.tolist())


def test_training_and_test_tokens_share_the_wider_type():
    dataset = from_arrays(
        PAIR | TEST | {"x_test": np.array([1, 70_000])}, "data", job("lstm").model
    )
    assert (dataset.x.dtype, dataset.test[0][1, 0]) == ("int32", 70_000)


def test_a_label_for_each_position_needs_a_users_model():
    y = [[3, -100], [0, 1]]
    assert checked_pair([1, 2], y, "data", job(OWN).model)[1].tolist() == y
    with pytest.raises(InputError, match="needs a model of your own"):
        checked_pair([1, 2], y, "data", job("lstm").model)
    with pytest.raises(InputError, match="-100 at the positions to ignore"):
        checked_pair([1, 2], [[3, -1], [0, 1]], "data", job(OWN).model)


def test_tokens_and_their_positions_labels_reach_the_data_summary():
    own = job(OWN)
    np.savez("rows.npz", x=[[0, 8], [2, 3]], y=[[-100, 4], [0, 1]], client=["a", "b"])
    _, data_summary, shards = load_data(own)
    assert (data_summary.tokens, data_summary.outputs, data_summary.task) == (
        9,
        5,
        "classification",
    )
    assert shards.train.y.tolist() == [[-100, 4], [0, 1]]


@pytest.mark.parametrize("kept", [0, 100, -10])
def test_a_file_that_is_cut_short_is_named(kept):
    linear = job()
    np.savez("rows.npz", **PAIR)
    Path("rows.npz").write_bytes(Path("rows.npz").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"rows\.npz: is not an \.npz file"):
        load_data(linear)


def test_a_negative_token_is_refused():
    with pytest.raises(InputError, match="data: x holds -1"):
        checked_pair([[-1, 2]], [0], "data", job("lstm").model)


@pytest.mark.parametrize("kind", [int, str, bytes, object])
def test_owners_are_text_or_integers(kind):
    client, tested = np.array([9, 10, 9]).astype(kind), np.array([10, 9])
    arrays = PAIR | TEST | {"client": client, "client_test": tested, "segment": np.array([*"aba"])}
    owners = from_arrays(arrays, "data", job().model).owners
    assert [owners.names[at] for at in (*owners.train, *owners.test)] == ["9", "10", "9", "10", "9"]
    assert dict(zip(owners.names, owners.segments, strict=True)) == {"9": "a", "10": "b"}


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"segment": [1, 1, 1]}, "holds segment without client"),
        ({"x_test": [1]}, "holds x_test without y_test"),
        ({"client": [1, 2]}, "client must hold a name for each of the 3 rows"),
        ({"client": ["a", " ", "b"]}, r"client\[1\] is ' '"),
        ({"client": [1.5, 2, 3]}, r"client\[0\] is 1.5"),
        ({"client": [1, 2, 1], "segment": [1, 1, 2]}, r"segment\[2\] puts client '1' in '2'"),
        (
            TEST | {"client": [1, 2, 1], "client_test": [1, 3], "segment": [1, 1, 1]},
            "client_test names '3'",
        ),
        (TEST | {"y_test": [0.5, 1]}, "y_test differs from y"),
    ],
)
def test_arrays_that_disagree_are_refused(arrays, expected):
    with pytest.raises(InputError, match=f"data: {expected}"):
        from_arrays(PAIR | arrays, "data", job().model)
