"""Ways to run a job and read its results, shared by the tests."""

import contextlib
import os
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import raysim
from raysim import cli
from raysim.data.sources.function import Recipe
from raysim.engine.client.host import Host
from raysim.engine.clock import VirtualClock
from raysim.engine.simulation import Simulation
from raysim.experiment import run as runner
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


def command(*arguments):
    """The real command line, in this process."""
    return CliRunner().invoke(cli.app, [str(each) for each in arguments], catch_exceptions=False)


def settings(overrides):
    return [part for key, value in overrides.items() for part in ("--set", f"{key}={value}")]


def run_on(backend, job, overrides, folder, **objects):
    """With no report, which takes a second, and with twins only if the test asks for them."""
    given = Objects(**objects)
    checked = load_job(job, {"audit.twins": []} | (overrides or {}), given)
    prepared = prepare(checked, given.data, backend.survey)
    runner.execute(backend, prepared, folder, "test", progress=False, report=False)
    return raysim.load(folder)


def resume_on(backend, folder, overrides=None, **objects):
    """`raysim.resume`, on this crew and with no report."""
    with (
        mock.patch("raysim.api._backend", return_value=contextlib.nullcontext(backend)),
        mock.patch("raysim.report.page.write_report"),
    ):
        return raysim.resume(folder, overrides, progress=False, **objects)


def simulate(job, overrides, folder, hosts, **objects):
    return run_on(CrewWithoutRay(hosts), job, overrides, folder, **objects)


class CrewWithoutRay:
    """The engine's objects called directly, where the actors would call them."""

    trains = True

    def __init__(self, hosts, **keys):
        self.count, self.stop, self.resources = hosts, threading.Event(), Resources(**keys)

    def survey(self, recipe):
        return recipe.survey_here()

    def check(self, setup, shards):
        pass

    def load(self, setup, shards):
        owned = np.array_split(np.arange(setup.job.clients), self.count)
        only = shards.made if isinstance(shards, Recipe) else shards.only
        self.hosts = [
            Host(setup.job, setup.data_summary, only(own), own, "cpu", setup.model_spec)
            for own in owned
        ]
        self.simulation = Simulation(
            setup, self, VirtualClock(self), self.stop, self.resources.checkpoint_every
        )
        return []

    def run(self, watch, recovered):
        ending = self.simulation.run()
        watch(ending.progress)
        return ending

    def train(self, model, work, measure):
        parts = [(host, work.of(np.isin(work.clients, host.clients))) for host in self.hosts]
        return [host.train(model, part, measure) for host, part in parts if len(part.clients)]

    def ask(self, question, model, number, clients):
        owner = {client: host for host in self.hosts for client in host.clients}
        return np.concatenate(
            [getattr(owner[c], question)(model, number, np.array([c])) for c in clients]
        )

    def commit(self, number, accepted):
        for host in self.hosts:
            host.states.commit(number, accepted[np.isin(accepted, host.clients)])

    def evaluate(self, model):
        return [host.evaluate(model) for host in self.hosts]

    def personalize(self, shared, clients):
        parts = [(host, np.intersect1d(clients, host.clients)) for host in self.hosts]
        return [host.personalize(shared, own) for host, own in parts if len(own)]

    def compare(self, shared, own):
        return [host.comparer.sums(shared, own) for host in self.hosts]

    def states(self):
        return filter(None, (host.states.chunk(0) for host in self.hosts))

    def restore(self, clients, states):
        for host in self.hosts:
            own = np.isin(clients, host.clients)
            host.restore(clients[own], states[own])
