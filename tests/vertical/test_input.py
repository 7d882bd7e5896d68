"""Bad jobs and tables, and tables as people save them."""

import re
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w

import raysim
from raysim import InputError
from tests.support import command
from tests.test_cli import heavy_imports
from tests.vertical.sites import by_id, complete, job_of

B = "id,x,y / 1,1,4 / 2,5,6"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,x / 7,1 / 8,2 / 7,3", "a.csv, row 4: id '7' is a duplicate of row 2."),
        ("id,x / 7,1 /  ,2", "a.csv, row 3: has no id."),
        (pd.DataFrame({"id": [1, None], "x": [1, 2]}), "row 2: has no id."),
        (pd.DataFrame({"id": [2.0**60], "x": [1]}), "too large to be exact"),
        (pd.DataFrame({"id": np.float32([2**24]), "x": [1]}), "too large to be exact"),
        ("id,w / 7,1", "sites.a and sites.b have no shared column besides id"),
        ("id,x / 7,", "no shared column"),
        ("id / 7", "sites.a has no shared column"),
        ("ids,x / 7,1", "has no column 'id' for id_column. Did you mean ids?"),
        ("id,x / 7,low", "x holds numbers at sites.b and text at sites.a."),
        ("id,x / 7,1 / 8,2 / 9,few", "row 4: x is 'few', among numbers."),
        ("id,x / 7,1 / 8,inf", "row 3: x is inf, which is too large. List it in sites.a.missing."),
        ("id,x,on / 7,1,2024-01-01", "in sites.a.drop, or in categories if it is one."),
        ("id,x,X / 7,1,2", "two columns are called 'X'"),
        ("id,x", "has a header and no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        complete({"a": table, "b": B})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"neighbors": 3}, "neighbors: unknown key. Did you mean neighbours?"),
        ({"Neighbours": 0}, "neighbours: must be at least 1"),
        ({"id_column": None}, "id_column: is missing."),
        ({"sites.b": None}, "sites: needs two or more"),
        ({"sites.b.path": None}, "sites.b.path: is missing."),
        ({"sites.b.path": "gone.csv"}, "gone.csv does not exist."),
        ({"sites.b.source": "iris"}, "sites.b.source: does not apply"),
        ({"sites.b.keep": "why"}, "has no column 'why' for sites.b.keep."),
        ({"sites.b.drop": "why"}, "has no column 'why' for sites.b.drop."),
        ({"sites.b": {"source": "iris", "rows": [1, 151]}}, "iris has only 150 rows"),
        ({"categories": "why"}, "categories: no site has a column 'why'."),
        ({"sites.A.source": "iris"}, "'a' and 'A' are one file on some systems."),
        *(
            ({f'sites."{name}".source': "iris"}, "cannot be the name of a file")
            for name in ("../up", "a/b", "a\\b", "", ".hidden", "NUL", "a\nb", "c:", "x" * 300)
        ),
    ],
)
def test_a_bad_job_is_refused_with_its_key(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        complete({"a": "id,x / 7,1", "b": B}, overrides)


def test_a_column_listed_as_a_category_may_be_numbers_at_one_site_only():
    done = complete({"a": "id,x / p,5 / q,many", "b": B}, categories=["x"])
    assert by_id(done, "a").y.to_dict() == {"p": 6, "q": 5}


def test_a_sites_keys_say_how_its_file_is_read():
    Path("a.txt").write_text("p;1.250;Ann\nq;-9;Bo\n")
    keys = {"columns": ["ID", "X", "name"], "drop": "name", "decimal": ",", "missing": "-9"}
    done = complete({"a": {"path": "a.txt"} | keys, "b": B}, neighbours=1)
    assert done.table("a")[["ID", "y"]].values.tolist() == [["p", 6], ["q", 5]]
    assert "name" not in done.table("b")


def test_without_the_extra_hashes_work_and_psi_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "private_set_intersection.python", None)
    tables = {"a": "id,x / 1,1", "b": B}
    assert complete(tables).matching == "hashes"
    with pytest.raises(InputError, match=re.escape('pip install ".[psi]"')):
        raysim.complete(job_of(tables, matching="psi"))


@pytest.mark.parametrize("name", ["run", "plan", "check", "sweep"])
def test_other_commands_point_to_complete(name):
    result = command(name, "tumours")
    assert result.exit_code == 2
    assert "Use raysim complete." in result.stderr


def test_complete_points_to_run_and_imports_nothing_heavy_to_do_so():
    assert "is a training job. Use raysim run." in command("complete", "phones").stderr
    assert heavy_imports("from raysim.cli import app; app(['complete', 'phones'])") == (2, "[]")


@pytest.mark.parametrize("held", ["a.parquet", "completion.json", "run.json"])
def test_a_folder_with_results_is_left_alone(held):
    Path("job.toml").write_text(tomli_w.dumps(job_of({"a": "id,x / 1,1", "b": B})))
    Path("out").mkdir()
    Path("out", held).write_text("mine")
    result = command("complete", "job.toml", "--out", "out")
    assert (result.exit_code, "already holds" in result.stderr) == (2, True)
    assert [(each.name, each.read_text()) for each in Path("out").iterdir()] == [(held, "mine")]


def test_a_run_does_not_take_a_completions_folder():
    path = complete({"a": "id,x / 1,1", "b": B}).path
    assert "already holds completion.json" in command("plan", "hospitals", "--out", path).stderr
    assert "holds completed tables" in command("report", path).stderr


def test_whole_decimals_in_parquet_match_the_same_digits_in_csv():
    ids = [Decimal(f"{number}.0000000000") for number in (0, 1, 10**20)]
    doses = [Decimal(text) for text in ("0.25", "2.00", "3.50")]
    database = pd.DataFrame({"id": ids, "x": [1, 2, 3], "dose": doses})
    done = complete({"a": f"id,x / 0,3 / 1,1 / {10**20},2", "b": database})
    assert done.table("a")["dose"].tolist() == [0.25, 2, 3.5]
    assert not done.table("a")["dose_filled"].any()


@pytest.mark.parametrize(
    ("rows", "keys", "expected"),
    [
        ("1,1 / Unknown,2", {"sites.a.missing": ["unknown"]}, "row 3: has no id"),
        ("1,1 / 1.23457E+17,2", {}, "row 3: id is 1.23457E+17, a number that has lost digits"),
        ("1,1", {"categories": ["ID"]}, "categories: lists the identifier"),
        (
            "1,1",
            {"not_compared": ["xx"]},
            "not_compared: no site has a column 'xx'. Did you mean x?",
        ),
        ("1,1", {"not_compared": ["x"]}, "not_compared: leaves sites.a and sites.b no shared"),
    ],
)
def test_what_cannot_match_or_compare_people_is_refused(rows, keys, expected):
    with pytest.raises(raysim.InputError, match=re.escape(expected)):
        complete({"a": f"id,x / {rows}", "b": "id,x,y / 1,1,4"}, keys)


def test_a_number_that_marks_gaps_can_be_an_identifier():
    done = complete({"a": "id,x / 999,1", "b": "id,x,y / 999,1,4"}, {"sites.a.missing": ["999"]})
    assert done.pairs.matched.tolist() == [1]


def test_an_index_that_pandas_saved_as_a_range_is_the_identifier():
    pd.DataFrame({"x": [1, 2], "y": [5, 6]}, pd.RangeIndex(3, 7, 2, name="id")).to_parquet(
        "b.parquet"
    )
    done = complete({"a": "id,x / 5,1 / 3,2", "b": {"path": "b.parquet"}})
    assert done.table("a").y.tolist() == [6, 5]
