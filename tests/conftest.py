import itertools

import pytest
import torch
from hypothesis import HealthCheck, settings

from raysim.engine.backends.planner import Planner
from tests import support

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several processes, one takes all the tests of the shared Ray, so it starts once."""
    for item in items:
        if "shared_ray" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("ray"))


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _same_starting_weights_whatever_ran_before():
    torch.default_generator.manual_seed(0)


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / f"run-{number}" for number in itertools.count())


@pytest.fixture
def simulate(folders):
    """Run a job on the virtual clock in this process, with no Ray."""
    return lambda job, overrides=None, hosts=1, **objects: support.simulate(
        job, overrides, next(folders), hosts, **objects
    )


@pytest.fixture
def plan(folders):
    """The timeline and the audit alone."""
    return lambda job, overrides=None, **objects: support.run_on(
        Planner(), job, overrides, next(folders), **objects
    )


@pytest.fixture(scope="session")
def shared_ray():
    """One Ray for all the tests, as a user's program would have started it. Its GPU is logical."""
    from raysim.cluster.runtime.local import local_ray

    with local_ray(cpus=8, gpus=1):
        yield


@pytest.fixture(scope="session")
def backend(shared_ray):
    from raysim.cluster.backend import RayBackend
    from raysim.job.schema.cluster import Resources

    with RayBackend(Resources(actors=2, cpus_per_actor=1)) as shared:
        yield shared


@pytest.fixture
def on_ray(backend, folders):
    """Run a job on two client actors that stay up between tests."""
    return lambda job, overrides=None, **objects: support.run_on(
        backend, job, overrides, next(folders), **objects
    )
