"""A value means the same at every site, and comes out as it went in."""

import json

import pandas as pd
import pytest

import raysim
from tests.vertical.sites import by_id, complete, related, split


def test_a_code_matches_whatever_else_its_site_holds():
    tables = {
        "a": "id,zip,y / 1,01234,1 / 2,02000,2 / 6,7.0,3",
        "b": "id,zip,z / 3,01234,5 / 4,02000,6 / 5,K1A,9 / 7,7,8",
    }
    table = by_id(complete(tables, categories=["zip"], neighbours=1), "a")
    assert table.z.tolist() == [5, 6, 8]
    assert table.zip.tolist() == ["01234", "02000", "7.0"]


@pytest.mark.parametrize(
    "codes",
    [
        ["250.1", "250.10", "008.0"],
        ["1234567890123456", "1234567890123457", "1E5"],
        ["Yes", "No", "No"],
        ["250", "250.0", "250.00"],
        ["500", "1,000", "10,000"],
    ],
)
def test_categories_come_out_as_they_were_written(codes):
    a = pd.DataFrame({"id": [1, 2, 3], "x": [1, 2, 3], "code": codes})
    tables = {"a": a, "b": "id,x / 1,1 / 2,2 / 3,3"}
    done = complete(tables, {"sites.a.decimal": "."}, categories=["code"])
    assert done.table("a").code.tolist() == done.table("b").code.tolist() == codes


def test_a_whole_number_that_would_lose_digits_is_refused():
    a = pd.DataFrame({"id": [1, 2], "x": [1, 2], "stamp": [5, 2**53 + 1]})
    with pytest.raises(raysim.InputError, match="row 2: stamp is 9007199254740993, which has too"):
        complete({"a": a, "b": "id,x / 1,1"})


def test_a_category_that_is_coded_differently_brings_a_warning():
    people = related()
    tables = split(people.assign(smokes=people.noise > 0), ["x", "smokes"], ["x", "smokes", "z"])
    assert "no donor has" not in str(complete(tables).warnings)
    tables["b"] = tables["b"].assign(smokes=tables["b"].smokes.map({True: "yes", False: "no"}))
    assert "a value of smokes that no donor has" in str(complete(tables).warnings)


def test_averaging_a_label_brings_a_warning():
    people = related()
    tables = split(people.assign(ill=(people.x > 0).astype(int)), ["x"], ["x", "z", "ill"])
    assert "0 and 1 were averaged in ill." in str(complete(tables).warnings)
    assert "averaged" not in str(complete(tables, categories=["ill"]).warnings)


def test_the_distance_is_to_a_donor_that_gave_a_value():
    tables = {"a": "id,x / 1,1", "b": "id,x,z / 2,1, / 3,50,7 / 4,60,9"}
    row = complete(tables, neighbours=1, scale=False).table("a").iloc[0]
    assert (row.z, row.b_distance) == (7, 49)


def test_rounding_in_a_constant_column_decides_nothing():
    b = pd.DataFrame({"id": [2, 3], "x": [0.0, 9], "same": [0.1 + 0.2, 0.3], "z": [5, 6]})
    assert complete({"a": "id,x,same / 1,8,0.4", "b": b}, neighbours=1).table("a").z[0] == 6


def test_estimates_are_never_passed_on_as_true_values():
    first = complete({"a": "id,x / 1,1", "b": "id,x,z / 2,1,6"})
    with pytest.raises(raysim.InputError, match=r"Give sites\.a its original table"):
        complete({"a": {"path": str(first.path / "a.parquet")}, "c": "id,x / 1,1"})


def test_what_completion_accepted_trains_with_the_same_categories(simulate):
    tables = {
        "a": "id,sex,age,pain,notes / 1,M,18-25,1, / 2,F,26-40,2,",
        "b": "id,sex,region,ill / 1,m,NA,yes / 3,f,EU,no",
    }
    done = complete(tables, {"sites.b.missing": []}, categories=["age", "pain"])
    data = {"source": "table", "path": str(done.path), "target": "ill"}
    run = simulate({"rounds": 1, "data": data})
    assert json.loads((run.path / "data.json").read_text())["features"] == [
        *("sex=F", "sex=M", "age=18-25", "age=26-40"),
        *("pain=1", "pain=2", "region=EU", "region=NA"),
    ]


def test_a_thousand_is_not_compared_as_one():
    tables = {"a": 'id,dose / p,"1,000"', "b": 'id,dose,z / 1,1,5 / 2,"1,000",6'}
    stated = {f"sites.{site}.decimal": "." for site in tables}
    row = complete(tables, stated, categories=["dose"]).table("a").iloc[0]
    assert (row.dose, row.z) == ("1,000", 6)


def test_a_long_code_keeps_its_digits_in_a_column_of_floats():
    a = pd.DataFrame({"id": ["p", "q"], "drug": [50090123401, None]})
    tables = {"a": a, "b": "id,drug,z / 1,50090123401.0,5 / 2,50090123402.0,6"}
    row = complete(tables, categories=["drug"]).table("a").iloc[0]
    assert (row.drug, row.z, row.b_distance) == (50090123401, 5, 0)


def test_a_shared_target_is_noted_in_training_unless_it_is_not_compared(simulate):
    tables = split(related(), ["noise", "label"], ["noise", "label", "x"])

    def agreement_and_notes(**keys):
        done = complete(tables, **keys)
        filled = done.table("a").query("x_filled")
        data = {"source": "table", "path": str(done.path), "target": "label"}
        notes = simulate({"rounds": 1, "data": data}).info["notes"]
        return ((filled.x > 0) == (filled.label == "ill")).mean(), str(notes)

    agreement, notes = agreement_and_notes()
    assert agreement > 0.95
    assert "chose neighbours by label" in notes
    agreement, notes = agreement_and_notes(not_compared=["Label"])
    assert agreement < 0.65
    assert "chose neighbours" not in notes
