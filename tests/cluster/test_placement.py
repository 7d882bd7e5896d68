import pytest

from raysim import InputError
from raysim.cluster.pins import hosts_of, pinned
from raysim.cluster.placement import GIB, Node, Placement, place
from raysim.job.load import load_job
from raysim.job.schema.cluster import Resources
from tests.support import quadratic

LAPTOP = [Node(cpus=2, gpus=0, memory=16 * GIB)]
ONE_HAS_A_GPU = [Node(2, 1, 16 * GIB), Node(2, 0, 16 * GIB)]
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
        (100, ONE_HAS_A_GPU, {"gpus_per_actor": 0.25}, (2, 1, 0.25)),
        (4, ONE_HAS_A_GPU, {"gpus_per_actor": 0.25}, (4, 0.5, 0.25)),
        (100, [Node(8, 1, 9 * GIB), Node(1, 1, 9 * GIB)], {"gpus_per_actor": 0.5}, (4, 0.5, 0.5)),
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
        (
            ONE_HAS_A_GPU,
            {"actors": 3, "cpus_per_actor": 1, "gpus_per_actor": 0.25},
            "on the 2 that are free beside the GPUs",
        ),
    ],
)
def test_what_cannot_fit_is_refused_with_the_estimate(nodes, keys, expected):
    with pytest.raises(InputError, match=expected):
        placed(100, nodes, **keys)


def test_a_model_too_large_to_train_is_refused():
    with pytest.raises(InputError, match=r"model: at 4\.0 GiB it needs about 48\.0 GiB"):
        place(load_job("phones"), Resources(), LAPTOP, 0, model_bytes=4 * GIB)


ZONES = [Node(8, 0, 64 * GIB, {"zone": "a"}), Node(2, 0, 64 * GIB, {"zone": "b"})]
TWO_SEGMENTS = quadratic({"urban": {"clients": 60}, "rural": {"clients": 40}})


def pin(**keys):
    job, resources = load_job(TWO_SEGMENTS), Resources(**keys)
    placement = pinned(job, resources, ZONES, place(job, resources, ZONES, 0))
    return placement, hosts_of(job, placement)


@pytest.mark.parametrize(
    ("keys", "actors", "share"), [({}, (2, 3), 1), ({"actors": 10}, (4, 6), 0.5)]
)
def test_a_pinned_segment_has_actors_of_its_own_that_fit_its_nodes(keys, actors, share):
    placement, hosts = pin(pin={"rural": {"zone": "b"}}, **keys)
    assert (tuple(pin.actors for pin in placement.pins), placement.cpus) == (actors, share)
    assert set(hosts[60:]) == set(range(actors[0]))
    assert set(hosts[:60]) == set(range(actors[0], sum(actors)))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"pin": {"rural": {"zone": "c"}}}, 'no node with the labels {"zone": "c"}'),
        ({"pin": {"rurall": {"zone": "b"}}}, "Did you mean rural"),
        ({"pin": {"rural": {"zone": "b"}}, "actors": 1}, "need at least 2"),
        ({"pin": {"rural": {"zone": "b"}}, "actors": 10, "cpus_per_actor": 1}, "do not fit"),
    ],
)
def test_a_pin_that_cannot_be_met_is_refused(keys, expected):
    with pytest.raises(InputError, match=expected):
        pin(**keys)


def test_three_pinned_shares_of_six_tenths_do_not_fit_two_gpus():
    nodes = [Node(8, 2, 64 * GIB, {"zone": "a"}), Node(8, 2, 64 * GIB)]
    job = load_job(TWO_SEGMENTS)
    both = {name: {"zone": "a"} for name in job.segments}
    resources = Resources(actors=3, gpus_per_actor=0.6, pin=both)
    with pytest.raises(InputError, match="do not fit on the nodes that have those labels"):
        pinned(job, resources, nodes, place(job, resources, nodes, 0))
