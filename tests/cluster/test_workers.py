import contextlib
from pathlib import Path

import pytest

from raysim.cluster.placement import Node
from raysim.cluster.workers import mirror
from raysim.cluster.workers.sizing import size_for
from raysim.job.schema.cluster import Resources
from raysim.util.machine import GIB


@pytest.mark.parametrize(
    ("nodes", "keys", "most", "may_share", "expected"),
    [
        ([(8, 64)], {}, 100, False, (8, 1)),
        ([(8, 64)], {}, 3, False, (3, 2)),
        ([(64, 64)], {}, 2, False, (2, 4)),
        ([(2, 64)], {}, 4, True, (4, 0.5)),
        ([(8, 64)], {"cpus": 4}, 100, False, (4, 1)),
        ([(8, 64)], {"cpus_per_actor": 3}, 100, True, (2, 3)),
        # Each needs 2 GiB, and each node keeps 1 GiB for Ray.
        ([(8, 8)], {}, 100, False, (3, 2)),
        ([(8, 4), (2, 64), (8, 2)], {}, 100, False, (3, 1)),
    ],
)
def test_workers_fit_the_cpus_and_the_memory_of_each_node(nodes, keys, most, may_share, expected):
    nodes = [Node(cpus, 0, memory * GIB) for cpus, memory in nodes]
    size = size_for(nodes, Resources(**keys), most, 2 * GIB, may_share)
    assert (size.workers, size.cpus) == expected


def test_there_is_no_worker_where_none_fits():
    assert size_for([Node(8, 0, 2 * GIB)], Resources(), 4, 2 * GIB, True).workers == 0
    assert size_for([], Resources(), 4, 2 * GIB, False).workers == 0


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder):
    names = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {str(name): (folder / name).read_text() for name in names if "/." not in f"/{name}"}


def after_round(number):
    tables = {f"{name}.parquet/part-0": "r" * number for name in ("rounds", "updates")}
    return tables | {f"checkpoint/round-{number}/{name}": name for name in ("a", "b")}


@pytest.mark.parametrize("killed_at", range(5))
def test_a_copy_follows_its_folder_and_is_sound_wherever_the_caller_dies(killed_at, monkeypatch):
    there, here = Path("there"), Path("here")
    write(there, after_round(1) | {".driver.lock": ""})
    write(here, {"run.json": "the caller's"})
    watched = mirror.Mirror(there)
    watched.changes().apply(here)
    assert watched.changes() == mirror.Changes()
    for name in ("a", "b"):
        (there / "checkpoint/round-1" / name).unlink()
    write(there, after_round(2))

    left, real = iter(range(killed_at)), mirror.write_atomically
    monkeypatch.setattr(
        mirror, "write_atomically", lambda *given, **keys: (next(left), real(*given, **keys))
    )
    with contextlib.suppress(StopIteration):
        watched.changes().apply(here)
    found, latest = files_in(here), max((here / "checkpoint").glob("round-*"))
    rounds, updates = (len(found[f"{name}.parquet/part-0"]) for name in ("rounds", "updates"))
    assert int(latest.name[-1]) <= rounds <= updates
    assert files_in(latest) == {"a": "a", "b": "b"}
    if killed_at == 4:
        assert found == after_round(2) | {"run.json": "the caller's"}
        assert not (here / "checkpoint/round-1").exists()
