"""A folder written by each released format must open, whole. Never write these folders again."""

from pathlib import Path

import pytest

import raysim
from raysim.report.page import page
from raysim.results.folder import FORMAT_VERSION
from tests.support import w


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_the_hospitals_run_of_each_format_opens(version, simulate):
    run = raysim.load(Path(__file__).with_name("released") / f"format-{version}")
    assert run.updates["steps_done"].tolist() == [5, 5, 2, 1]
    assert run.summary["worst_served"] == "H4"
    assert "got 11.9% of the model" in page([run])
    assert w(run) == w(simulate(run.path / "job.toml")) == pytest.approx(0.6046875)
