import json
import os
from pathlib import Path

import numpy as np
import pytest

from raysim import InputError
from raysim.data.load import load_data
from raysim.job.load import load_job
from tests.support import shared_file

USERS = {"007": ([[1, 2], [3, 4]], [0.0, 2.0]), "7": ([[5.5, 6]], [1])}


def write(path, rows, encoding="utf-8", **changes):
    content = {
        "users": list(rows),
        "num_samples": [len(y) for _, y in rows.values()],
        "user_data": {name: {"x": x, "y": y} for name, (x, y) in rows.items()},
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content | changes), encoding)
    return path


def loaded(path, **data):
    return load_data(load_job({"rounds": 1, "data": {"source": "leaf", "path": path} | data}))[1:]


def by_name(data_summary, rows):
    table = np.column_stack([rows.x, rows.y]).tolist()
    spans = zip(data_summary.names, rows.starts, rows.counts, strict=True)
    return {name: sorted(table[at : at + count]) for name, at, count in spans}


@pytest.mark.parametrize("path", ["all", "all/*.json"])
def test_users_from_several_files_become_clients(path):
    write("all/a.json", {"007": USERS["007"], "idle": ([], [])}, "utf-16")
    write("all/b.json", {"7": USERS["7"]}, "utf-8-sig", users=[7], hierarchies=[])
    data_summary, shards = loaded(path, test_fraction=0)
    assert by_name(data_summary, shards.train) == {
        "007": [[1, 2, 0], [3, 4, 2]],
        "7": [[5.5, 6, 1]],
    }
    assert (data_summary.task, data_summary.outputs, shards.train.x.dtype) == (
        "classification",
        3,
        "float32",
    )
    assert data_summary.notes == ("Users left out, with no training rows: 1.",)


def test_a_name_is_the_same_however_its_accent_is_stored():
    path = write("a.json", {"Zoe\u0308 ": USERS["7"]}, users=["Zo\xeb"])
    assert loaded(path)[0].names == ["Zo\xeb"]


def test_each_client_is_tested_on_its_own_rows():
    write("set/train/a.json", USERS)
    write("set/test/a.json", {"stranger": ([[0, 0]], [0]), "7": ([[8, 9]], [0])})
    data_summary, shards = loaded("set")
    assert by_name(data_summary, shards.test) == {"007": [], "7": [[8, 9, 0]]}
    assert "have no training rows: 1" in data_summary.notes[0]
    with pytest.raises(InputError, match="holds train/ and test/"):
        loaded("set/*/a.json")


def test_a_test_set_of_other_users_is_dealt_by_label():
    write("set/train/a.json", USERS)
    write("set/test/a.json", {"stranger": ([[0, 0], [8, 9]], [1, 2])})
    data_summary, shards = loaded("set")
    assert by_name(data_summary, shards.test) == {"007": [[8, 9, 2]], "7": [[0, 0, 1]]}


def test_a_fraction_or_the_task_makes_a_regression():
    assert loaded(write("a.json", USERS), task="regression")[0].task == "regression"
    data_summary, shards = loaded(write("a.json", USERS | {"z": ([[0, 0]], [-0.5])}))
    assert (data_summary.task, shards.train.y[-1].tolist()) == ("regression", [-0.5])
    with pytest.raises(InputError, match=r"user 'z': y\[0\] is -0.5"):
        loaded("a.json", task="classification")


def test_shape_folds_rows():
    path = write("a.json", {"a": ([list(range(6))], [0])})
    assert loaded(path, shape=[1, 2, 3])[1].train.x.tolist() == [[[[0, 1, 2], [3, 4, 5]]]]
    with pytest.raises(InputError, match=r"data\.shape: .* takes 4 values.* has 6"):
        loaded(path, shape=[2, 2])


def test_text_becomes_tokens_from_the_training_characters():
    write("set/train/a.json", {"a": (["aab", "b"], ["a", "c"])})
    write("set/test/a.json", {"a": (["azb", "aaa"], ["c", "z"])})
    data_summary, shards = loaded("set")
    assert (data_summary.classes[2:], shards.train.x.dtype) == (["a", "b", "c"], "int16")
    assert by_name(data_summary, shards.train) == {"a": [[0, 0, 3, 4], [2, 2, 3, 2]]}
    assert by_name(data_summary, shards.test) == {"a": [[2, 1, 3, 4]]}
    assert "their character: 1" in data_summary.notes[0]


@pytest.mark.parametrize(
    ("rows", "changes", "expected"),
    [
        (USERS, {"num_samples": [2, 5]}, "user '7' has 1 rows, and num_samples says 5"),
        (USERS, {"num_samples": [2]}, "a count for each of 2 users"),
        (USERS, {"users": ["7", "7"]}, "lists '7' twice"),
        (USERS, {"users": ["7"]}, "'007', which is not in users"),
        (USERS, {"users": ["7", "8"]}, "'8', which is not in user_data"),
        (USERS, {"user_data": []}, "not in LEAF's format"),
        ({"a": ([], [])}, {}, "no user has a row"),
        ({"a": ([[1]], [0, 1])}, {}, "x has 1 rows and y has 2"),
        ({"a": ([[1], [1, 2]], [0, 1])}, {}, "x has rows of different shapes"),
        ({"a": ([[1], [None]], [0, 1])}, {}, "x must hold numbers.*row 1 holds None"),
        ({"a": ([["n/a", 1]], [0])}, {}, "x must hold numbers.*row 0 holds 'n/a'"),
        ({"a": ([[1], [np.nan]], [0, 1])}, {}, r"x\[1\] is not finite"),
        ({"a": ([[1], [2]], [1, -1])}, {}, r"y\[1\] is -1.*regression"),
        ({"a": ([[1]], [[0, 1]])}, {}, r"y\[0\] is 0, 1, and a label is one"),
        (USERS | {"a": ([[1]], [0])}, {}, r"user 'a' has rows of x of shape \[1\]"),
        ({"a": (["face.jpg"], [1])}, {}, "x holds text.*file.py:function"),
        ({"a": ([["1", "a tweet"]], [1])}, {}, "x holds text"),
        ({"a": (["to be or"], ["not"])}, {}, "the one character that follows"),
    ],
)
def test_unclear_users_are_refused(rows, changes, expected):
    with pytest.raises(InputError, match=rf"a\.json: .*{expected}"):
        loaded(write("a.json", rows, **changes))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is not valid JSON"),
        ('{"users": ["a"', "is not valid JSON.*line 1"),
        pytest.param("[" * 100_000, "is not valid JSON", id="deep"),
        ('{"user_data": {"a": {}, "a": {}}}', "has the key 'a' twice"),
    ],
)
def test_broken_json_is_named(content, expected):
    Path("a.json").write_text(content)
    with pytest.raises(InputError, match=rf"a\.json: {expected}"):
        loaded("a.json")


def test_a_file_past_the_limit_is_refused():
    os.truncate(write("a.json", USERS), 2**31 + 1)
    with pytest.raises(InputError, match="limit of 2,048 MiB"):
        loaded("a.json")


def test_fedproxs_own_file_is_read_and_trained_on(simulate):
    path = shared_file("leaf/synthetic_1_1_test.json")
    content = json.loads(path.read_text())
    data_summary, shards = loaded(str(path), test_fraction=0)
    assert by_name(data_summary, shards.train) == {
        name: sorted(np.column_stack([own["x"], own["y"]]).astype("float32").tolist())
        for name, own in content["user_data"].items()
    }
    job = {"rounds": 20, "data": {"source": "leaf", "path": str(path)}, "local": {"steps": 5}}
    earlier, later = simulate(job).rounds.test_loss.dropna()
    assert later < earlier
