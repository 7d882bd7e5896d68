"""The `table` source, against values worked out by hand or by pandas and scikit-learn."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from raysim.data.load import load_data
from raysim.job.load import load_job
from raysim.tabular import grid
from raysim.util.errors import InputError
from tests.support import ROOT, shared_file, weights

CLEAN = """\
site,age,dose,ward,outcome
007,54,1.5,Médecine,sick
7,47,0.25,Surgery,well
NA,61,-2.125,Surgery,well
"""
BODY = CLEAN.partition("\n")[2]
COLUMNS = ["site", "age", "dose", "ward", "outcome"]
KEYS = {"target": "outcome", "client_column": "site"}
RAW = {"scale": False, "test_fraction": 0}


def job_of(**keys):
    job = {"rounds": 1, "data": {"source": "table"} | keys}
    is_dealt = not keys.get("client_column") and Path(keys.get("path", "")).is_file()
    return job | ({"segments": {"all": {"clients": 1}}} if is_dealt else {})


def load(text=None, frames=None, **keys):
    if text is not None:
        Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        keys["path"] = "t.csv"
    return load_data(load_job(job_of(**keys)), frames)


def assert_is_clean(loaded):
    _, data_summary, shards = loaded
    assert data_summary.names == ["007", "7", "NA"]
    assert data_summary.classes == ["sick", "well"]
    assert shards.train.x.dtype == np.float32
    assert shards.train.x.tolist() == [[54, 1.5, 1, 0], [47, 0.25, 0, 1], [61, -2.125, 0, 1]]
    assert shards.train.y.tolist() == [0, 1, 1]


def frame():
    cells = [line.split(",") for line in BODY.splitlines()]
    return pd.DataFrame(cells, columns=COLUMNS).astype({"age": int, "dose": float})


ARFF = """\
% A comment
@RELATION 'a trial'

@attribute site string
@ATTRIBUTE 'age' INTEGER
@attribute dose\treal
@attribute ward{Médecine,'Surgery'}
@attribute outcome {sick, well}
@data
% Another
"""
SAVED = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": f'Outcome\nWard 5", by site\n\n{CLEAN}',
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace(",Surgery", ', "Surgery"'),
    "capitals": ",".join(COLUMNS).upper() + "\n" + BODY,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "joined files": CLEAN.replace("NA,", ",".join(COLUMNS) + "\nNA,"),
    "row labels": frame().to_csv(),
    "separated by spaces": CLEAN.replace(",", " "),
    "spaces and a tab": re.sub(r" (\S+\n)", r"\t\1", CLEAN.replace(",", " ")),
    "numpy's savetxt": "# " + CLEAN.replace(",", " "),
    "R's write.table": "".join(
        f'"{row}" {line}' if row else re.sub(r"(\w+)", r'"\1"', line)
        for row, line in enumerate(CLEAN.replace(",", " ").splitlines(keepends=True))
    ),
    "arff with tabs": ARFF + BODY.replace(",", "\t"),
    "aligned by spaces": frame().to_string(index=False).replace("\n", "  \n"),
    "spaces and decimal commas": CLEAN.replace(",", " ")
    .replace(".", ",")
    .replace("Surgery", '"Surgery"'),
    "arff": ARFF + BODY.replace("Surgery", " 'Surgery' ").replace("sick", '"sick" % seen'),
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(form):
    assert_is_clean(load(SAVED[form], **KEYS, **RAW))


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        CLEAN,
        f"Patients, 2024\n\n{BODY}",
        BODY.replace(",", ";").replace(".", ","),
        BODY.replace(",", "  "),
    ],
)
def test_columns_name_a_file_with_no_header(text):
    assert_is_clean(load(text, columns=COLUMNS, **KEYS, **RAW))


def test_parquet_and_dataframes_read_as_the_text_does():
    frame().set_axis([5, 3, 9]).to_parquet("t.parquet")
    assert_is_clean(load(path="t.parquet", **KEYS, **RAW))
    assert_is_clean(load(frames=frame().astype({"ward": "category"}), **KEYS, **RAW))
    assert_is_clean(load(frames=frame().set_index("site"), **KEYS, **RAW))
    by_site = {name: rows.drop(columns="site") for name, rows in frame().groupby("site")}
    assert_is_clean(load(frames=by_site, target="outcome", **RAW))


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(monkeypatch):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Patients")
    for row in [["Trial"], [], COLUMNS, *frame().to_numpy().tolist()]:
        sheet.append(row)
    sheet["A4"], sheet["A4"].number_format = 7, "000"
    book.save("t.xlsx")
    assert_is_clean(load(path="t.xlsx", **KEYS, **RAW))
    book.copy_worksheet(sheet)
    book.save("t.xlsx")
    assert_is_clean(load(path="t.xlsx", sheet="patients", **KEYS, **RAW))
    with pytest.raises(InputError, match="could be on sheet Patients or Patients Copy"):
        load(path="t.xlsx", **KEYS)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r'pip install "\.\[excel\]"'):
        load(path="t.xlsx", **KEYS)


@pytest.mark.parametrize("pattern", ["sites/{}.csv", "sites/{}/rows.csv"])
def test_each_file_is_a_client_whatever_its_column_order(pattern):
    for at, (name, rows) in enumerate(frame().groupby("site")):
        path = Path(pattern.format(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = rows.drop(columns="site").iloc[:, :: -1 if at else 1]
        rows.to_csv(path, index=False, sep=",;\t"[at], decimal=".,."[at])
    assert_is_clean(load(path=pattern.format("*"), target="outcome", **RAW))


def test_a_file_that_lacks_a_column_is_named():
    Path("a.csv").write_text("x,z,y\n1,2,0\n")
    Path("b.csv").write_text("x,y\n1,1\n")
    with pytest.raises(InputError, match=r"b\.csv: has no column 'z', which .*a\.csv has"):
        load(path="*.csv", target="y")
    assert load(path="*.csv", target="y", drop=["z"])[1].features == ["x"]


def test_an_accent_is_the_same_however_it_is_encoded():
    _, data_summary, _ = load(
        "c,x,y\nZ\u00fcrich,1,0\nZu\u0308rich,2,1\n", target="y", client_column="c"
    )
    assert data_summary.names == ["Zürich"]
    assert "The inputs are x." in data_summary.notes


def test_a_column_gives_the_segments():
    text = "c,area,x,y\nb,north,1,0\na,south,2,1\nc,north,3,1\n"
    job, data_summary, _ = load(text, target="y", client_column="c", segment_column="area")
    assert {name: each.clients for name, each in job.segments.items()} == {"north": 2, "south": 1}
    assert (data_summary.names, data_summary.features) == (["b", "c", "a"], ["x"])


GAPS = "c,x,k,y\na,1,1.0,0\nb,?,2,1\nc,5,,1\nd,-9.0,1,0\na,7,3,NA\n"


@pytest.mark.parametrize(
    ("fill", "expected"),
    [
        ("zero", [[1, 1, 0], [0, 0, 1], [5, 0, 0], [0, 1, 0]]),
        ("mean", [[1, 1, 0], [3, 0, 1], [5, 2 / 3, 1 / 3], [3, 1, 0]]),
    ],
)
def test_gaps_are_filled_and_counted(fill, expected):
    keys = {"target": "y", "client_column": "c", "categories": "k", "missing": "-9"}
    _, data_summary, shards = load(GAPS, fill=fill, **keys, **RAW)
    assert data_summary.features == ["x", "k=1", "k=2"]
    np.testing.assert_allclose(shards.train.x, expected, rtol=1e-6)
    assert "Dropped 1 of 5 rows with missing values: 1 in y." in data_summary.notes
    assert any("Filled 3" in note and "2 in x, 1 in k" in note for note in data_summary.notes)


@pytest.mark.parametrize(
    ("labels", "keys", "classes", "y"),
    [
        ("No Yes YES no", {}, ["no", "yes"], [0, 1, 1, 0]),
        ("1_yes 0_no 1_yes", {}, ["0_no", "1_yes"], [1, 0, 1]),
        ("<50 >50", {}, ["<50", ">50"], [0, 1]),
        ("low. high low HIGH.", {"spelling": "merge"}, ["high", "low"], [1, 0, 1, 0]),
        ("a. a b", {"spelling": "keep"}, ["a", "a.", "b"], [1, 0, 2]),
        ("-1 1 1.0 -1", {}, ["-1", "1"], [0, 1, 1, 0]),
        ("1 2 3 3 2 1", {}, ["1", "2", "3"], [0, 1, 2, 2, 1, 0]),
        ("0 2 1 4", {"threshold": 1}, ["y <= 1", "y > 1"], [0, 1, 0, 1]),
        ("10 9 30", {"task": "classification"}, ["9", "10", "30"], [1, 0, 2]),
        ("10 9 30", {"task": "regression"}, None, [[10], [9], [30]]),
        ("0.5 9 30", {}, None, [[0.5], [9], [30]]),
    ],
)
def test_the_target_becomes_classes_or_amounts(labels, keys, classes, y):
    text = "c,x,y\n" + "".join(f"{at},1,{label}\n" for at, label in enumerate(labels.split()))
    _, data_summary, shards = load(text, target="y", client_column="c", **keys, **RAW)
    assert (data_summary.classes, shards.train.y.tolist()) == (classes, y)
    assert (f"1 is {classes[1]!r}" if classes else "Regression on y") in data_summary.notes[0]


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("x;y\n1.250;0\n2;1\n", {"decimal": ","}, [2, 1250]),
        ("x;y\n1.250;0\n2;1\n", {"decimal": "."}, [1.25, 2]),
        ("x;y\n1.250,5;0\n2 000;1\n", {}, [1250.5, 2000]),
        ('x,y\n"1,250.5",0\n"2,000,000",1\n', {}, [1250.5, 2e6]),
    ],
)
def test_thousands_are_read_where_they_are_certain(text, keys, expected):
    assert sorted(load(text, target="y", **keys, **RAW)[2].train.x.ravel()) == expected


IDS = "x,y\n" + "".join(f"p{at},{at % 2}\n" for at in range(1200))


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("", {}, "t.csv: is empty"),
        ("x,y\n", {}, "has a header and no rows"),
        ("x,label\n1,0\n", {"target": "lable"}, "no column 'lable' for data.target. Did you mean"),
        ("1,0\n2,1\n", {}, "name its columns in data.columns"),
        ("1,0\n2,1\n", {"columns": ["x", "z", "y"]}, "rows have 2 cells, and data.columns has 3"),
        ("x,X,y\n1,2,0\n", {}, "row 1: two columns are called 'X'"),
        ("T\n\nx,y\n1,0\n\n2,1\n1O,1\n", {}, "t.csv, row 7: x is '1O', among numbers"),
        ("x,y\n1,0\n2,5,1\n", {}, "row 3: has more cells"),
        ("x,z,y\n1,2,0\n2,1\n", {}, "row 3: has fewer cells"),
        ('x,y\n1,a\n2,"b\n3,a\n', {}, "row 3: opens a quote that never closes"),
        (
            "x;y\n2;1\n1.250;0\n",
            {},
            "row 3: x is 1.250, which may have a decimal mark or a thousands separator",
        ),
        ("x,y\n1,0\ninf,1\n", {}, "row 3: x is inf, which is too large"),
        ("x,y\n5%,0\n7%,1\n", {}, "row 2: x is '5%', which is not a plain number"),
        ("x,y\nEU,0\nNA,1\n", {}, "row 3: x is 'NA', which may be a real value or a missing one"),
        ("x,y\nMale,0\nmale,1\n", {}, "row 3: x 'male' is 'Male' in"),
        ("x,y\n1,low\n2,high\n3,low.\n", {}, "row 4: y 'low.' is 'low' in"),
        ("x,y\n5-Mar,0\n6-Apr,1\n", {}, "x is '5-Mar', which is not a plain number"),
        ("x,y\n5 kg,0\n6 kg,1\n", {}, "x is '5 kg', which is not a plain number"),
        ("x z y\n1 2 0\n3 4 0\n2   1 \n", {}, "row 4: has fewer cells"),
        ("an x,the y\n1,0\n2,1\n", {}, "no column 'y' for data.target"),
        (f"{ARFF}a,1,2,Surgery\n", {}, "row 11: has 4 cells, and the file has 5 attributes"),
        (f"{ARFF}{{0 a}}\n", {}, "row 11: is a sparse row"),
        (f"{ARFF}a,1,2,Surgery,wel\n", {}, "row 11: outcome is 'wel', which its @attribute line"),
        (ARFF, {}, "has a header and no rows"),
        ("x,y\na,0\nb,1\nTotal,1\n", {}, "row 4: looks like a Total"),
        ("x,y\n1,10\n2,25\n3,40\n", {}, "may be classes or amounts"),
        ("x,y\n1,1\n2,3\n", {"threshold": 0}, "every row has one class"),
        ("x,y\n1,0\n2,1\n", {"drop": "y"}, "data.drop: 'y' is in data.target too"),
        ("x,y\n1,0\n2,1\n", {"drop": "xx"}, "no column 'xx' for data.drop"),
        ("c,x,y\na,1,0\n,2,1\n", {"client_column": "c"}, "row 3: has no c"),
        ("c,x,y\na,,0\nb,,1\n", {"client_column": "c"}, "row 2: the table has no row left"),
        (
            "c,s,x,y\na,n,1,0\na,m,2,1\n",
            {"client_column": "c", "segment_column": "s"},
            "row 3: client 'a' has s 'm' here and 'n' in",
        ),
        ("x,z,y\n1,,0\n2,?,1\n", {"fill": "mean"}, "z has no value in any row"),
        (IDS, {"categories": "x"}, "1,200 different values, like an identifier"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_wrong_or_ambiguous_is_named(text, keys, expected):
    with pytest.raises(InputError) as refusal:
        load(text, **{"target": "y"} | keys)
    assert expected in str(refusal.value)


def test_a_table_needs_a_path_or_frames_within_the_limits(monkeypatch):
    with pytest.raises(InputError, match=r"data\.path: is missing"):
        load(target="y")
    with pytest.raises(InputError, match="takes a DataFrame"):
        load(frames=[1, 2], target="y")
    monkeypatch.setattr(grid, "MAX_CELLS", 14)
    with pytest.raises(InputError, match="3 rows of 5 columns is past the limit"):
        load(CLEAN, **KEYS)


@given(st.integers(0, 2**32), st.sampled_from([";,", ",.", "\t,", "|."]))
def test_any_numbers_come_back_as_they_were_saved(seed, style):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6, 3)) * 10.0 ** rng.integers(-8, 9, (6, 3))
    table = pd.DataFrame(x).assign(c=range(6), y=[0, 1] * 3)
    text = table.to_csv(index=False, sep=style[0], decimal=style[1])
    shards = load(text, target="y", client_column="c", **RAW)[2]
    np.testing.assert_array_equal(shards.train.x, x.astype(np.float32))


@given(st.integers(0, 2**32))
def test_scaling_is_scikit_learns_on_the_pooled_training_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 4)) * [1, 1e-4, 0, 1] + [0, 5, 0.1, 1.7e9]
    x[rng.random(x.shape) < 0.1] = np.nan
    table = pd.DataFrame(x).assign(c=rng.integers(0, 4, 60), y=np.arange(60))
    shards = load(frames=table, target="y", client_column="c", task="regression", fill="mean")[2]
    train, test = (x[rows.y.ravel().astype(int)] for rows in (shards.train, shards.test))
    reference = make_pipeline(SimpleImputer(), StandardScaler()).fit(train)
    np.testing.assert_allclose(shards.train.x, reference.transform(train), atol=1e-5)
    np.testing.assert_allclose(shards.test.x, reference.transform(test), atol=1e-5)


def test_a_regression_dealt_from_one_file_finds_the_line(simulate):
    Path("t.csv").write_text("x,y\n" + "".join(f"{x / 10},{x / 5 + 1}\n" for x in range(-10, 11)))
    changes = {"rounds": 20, "segments.all.clients": 3, "local.lr": 0.3, "local.steps": 5}
    model = weights(simulate(job_of(path="t.csv", target="y", **RAW), changes))
    assert [model[f"output.{name}"].item() for name in ("weight", "bias")] == pytest.approx(
        [2, 1], abs=0.01
    )


def test_the_four_hospitals_keep_their_published_rows():
    job = load_job("heart-disease", {"data.path": shared_file("heart-disease/processed.*.data")})
    _, data_summary, shards = load_data(job)
    assert (data_summary.train_rows + data_summary.test_rows).tolist() == [303, 261, 46, 130]
    assert np.isfinite(shards.train.x).all()


def test_the_data_layer_loads_without_pandas_or_torch():
    code = "import sys, raysim.data.load; print({'pandas', 'torch'} & set(sys.modules))"
    said = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert said.stdout.strip() == "set()"


def test_numbered_labels_are_categories():
    text = "x,z,y\n0_no,1: low,0\n1_yes,2 - high,1\n"
    assert load(text, target="y")[1].features == ["x=0_no", "x=1_yes", "z=1: low", "z=2 - high"]


def test_arff_says_which_numbers_are_categories_and_which_cells_are_gaps():
    header = "@relation r\n@attribute c string\n@attribute k {2,5}\n@attribute y {10,30}\n@data\n"
    Path("sites").mkdir()
    Path("sites/t.arff").write_text(f"{header}'a, \\'b\\'',2,30\nc,5,10\nc,?,10\n")
    _, data_summary, shards = load(path="sites", target="y", client_column="c", **RAW)
    assert (data_summary.names, data_summary.classes) == (["a, 'b'", "c"], ["10", "30"])
    assert (shards.train.x.tolist(), shards.train.y.tolist()) == ([[1, 0], [0, 1]], [1, 0])


def test_rows_with_no_client_can_be_dropped():
    text = CLEAN.replace("\n7,", "\n,9,9,Other,odd\n7,")
    with pytest.raises(InputError, match=r'row 3: has no site.* data\.no_client = "drop"'):
        load(text, **KEYS)
    assert_is_clean(loaded := load(text, no_client="drop", **KEYS, **RAW))
    assert "Dropped 1 of 4 rows with no site." in loaded[1].notes


def test_all_of_a_tables_problems_are_told_at_once():
    text = "c,a,b,fine,y\nu,1,5%,1,low\n,2,6%,2,Low\nv,1O,7%,3,high\n"
    with pytest.raises(InputError) as refusal:
        load(text, target="y", client_column="c")
    heading, *lines = str(refusal.value).splitlines()
    assert heading == "There are 4 problems:"
    expected = ["row 3: has no c", "row 3: y 'Low'", "row 4: a is '1O'", "row 2: b is '5%'"]
    assert all(words in line for words, line in zip(expected, lines, strict=True))
    for name in "ab":
        Path(f"site-{name}.csv").write_text("x,y\n1,2,3\n")
    with pytest.raises(InputError, match=r"(?s)2 problems.*site-a\.csv.*site-b\.csv"):
        load(path="site-*.csv", target="y")
