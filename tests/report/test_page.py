import base64
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import raysim
from raysim import plots
from raysim.report.page import page
from tests.support import VIRTUAL, command, quadratic


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.drawn, self.sources = set(), [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                self.sources.append(value)
                image = ElementTree.fromstring(base64.b64decode(value.split(",")[1]))
                self.drawn += [text.strip() for text in image.itertext()]

    def handle_data(self, data):
        self.text.append(data.strip())


def test_the_page_leads_with_the_finding_and_needs_nothing_else(simulate):
    run = simulate("phones", {"rounds": 20, "audit.twins": ["ideal", "pooled"]})
    html = page([run])
    parsed = Page(html)
    assert "Segment rural holds" in html.split("<dl>")[0]
    assert re.search(r"<body.*?<p[^>]*>(.*?)</p>", html, re.DOTALL)[1] in run.finding
    assert len(parsed.sources) == 8
    assert all(source.startswith("data:image/svg") for source in parsed.sources)
    assert {"ideal twin", "pooled twin", "deadline", "eligible clients only"} <= set(parsed.drawn)
    assert str(run.path.parent) not in html


def test_names_stay_text_in_the_page_and_its_plots(simulate):
    names = ["<script>alert(1)</script>", "$\\frac{$ & co", "_hidden", "東京", "a\x07b"]
    fleet = {name: {"clients": 1, "dropout": float(not at)} for at, name in enumerate(names)}
    parsed = Page(page([simulate(quadratic(fleet))]))
    assert "script" not in parsed.tags
    for name in [*names[:4], "a\\x07b"]:
        assert name in parsed.text
        assert parsed.drawn.count(name) >= 4, name


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (quadratic({"a": {"clients": 1}}), "are alike"),
        (quadratic({"a": {"clients": 2, "availability": 0}}), "ended early"),
        (quadratic({"a": {"clients": 2, "dropout": 1}}, rounds=2), "No update was accepted"),
        (quadratic({"a": {"clients": 3, "seconds_per_step": 0}}), "are alike"),
        (
            quadratic({f"s{n}": {"clients": 2, "dropout": n / 70} for n in range(70)}, rounds=9),
            "s69",
        ),
        (
            {
                "rounds": 2,
                "data": {"source": "digits", "test_fraction": 0},
                "segments": {"a": {"clients": 5}},
            },
            "No client has test rows",
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_odd_runs_have_a_page_too(simulate, job, expected):
    assert expected in page([simulate(job)])


def test_the_plots_draw_the_runs_numbers(simulate):
    run = simulate("hospitals", VIRTUAL)
    effective = np.array([0.3875, 0.2421875, 0.1125, 0.1]) / 0.8421875
    widths = [bar.get_width() for bar in plots.shares(run).axes[0].patches]
    assert widths == pytest.approx([0.4, 0.25, 0.15, 0.2, *effective])
    heights = [bar.get_height() for bar in plots.funnel(run).axes[0].patches]
    assert heights == pytest.approx([0.2] * 8 + [effective[3]] * 2)
    totals = plots.causes(run).axes[0].lines[0].get_xdata()
    assert totals == pytest.approx(100 * (effective - [0.4, 0.25, 0.15, 0.2]))
    axes = plots.timeline(run).axes[0]
    assert [bar.get_width() for bar in axes.patches] == [5, 5, 20, 35, 5, 5, 8, 7]
    assert {line.get_label(): line.get_xdata()[0] for line in axes.lines} == {
        "round closed": 8,
        "deadline": 10,
    }
    assert plots.movement(run).axes[0].lines[0].get_ydata() == pytest.approx([0.6046875])
    assert list(plots.accuracy(run, by="time").axes[0].lines[0].get_xdata()) == [8]
    with pytest.raises(raysim.InputError, match="no round 2"):
        plots.timeline(run, round=2)


def test_an_overlay_marks_a_fair_share_that_differs_from_the_first_runs(plan):
    runs = [plan(quadratic({"a": {"clients": 6}, "b": {"clients": size}})) for size in (6, 2)]
    assert plots.shares(*runs).axes[0].lines[0].get_xdata() == pytest.approx([0.75, 0.25])


def test_eligibility_is_drawn_by_the_hour(plan):
    Path("night.csv").write_text("client,start,end\nx,7200,18000")
    run = plan(quadratic({"a": {"clients": 1, "trace": {"path": "night.csv", "period": "1d"}}}))
    assert np.flatnonzero(plots.eligibility(run).axes[0].lines[0].get_ydata()).tolist() == [2, 3, 4]


def test_the_command_overlays_runs_and_overwrites_only_reports(simulate):
    simulate("hospitals", VIRTUAL)
    assert (
        command("plan", "hospitals", "--set", "round.stragglers=drop", "--out", "drop").exit_code
        == 0
    )
    assert "This is a plan" in Path("drop/report.html").read_text()
    for _ in range(2):
        assert command("report", "run-0", "drop").exit_code == 0
    drawn = Page(Path("report.html").read_text()).drawn
    assert min(drawn.count("run-0"), drawn.count("drop")) >= 2
    Path("mine.html").write_text("mine")
    assert command("report", "drop", "--out", "mine.html").exit_code == 2
    assert Path("mine.html").read_text() == "mine"


def test_epsilon_is_drawn_for_the_runs_that_have_one(plan):
    job = quadratic({"a": {"clients": 2}}, rounds=4)
    noisy = plan(job, {"privacy": {"clip": 1, "noise_multiplier": 2, "epsilon": 9}})
    bare, clipped = plan(job), plan(job, {"privacy": {"clip": 1, "noise_multiplier": 0}})
    spent, budget = plots.epsilon(bare, noisy, clipped).axes[0].lines
    # Four rounds at z = 2 are one Gaussian at z = 1.
    assert spent.get_xydata()[[0, -1]].ravel() == pytest.approx([0, 0, 4, 4.377], abs=0.001)
    assert list(budget.get_ydata()) == [9, 9]
    assert "ε so far" in Page(page([bare, noisy])).drawn
    assert "ε so far" not in Page(page([clipped])).drawn
    with pytest.raises(raysim.InputError, match="no ε to plot"):
        plots.epsilon(bare, clipped)


@pytest.mark.filterwarnings("error")
def test_personal_scores_are_drawn_by_segment_or_else_by_fifths(simulate, plan):
    keys = {"rounds": 3, "personalization.method": "local"}
    run = simulate("phones", keys)
    own, others = plots.personal(run).axes
    drawn = np.array([line.get_xdata() for line in [*own.lines, *others.lines]]).T
    columns = ["test_accuracy", "personal_accuracy"]
    columns += ["shared_accuracy_on_others", "personal_accuracy_on_others"]
    assert np.array_equal(drawn, run.audit[columns])
    alone = simulate(quadratic({"a": {"clients": 2, "rows": [1, 5]}}), keys)
    assert {"smallest", "largest", "personal models"} <= set(Page(page([alone])).drawn)
    with pytest.raises(raysim.InputError, match="no personal scores"):
        plots.personal(plan("phones", keys))
