"""The errors on hidden values, and the warnings."""

import numpy as np
import pytest

from tests.vertical.sites import by_id, complete, related, split


def warned(completion, words):
    return [each for each in completion.warnings if words in each]


def test_the_reported_error_is_near_the_true_error_of_the_filled_cells():
    frame = related(3000)
    done = complete(split(frame, ["x", "z"], ["x", "y", "label"]))
    errors = done.errors.set_index("column")
    truth = by_id(done, "a").query("y_filled").y - frame.set_index("id").y
    assert errors.error["y"] == pytest.approx((truth**2).mean() ** 0.5, rel=0.3)
    assert errors.baseline["y"] == pytest.approx(3, rel=0.05)
    assert errors.baseline["label"] == pytest.approx(0.5, abs=0.04)
    assert errors.error["label"] < 0.01
    assert errors.measure.to_dict() == {"y": "rmse", "label": "share wrong", "z": "rmse"}
    assert errors.helps.all()
    assert done.warnings == []


def test_a_hidden_person_is_not_their_own_neighbour():
    # A copy of someone else's noise is wrong by √2 deviations; of one's own, not at all.
    done = complete(split(related(1500), ["x"], ["x", "noise"]), neighbours=1)
    assert done.errors.error.item() == pytest.approx(2**0.5, rel=0.1)


def test_the_errors_by_arithmetic():
    # Each is hidden in turn. The copies are 10, 0 and 10; the others' means 20, 15 and 5.
    done = complete({"a": "id,x / p,0", "b": "id,x,y / 1,0,0 / 2,1,10 / 3,3,30"}, neighbours=1)
    (row,) = done.errors.itertuples()
    assert row.hidden == 3
    assert row.error == pytest.approx(((10**2 + 10**2 + 20**2) / 3) ** 0.5)
    assert row.baseline == pytest.approx(((20**2 + 5**2 + 25**2) / 3) ** 0.5)
    assert warned(done, "too few values are known")


@pytest.mark.parametrize("seed", range(4))
def test_weak_shared_columns_are_warned_of(seed):
    done = complete(split(related(seed=seed), ["noise"], ["noise", "y", "label"]))
    assert warned(done, "a from b: the shared columns are too weak to help with y, label.")


def test_only_the_weak_column_is_named():
    done = complete(split(related().assign(same=0.1), ["x"], ["x", "y", "noise", "same"]))
    assert warned(done, "too weak to help with noise.")


def test_other_units_at_one_site_are_warned_of():
    tables = split(related(), ["x"], ["x", "y"])
    tables["a"] = tables["a"].assign(x=lambda frame: 100 * frame.x)
    assert warned(complete(tables), "the same units")


@pytest.mark.parametrize(("people_lack", "donors_lack"), [(1, 0), (0.5, 0), (0.5, 0.4), (0.3, 0.3)])
def test_the_error_allows_for_the_gaps_of_the_people_to_fill(people_lack, donors_lack):
    frame, rng = related(6000), np.random.default_rng(1)
    tables = split(frame, ["x", "noise"], ["x", "noise", "y"])
    for site, share in {"a": people_lack, "b": donors_lack}.items():
        lacks = rng.random(4000) < share
        lacks[2000] = False  # A column with no value at all would not be shared.
        tables[site] = tables[site].assign(x=tables[site].x.mask(lacks))
    done = complete(tables)
    truth = by_id(done, "a").query("y_filled").y - frame.set_index("id").y
    assert done.errors.error.item() == pytest.approx((truth**2).mean() ** 0.5, rel=0.1)
    assert bool(warned(done, "too weak")) == (people_lack == 1)
    assert complete(tables).info == done.info
