"""A sweep's figures, its comparison table and its page."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import raysim
from raysim import plots
from raysim.report.plots.bands import band
from tests.support import command, quadratic

ODD = "a|b_$x$ <i>50%"
JOB = {
    "rounds": 6,
    "data": {"source": "digits", "label_skew": 0.9},
    "local": {"lr": 0.3, "batch_size": 20},
    "round": {"clients": 4, "deadline": 30},
    "evaluate": {"every": 2, "target_accuracy": 0.05},
    "segments": {
        "near": {"clients": 6},
        "far": {"clients": 4, "labels": [7, 8, 9], "seconds_per_step": 100},
    },
    "variants": {"plain": {}, ODD: {"round.deadline": "none"}},
}
QUIETLY = {"actors": 0, "report": False, "progress": False}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return raysim.sweep(JOB, tmp_path_factory.mktemp("study") / "s", seeds=3, **QUIETLY)


def with_half(values):
    return np.mean(values), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)


def test_each_setting_is_one_line_in_its_own_colour_within_the_band_of_its_seeds(sweep):
    (axes,) = plots.accuracy(sweep).axes
    assert len({line.get_color() for line in axes.lines}) == len(axes.lines) == 2
    scores = sweep.rounds.query("variant == 'plain'").dropna(subset="test_accuracy")
    means = scores.groupby("round")["test_accuracy"].mean()
    np.testing.assert_allclose(axes.lines[0].get_xydata(), means.reset_index())
    mean, half = with_half(scores.query("round == 6")["test_accuracy"])
    edge = [y for x, y in axes.collections[0].get_paths()[0].vertices if x == 6]
    assert (min(edge), max(edge)) == pytest.approx((max(0, mean - half), min(1, mean + half)))


@pytest.mark.parametrize(
    ("by", "column", "unit"), [("time", "seconds", 60), ("bytes", "bytes", 1e3)]
)
def test_a_curve_ends_where_its_shortest_seed_does(sweep, by, column, unit):
    (axes,) = plots.accuracy(sweep, by=by).axes
    ends = sweep.summary.groupby("variant", sort=False)[column].min() / unit
    assert [line.get_xdata()[-1] for line in axes.lines] == pytest.approx(ends.tolist())
    assert plots.accuracy(sweep.runs[0], by=by).axes[0].lines[0].get_xdata()[-1] > 0


@given(st.lists(st.lists(st.integers(1, 49), unique=True, max_size=5), min_size=2, max_size=4))
def test_seeds_on_one_straight_line_give_that_line_wherever_they_were_scored(places):
    curves = [pd.Series({x: 2.0 * x for x in [0, *sorted(own), 50]}) for own in places]
    found = band(curves)
    for column in ("mean", "low", "high"):
        np.testing.assert_allclose(found[column], 2 * found["x"], atol=1e-6)


def test_seeds_that_share_no_stretch_give_one_point():
    found = band([pd.Series({10.0: 0.2}), pd.Series({30.0: 0.4})])
    assert found[["x", "mean"]].to_numpy().tolist() == [[20, pytest.approx(0.3)]]


def test_seeds_that_outlast_the_shortest_are_drawn_to_their_ends():
    job = quadratic({"all": {"clients": 1, "target": 1, "noise": 1.0}}, rounds=2)
    uneven = raysim.sweep(job, overrides={"evaluate.every": 1}, seeds=4, **QUIETLY)
    (axes,) = plots.accuracy(uneven, by="time").axes
    longest = max(tail[-1, 0] for tail in axes.collections[-1].get_segments() if len(tail))
    assert axes.lines[0].get_xdata()[-1] < longest == uneven.summary["seconds"].max()


def test_a_figure_or_a_table_can_be_of_only_some_settings(sweep):
    whole = sweep.comparison()
    some = sweep.where({"variant": [ODD]})
    pd.testing.assert_frame_equal(some.comparison(), whole[1:].reset_index(drop=True))
    assert len(plots.accuracy(some).axes[0].lines) == 1
    assert (len(some.summary), len(sweep.summary)) == (3, 6)
    with pytest.raises(raysim.InputError, match=r"where: no finished run .* Did you mean plain"):
        sweep.where({"variant": "plane"})


def test_the_worst_group_is_the_first_settings_worst_served_segment(sweep):
    (axes,) = plots.worst_group(sweep).axes
    final = sweep.audit.query("segment == 'far'").groupby("variant", sort=False)["test_accuracy"]
    assert [line.get_ydata()[-1] for line in axes.lines] == pytest.approx(final.mean().tolist())
    assert axes.get_ylabel() == "test accuracy, far"


def test_time_to_a_target_has_a_mean_only_if_every_seed_reached_it(sweep):
    own = [run for run in sweep.runs if "plain" in run.name]
    (axes,) = plots.time_to_target(sweep).axes
    expected = np.mean([run.time_to_accuracy(0.05) for run in own]) / 60
    assert axes.patches[0].get_width() == pytest.approx(expected)
    peaks = sorted(run.rounds["test_accuracy"].max() for run in own)
    (axes,) = plots.time_to_target(sweep, target=(peaks[0] + peaks[1]) / 2).axes
    assert axes.get_yticklabels()[0].get_text() == "plain (2 of 3 reached it)"
    assert all(bar.get_y() > 0 for bar in axes.patches)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (plots.shares, r"plots.shares takes runs, such as sweep.runs\[0\]"),
        (plots.timeline, "plots.timeline takes runs"),
        (plots.costs, "no costs. Train them with"),
        (lambda sweep: plots.accuracy(sweep, by="days"), 'by must be "round", "time" or "bytes"'),
        (lambda sweep: plots.accuracy(str(sweep.path)), "not str. See raysim.load"),
        (lambda sweep: plots.worst_group(sweep, segment="fr"), "Did you mean far"),
        (lambda sweep: plots.time_to_target(sweep, target=90), "from 0 to 1, not 90"),
        (lambda sweep: sweep.comparison(["acuracy"]), "Did you mean test_accuracy"),
        (lambda sweep: sweep.comparison(format="tex"), "Did you mean latex"),
    ],
)
def test_a_wrong_call_is_told_what_to_give(sweep, draw, message):
    with pytest.raises(raysim.InputError, match=message):
        draw(sweep)


def test_the_table_has_the_same_figures_in_every_format_and_names_stay_text(sweep):
    mean, half = with_half(sweep.summary["test_accuracy"][sweep.summary["variant"] == ODD])
    markdown, latex, csv = (
        command("report", sweep.path, "--table", each).stdout
        for each in ("markdown", "latex", "csv")
    )
    assert markdown == sweep.comparison(format="markdown")
    cells = [re.split(r"(?<!\\)\|", line)[1:-1] for line in markdown.splitlines()]
    assert len({len(row) for row in cells}) == 1
    assert cells[3][:2] == [r" a\|b\_\$x\$ \<i\>50% ", " 3 "]
    assert cells[3][cells[0].index(" Accuracy ")] == f" {mean:.3f} ± {half:.3f} "
    assert r"a$|$b\_\$x\$ $<$i$>$50\% & 3 & " in latex
    assert rf"& {mean:.3f} $\pm$ {half:.3f} &" in latex
    row = pd.read_csv(io.StringIO(csv)).set_index("setting").loc[ODD]
    assert row[["test_accuracy", "test_accuracy_high"]].tolist() == pytest.approx(
        [mean, mean + half]
    )


def test_the_table_gives_no_mean_where_some_seed_has_no_value(sweep):
    peaks = sorted(run.rounds["test_accuracy"].max() for run in sweep.runs if "plain" in run.name)
    changes = {"evaluate.target_accuracy": (peaks[0] + peaks[1]) / 2}
    some = raysim.sweep(JOB | {"variants": {}}, None, changes, seeds=3, **QUIETLY)
    assert some.summary["seconds_to_target"].count() == 2
    assert some.comparison(["seconds_to_target"])["seconds_to_target"].isna().all()


def test_the_page_of_a_sweep_has_all_its_seeds(sweep):
    assert command("report", sweep.path).exit_code == 0
    page = (sweep.path / "report.html").read_text()
    mean, half = with_half(sweep.summary.query("variant == 'plain'")["test_accuracy"])
    assert f"{mean:.3f} ± {half:.3f}" in page
    assert page.count("<img") == 5
    assert "<i>" not in page
    assert "a|b_$x$ &lt;i&gt;50%" in page


def test_a_page_takes_plans_and_any_number_of_settings():
    job = quadratic({"a": {"clients": 1}, "b": {"clients": 1, "seconds_per_step": 9}})
    plans = raysim.sweep(job, vary={"round.deadline": range(2, 16)}, plan=True, **QUIETLY)
    assert command("report", plans.path).exit_code == 0
    page = (plans.path / "report.html").read_text()
    assert "a gap on every seed in 7 of 14 settings" in page
    assert "deadline=15" in page
