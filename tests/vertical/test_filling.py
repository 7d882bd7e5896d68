"""Which value each cell gets, against arithmetic."""

import numpy as np
import pandas as pd
import pytest

from tests.support import MATCHINGS, needs_psi
from tests.vertical.sites import by_id, complete, related, split

P = {
    "a": "id,u,v,own / P1,2.0,4.0,1 / P2,2.1,3.9,2",
    "b": "id,u,v,far,group / P1,2.0,4.0,10,x / P3,5.0,1.0,30,y",
}


@pytest.mark.parametrize("matching", MATCHINGS)
def test_p2_is_completed_from_p1(matching):
    done = complete(P, neighbours=1, scale=False, matching=matching)
    a, b = by_id(done, "a"), by_id(done, "b")
    assert list(a) == ["u", "v", "own", "far", "group", "far_filled", "group_filled", "b_distance"]
    assert a.loc["P2", ["far", "group", "far_filled"]].tolist() == [10, "x", True]
    assert a.loc["P2", "b_distance"] == pytest.approx(0.02**0.5)
    assert a.loc["P1", ["far", "far_filled"]].tolist() == [10, False]
    assert np.isnan(a.loc["P1", "b_distance"])
    assert b["own"].to_dict() == {"P1": 1, "P3": 2}
    assert done.matching == matching
    assert done.pairs[["matched", "filled"]].values.tolist() == [[1, 1], [1, 1]]


def test_more_neighbours_than_donors_blends_them_all_by_inverse_distance():
    done = complete(P, scale=False)
    near, far = 1 / np.hypot(0.1, 0.1), 1 / np.hypot(2.9, 2.9)
    assert by_id(done, "a").far["P2"] == pytest.approx((10 * near + 30 * far) / (near + far))
    assert (
        "b has fewer people (2) than the job's neighbours, so all of them are used as "
        "neighbours." in done.warnings
    )


def filled(person, donors, **keys):
    return by_id(complete({"a": person, "b": donors}, **keys), "a").iloc[0]


def test_a_known_person_gets_the_true_block_with_its_gaps_whoever_is_nearer():
    row = filled("id,x / 1,0", "id,x,y,z / 1,9,5, / 2,0,7,7")
    assert (row.x, row.y, row.y_filled, row.z_filled) == (0, 5, False, False)
    assert np.isnan(row.z)


def test_scaling_keeps_a_column_in_large_units_from_deciding():
    tables = "id,age,pay / p,30,1000", "id,age,pay,y / 1,31,1200,1 / 2,70,1010,2 / 3,50,9000,3"
    assert filled(*tables, neighbours=1).y == 1
    assert filled(*tables, neighbours=1, scale=False).y == 2


def test_donors_at_no_distance_share_all_the_weight():
    row = filled("id,x / p,1", "id,x,y / 1,1,10 / 2,1,20 / 3,1.001,900", neighbours=3)
    assert (row.y, row.b_distance) == (15, 0)


def test_a_tie_is_a_copy_and_does_not_follow_the_order_of_the_file():
    rows = [f"d{at},{1 + 2 * (at % 2)},{at}" for at in range(20)]
    one, other = (
        filled("id,x / p,2", " / ".join(["id,x,y", *each]), neighbours=1).y
        for each in (rows, rows[::-1])
    )
    assert one == other
    assert one in range(20)


@pytest.mark.parametrize(("x", "winner"), [(1, "near"), (2, "many")])
def test_categories_go_by_a_vote_weighted_by_distance(x, winner):
    # At 1 the weights are 1 against 1/3 + 1/4; at 2, 1/2 against 1/2 + 1/3.
    assert filled(f"id,x / p,{x}", "id,x,y / 1,0,near / 2,4,many / 3,5,many").y == winner


def test_numbers_listed_as_categories_are_voted_on_and_stay_numbers():
    tables = "id,x / p,2", "id,x,y / 1,0,1 / 2,4,3 / 3,5,3"
    assert filled(*tables, categories=["y"]).y == 3
    assert filled(*tables).y == pytest.approx((1 / 2 + 3 / 2 + 3 / 3) / (1 / 2 + 1 / 2 + 1 / 3))


def test_a_shared_category_counts_as_one_hot_in_any_letter_case():
    donors = "id,Sex,x,y / 1,male,0,1 / 2,female,1,2"
    row = filled("id,sex,x / p,Female,0", donors, neighbours=1, scale=False)
    assert (row.y, row.b_distance) == (2, 1)
    row = filled("id,sex,x / p,other,0", donors, neighbours=1, scale=False)
    assert (row.y, row.b_distance) == (1, pytest.approx(2**0.5))


def test_each_column_comes_from_the_nearest_donors_who_have_it():
    row = filled("id,x / p,0", "id,x,y,z / 1,1,,5 / 2,2,7,6 / 3,3,8,", neighbours=1)
    assert (row.y, row.z) == (7, 5)


def test_a_donor_is_not_near_for_having_gaps():
    donors = "id,u,v,y / gappy,0,,1 / near,1,1,2 / far,9,9,3"
    assert filled("id,u,v / p,0,0", donors, neighbours=1).y == 2


def test_a_row_with_no_shared_value_gets_the_mean_and_no_distance():
    done = complete({"a": "id,x / p, / q,1", "b": "id,x,y,c / 1,1,1,u / 2,2,2,w / 3,3,9,w"})
    row = by_id(done, "a").loc["p"]
    assert (row.y, row.c, row.y_filled) == (4, "w", True)
    assert np.isnan([row.x, row.b_distance]).all()
    assert any("1 of 2 filled rows have no shared value" in each for each in done.warnings)


def test_a_constant_column_changes_nothing():
    plain = filled("id,x / p,1", "id,x,y / 1,0,1 / 2,4,5")
    row = filled("id,x,c / p,1,7", "id,x,c,y / 1,0,0.1,1 / 2,4,0.1,5")
    assert (row.y, row.b_distance) == (plain.y, plain.b_distance) == (2, 0.5)
    assert filled("id,c / p,7", "id,c,y / 1,3,1 / 2,3,5").y == 3


def test_a_column_with_no_value_is_completed_or_else_kept_empty():
    row = filled("id,x,y,blank / p,0,,", "id,x,y / 1,1,4 / 2,5,6", neighbours=1)
    assert (row.y, row.y_filled) == (4, True)
    assert np.isnan(row.blank)


@pytest.mark.parametrize("matching", MATCHINGS)
@pytest.mark.parametrize("kind", [int, float])
def test_identifiers_are_text_whatever_the_file(kind, matching):
    typed = pd.DataFrame({"id": [kind(7), kind(10**15)], "x": [0, 1], "y": [1, 2]})
    tables = {"a": f"id,x / 007,1 / 7,1 / {10**15},0 / NA,0", "b": typed}
    a = by_id(complete(tables, neighbours=1, matching=matching), "a")
    assert a.y_filled.to_dict() == {"007": True, "7": False, str(10**15): False, "NA": True}
    assert a.y.tolist() == [2, 1, 2, 1]


@pytest.mark.parametrize("matching", MATCHINGS)
def test_with_no_overlap_everyone_is_filled_and_the_user_is_told(matching):
    done = complete({"a": "id,x / p,0", "b": "id,x,y / 1,1,4"}, matching=matching)
    assert by_id(done, "a").y.tolist() == [4]
    assert any("no person is at both sites" in each for each in done.warnings)


def test_with_full_overlap_nobody_is_filled():
    a = by_id(complete({"a": "id,x / 1,0 / 2,1", "b": "id,x,y / 2,1,4 / 1,0,5"}), "a")
    assert (a.y.tolist(), a.y_filled.any(), a.b_distance.notna().any()) == ([5, 4], False, False)


def test_a_site_with_no_column_of_its_own_gives_nothing():
    done = complete({"a": "id,x / p,0", "b": "id,x,y / 1,1,4"})
    assert done.table("b").to_dict("list") == {"id": ["1"], "x": [1], "y": [4]}


def test_three_sites_prefer_any_true_value_and_then_the_donor_that_shares_most():
    tables = {
        "a": "id,x,w / p,0,0 / q,0,0 / r,0,0 / s,0,0",
        "b": "id,x,both,only / p,5,1,10 / s,6,,11 / near,0,2,20",
        "c": "id,x,w,both / q,5,5,3 / s,6,6,5 / close,0,1,4",
    }
    done = complete(tables, neighbours=1)
    a = by_id(done, "a")
    assert a.both.to_dict() == {"p": 1, "q": 3, "r": 4, "s": 5}
    assert a.both_filled.tolist() == [False, False, True, False]
    assert a.only.to_dict() == {"p": 10, "q": 20, "r": 20, "s": 11}
    assert a.c_distance.notna().tolist() == [False, False, True, False]
    for site in tables:
        assert {"x", "w", "both", "only"} <= {*done.table(site)}


def test_markers_make_way_for_the_users_columns():
    done = complete({"a": "id,x,Y_Filled,b_distance / p,0,8,9", "b": "id,x,y / 1,1,4"}, scale=False)
    row = by_id(done, "a").iloc[0]
    assert (row.Y_Filled, row.b_distance, row.y_filled_, row.b_distance_) == (8, 9, True, 1)
    assert done.info["sites"]["a"]["filled"] == {"y": "y_filled_"}


@needs_psi
def test_both_ways_of_matching_write_the_same_tables():
    tables = split(related(90), ["x", "y"], ["x", "z", "label"])
    one, other = (complete(tables, matching=each) for each in ("hashes", "psi"))
    for site in tables:
        pd.testing.assert_frame_equal(one.table(site), other.table(site), check_exact=True)
    assert one.pairs.matched.tolist() == [30, 30]


def test_a_donor_of_true_values_alone_is_reported_and_warned_of():
    tables = {"a": "id,x / 01,0 / 02,0", "b": "id,x,y / 01,0,1", "c": "id,x,y / 02,0,2"}
    counts = ["donor", "matched", "filled"]
    assert complete(tables).pairs[counts].values.tolist() == [["b", 1, 0], ["c", 1, 0]]
    done = complete(tables | {"c": "id,x,y / 2,0,2"})
    assert done.pairs[counts].values.tolist() == [["b", 1, 1], ["c", 0, 0]]
    assert any(each.startswith("a from c: no person is at both") for each in done.warnings)


@pytest.mark.parametrize("seed", range(3))
def test_with_coarse_columns_every_equal_donor_is_blended(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m"], 660),
            "band": rng.choice([-0.0, 0.0, 1, 2], 660),
            "y": rng.normal(size=660),
            "kind": rng.choice(["u", "v", "w"], 660),
        }
    ).mask(rng.random((660, 4)) < [0.2, 0.2, 0.3, 0.3])
    frame["id"], donors = frame.index, frame[60:]
    a = complete({"a": frame[:60][["id", "sex", "band"]], "b": frame[60:]}).table("a")
    for person in a.dropna(subset=["sex", "band"], how="all").itertuples():
        equal = donors[
            (pd.isna(person.sex) | (donors.sex == person.sex))
            & (pd.isna(person.band) | (donors.band == person.band))
        ]
        assert person.y == pytest.approx(equal.y.mean())
        assert person.kind in equal.kind.mode().tolist()
