"""Ways to run a job and read its results, shared by the tests."""

import contextlib
import importlib.util
import os
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import raysim
from raysim import cli
from raysim.engine.backends.in_process import InProcess
from raysim.experiment import run as runner
from raysim.experiment.callbacks import as_one
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from raysim.job.schema.cluster import Resources
from raysim.job.user_code.objects import Objects

ROOT = Path(__file__).resolve().parents[1]
VIRTUAL = {"clock": "virtual"}

needs_fashion = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(),
    reason="needs Debian's dataset-fashion-mnist",
)
needs_psi = pytest.mark.skipif(
    not importlib.util.find_spec("private_set_intersection"),
    reason="needs the psi extra, which has no wheel for some platforms",
)
MATCHINGS = ["hashes", pytest.param("psi", marks=needs_psi)]


def shared_file(name):
    if "RAYSIM_TEST_DATA" not in os.environ:
        pytest.skip("set RAYSIM_TEST_DATA to the folder of public test data")
    return Path(os.environ["RAYSIM_TEST_DATA"]) / name


def quadratic(segments, **keys):
    """A job of one round in which each client takes one step all the way to its target."""
    job = {"rounds": 1, "data": {"source": "quadratic"}, "local": {"lr": 1.0, "steps": 1}}
    return job | {"segments": segments} | keys


def weights(run):
    return load_file(run.path / "model.safetensors")


def w(run):
    return weights(run)["w"].item()


def assert_same_results(run, expected):
    """To the last bit, but for the real time taken."""
    for table in ("rounds", "updates", "segments", "clients", "audit", "eligibility"):
        one, other = (
            getattr(each, table).drop(columns="wall_seconds", errors="ignore")
            for each in (run, expected)
        )
        pd.testing.assert_frame_equal(one, other, check_exact=True, obj=table)
    saved = [(each.path / "model.safetensors").read_bytes() for each in (run, expected)]
    assert saved[0] == saved[1]


def gap_told(run):
    """A finding of a gap, less the command that it must end with, which names the run's folder."""
    said, command = run.finding.split(" To search for a fix, type this: raysim advise ")
    assert Path(command).resolve() == run.path / "job.toml"
    return said


def command(*arguments):
    """The real command line, in this process."""
    return CliRunner().invoke(cli.app, [str(each) for each in arguments], catch_exceptions=False)


def settings(overrides):
    return [part for key, value in overrides.items() for part in ("--set", f"{key}={value}")]


def run_on(backend, job, overrides, folder, callbacks=(), **objects):
    """With no report, which takes a second, and with twins only if the test asks for them."""
    given = Objects(**objects)
    checked = load_job(job, {"audit.twins": []} | (overrides or {}), given)
    prepared = prepare(checked, given.data, backend.survey)
    runner.execute(
        backend,
        prepared,
        folder,
        "test",
        progress=False,
        report=False,
        callback=as_one([*callbacks]),
    )
    return raysim.load(folder)


def resume_on(backend, folder, overrides=None, **objects):
    """`raysim.resume`, on this crew and with no report."""
    with (
        mock.patch("raysim.api._backend", return_value=contextlib.nullcontext(backend)),
        mock.patch("raysim.report.page.write_report"),
    ):
        return raysim.resume(folder, overrides, progress=False, **objects)


def in_process(hosts=1, kind=InProcess, **keys):
    """`--actors 0` on one thread, with its clients dealt to so many hosts."""
    return kind(Resources(actors=0, **keys), threads=1, hosts=hosts)


def simulate(job, overrides, folder, hosts, **objects):
    return run_on(in_process(hosts), job, overrides, folder, **objects)
