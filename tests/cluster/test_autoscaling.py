"""A head with no workers, under Ray's own autoscaler, in a network namespace."""

import pytest

import raysim
from tests.cluster import nodes
from tests.cluster.nodes import RAYSIM

pytestmark = pytest.mark.slow

JOB = 'rounds = 2\ndata.source = "quadratic"\naudit.twins = []\nsegments.all.clients = 12'


@pytest.fixture(scope="module")
def lab():
    if reason := nodes.obstacle():
        pytest.skip(reason)
    with nodes.network() as started:
        started.start_autoscaling_head()
        (started.desk / "job.toml").write_text(JOB)
        yield started


def run(lab, out, keys):
    (lab.desk / "cluster.toml").write_text(f'address = "{lab.address}"\n{keys}')
    return lab["head"].run(*RAYSIM, "run", "job.toml", "--cluster", "cluster.toml", "--out", out)


def workers_of(lab, out, keys):
    status, output = run(lab, out, f'wait = "2m"\n{keys}')
    assert status == 0, output
    return [actor["node"] for actor in raysim.load(lab.desk / out).info["actors"][1:]]


def test_a_cluster_grows_from_no_workers_to_what_a_run_asks_for(lab):
    status, output = run(lab, "never", "wait = 1\ngpus_per_actor = 1")
    assert status == 1, output
    assert "did not grant 1 × 1 CPUs and 1 GPUs. Are the workers up?" in " ".join(output.split())

    first = workers_of(lab, "first", "")
    assert (len(first), len(set(first))) == (2, 1)  # It uses all of the node that came.

    large = "actors = 2\ncpus_per_actor = 2"
    status, output = run(lab, "refused", large)
    assert status == 2, output
    assert "autoscaling = true" in " ".join(output.split())
    assert len(set(workers_of(lab, "second", f"{large}\nautoscaling = true"))) == 2
