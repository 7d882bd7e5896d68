"""A client with no rows is left out: the run is that of a job which never had it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raysim
from tests import support

X = np.random.default_rng(0).normal(size=(20, 3)).astype("f")
Y = np.arange(20) % 2
ROWS = {"a": (X[:8], Y[:8]), "b": (X[:0], Y[:0]), "c": (X[8:], Y[8:]), "d": []}
WITH = {
    "near": {"members": ["a", "b", "c"], "seconds_per_step": [1, 2, 3]},
    "far": {"members": ["d"]},
}
WITHOUT = {"near": {"members": ["a", "c"], "seconds_per_step": [1, 3]}}
NOTE = "Clients left out, as they have no training rows: 2 (b, d)."


def by_name(client, name):
    return ROWS[name]


@pytest.mark.parametrize("is_function", [False, True])
def test_its_place_in_the_segments_lists_goes_with_it(on_ray, backend, is_function):
    data = by_name if is_function else ROWS
    run = on_ray({"rounds": 1, "segments": WITH, "evaluate": {"every": 1}}, data=data)
    assert NOTE in run.info["notes"]
    resumed = support.resume_on(backend, run.path, {"rounds": 2}, data=data)
    others = by_name if is_function else {name: ROWS[name] for name in "ac"}
    support.assert_same_results(
        resumed, on_ray({"rounds": 2, "segments": WITHOUT, "evaluate": {"every": 1}}, data=others)
    )


@pytest.mark.slow
def test_the_twins_and_the_report_go_without_it():
    job = {"rounds": 1, "segments": WITH, "audit": {"twins": ["ideal"]}}
    run = raysim.run(job, "run", data=ROWS, actors=0, progress=False)
    assert run.twins["ideal"].clients["name"].tolist() == ["a", "c"]
    assert NOTE in Path("run/report.html").read_text()


@pytest.mark.parametrize("empty", ["", "x,y\n"])
def test_an_empty_file_or_frame_is_such_a_client(plan, empty):
    frame, job = pd.DataFrame({"x": X[:, 0], "y": Y}), {"rounds": 1, "segments": WITH}
    frames = {"a": frame, "b": frame[:0], "c": frame, "d": pd.DataFrame()}
    for name, each in frames.items():
        Path(f"{name}.csv").write_text(each.to_csv(index=False) if len(each) else empty)
    from_files = plan(job | {"data": {"source": "table", "path": "*.csv", "target": "y"}})
    for run in (from_files, plan(job | {"data": {"target": "y"}}, data=frames)):
        assert NOTE in run.info["notes"]
        assert run.clients["seconds_per_step"].tolist() == [1, 3]


def test_a_table_says_which_gaps_emptied_it(plan):
    frame = pd.DataFrame({"site": [*"aabcc"], "x": [1, 2, None, 4, 5], "y": [0, 1, 0, 1, 0]})
    run = plan({"rounds": 1, "data": {"target": "y", "client_column": "site"}}, data=frame)
    assert run.clients["name"].tolist() == ["a", "c"]
    assert "'b' has no row left once those with missing" in "\n".join(run.info["notes"])
