import pytest

from raysim import InputError
from raysim.cluster.placement import GIB, Node, Placement, place
from raysim.job.cluster import Resources
from raysim.job.load import load_job
from tests.support import quadratic

LAPTOP = [Node(cpus=2, gpus=0, memory=16 * GIB)]
TWO_GPUS = [Node(cpus=16, gpus=2, memory=64 * GIB)]


def placed(clients, nodes, **keys):
    return place(load_job(quadratic({"all": {"clients": clients}})), Resources(**keys), nodes, 0)


@pytest.mark.parametrize(
    ("clients", "nodes", "keys", "expected"),
    [
        (4, LAPTOP, {}, (4, 0.5, 0)),
        (100, LAPTOP, {}, (2, 1, 0)),
        (48, LAPTOP, {"actors": "per-client"}, (48, 0.041, 0)),
        (3, LAPTOP, {"actors": 8}, (3, 0.666, 0)),
        (100, LAPTOP, {"cpus": 1}, (1, 1, 0)),
        (8, [Node(2, 0, 1.6 * GIB)], {}, (2, 1, 0)),
        (3, LAPTOP * 2, {}, (3, 1, 0)),
        (100, TWO_GPUS, {"gpus_per_actor": 0.3}, (6, 2, 0.3)),
    ],
)
def test_actors_share_what_there_is(clients, nodes, keys, expected):
    assert placed(clients, nodes, **keys) == Placement(*expected)


@pytest.mark.parametrize(
    ("nodes", "keys", "expected"),
    [
        (LAPTOP, {"actors": "per-client"}, r"100 actors need about 26.0 GiB.* At most 60 fit"),
        (LAPTOP, {"actors": 3, "cpus_per_actor": 1}, "3 × 1 CPUs do not fit on the 2"),
        (LAPTOP * 2, {"actors": 1, "cpus_per_actor": 3}, "1 × 3 CPUs do not fit"),
        (LAPTOP, {"gpus_per_actor": 0.5}, "GPUs do not fit on the 0"),
        (TWO_GPUS, {"actors": 3, "gpus_per_actor": 0.6}, "3 × 0.6 GPUs do not fit on the 2"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_estimate(nodes, keys, expected):
    with pytest.raises(InputError, match=expected):
        placed(100, nodes, **keys)


def test_a_model_too_large_to_train_is_refused():
    with pytest.raises(InputError, match=r"model: at 4\.0 GiB it needs about 48\.0 GiB"):
        place(load_job("phones"), Resources(), LAPTOP, 0, model_bytes=4 * GIB)
