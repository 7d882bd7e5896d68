"""A folder written by each released format must open, whole, and resume.

Never write these folders again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import raysim
from raysim.audit.run import sentences_of
from raysim.job.load import load_job
from raysim.report.page import page
from raysim.results.folder import FORMAT_VERSION
from tests.support import in_process, resume_on, w, weights

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_the_hospitals_run_of_each_format_opens(version, simulate):
    run = raysim.load(RELEASED / f"format-{version}")
    assert run.updates["steps_done"].tolist() == [5, 5, 2, 1]
    assert run.summary["worst_served"] == "H4"
    assert "got 11.9% of the model" in page([run])
    assert w(run) == w(simulate(run.path / "job.toml")) == pytest.approx(0.6046875)


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_each_goes_on_as_a_longer_run_would_have(folder, simulate):
    shutil.copytree(folder, "run")
    rounds = {"rounds": len(raysim.load(folder).rounds) + 4}
    run, expected = (
        resume_on(in_process(1), "run", rounds),
        simulate(folder / "job.toml", rounds),
    )
    for column in ("round", "client", "outcome", "staleness"):
        assert run.updates[column].equals(expected.updates[column])
    assert run.updates.columns.equals(expected.updates.columns)
    if "compression" in run.job:  # What it left of the first rounds' updates was not measured.
        assert "leave out the effect of compression" in run.finding
        assert run.updates["survived"][0] == run.updates["clip_factor"][0]
    else:
        assert sentences_of(run) == sentences_of(expected)
        np.testing.assert_allclose(run.audit["influence"], expected.audit["influence"], rtol=1e-6)
    np.testing.assert_allclose(run.clients["after_work"], expected.clients["after_work"], rtol=1e-6)
    for column in {"epsilon", "after_clipping", "personal_loss"} & {*expected.clients}:
        np.testing.assert_allclose(run.clients[column], expected.clients[column], rtol=1e-4)
    for name, values in weights(expected).items():
        np.testing.assert_allclose(weights(run)[name], values, atol=1e-5)
    if folder.name == "format-1":  # It has no checkpoint, so what it held is kept aside.
        assert w(raysim.load("run/format-1")) == pytest.approx(0.6046875)


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_each_has_the_funnel_and_the_expected_gates_of_a_run_made_today(folder, simulate):
    run, today = raysim.load(folder), simulate(folder / "job.toml")
    columns = ["after_failure", "expected_availability", "expected_after_gates", "dropout"]
    columns += [] if "compression" in run.job else ["after_upload"]
    np.testing.assert_allclose(run.clients[columns], today.clients[columns], atol=1e-9)
    assert run.causes.columns.equals(today.causes.columns)
    assert ("leave out the effect of CompressWithFeedback" in run.finding) == (
        "compression" in run.job
    )
    assert run.finding.split(".")[0] in page([run])


def test_a_released_job_resolves_as_it_did_so_its_sweeps_go_on():
    file = RELEASED / "format-1" / "job.toml"
    assert load_job(file).as_toml() == file.read_text()
