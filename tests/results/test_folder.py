import json
import threading
from pathlib import Path

import pandas as pd
import pytest

import raysim
from raysim.results import live
from raysim.results.folder import check_free, fresh_folder
from tests.support import VIRTUAL, weights


def test_the_saved_job_reproduces_the_run(simulate):
    first = simulate("phones", {"rounds": 3})
    second = simulate(first.path / "job.toml")
    assert first.updates.equals(second.updates)
    assert (weights(first)["output.weight"] == weights(second)["output.weight"]).all()


@pytest.mark.slow
def test_a_growing_table_always_reads_as_whole_rounds_in_order(simulate, monkeypatch):
    monkeypatch.setattr(live, "FLUSH_SECONDS", 0.002)
    monkeypatch.setattr(live, "PART_ROWS", 400)
    writer = threading.Thread(target=simulate, args=("hospitals", VIRTUAL | {"rounds": 1200}))
    writer.start()
    lengths = set()
    while writer.is_alive():
        if Path("run-0/updates.parquet").exists():
            rounds = pd.read_parquet("run-0/updates.parquet")["round"].tolist()
            assert rounds == [1 + row // 4 for row in range(len(rounds))]
            lengths.add(len(rounds))
    assert len(lengths) > 2
    assert len(pd.read_parquet("run-0/updates.parquet")) == 4800
    assert 1 < len(list(Path("run-0/updates.parquet").iterdir())) <= 12


def test_a_killed_run_loads_with_the_rounds_that_every_table_has(simulate):
    path = simulate("hospitals", VIRTUAL | {"rounds": 3}).path
    (part,) = (path / "rounds.parquet").iterdir()
    pd.read_parquet(part).head(2).to_parquet(part)
    (path / "clients.parquet").unlink()
    (path / "run.json").write_text(json.dumps({"format_version": 1, "status": "running"}))
    run = raysim.load(path)
    assert (len(run.rounds), len(run.updates), len(run.segments), len(run.clients)) == (2, 8, 8, 0)


@pytest.mark.parametrize("name", ["run.json", "job.toml", "model.safetensors"])
def test_nothing_in_an_out_folder_is_overwritten(simulate, name):
    Path("run-0").mkdir()
    Path("run-0", name).write_text("mine")
    with pytest.raises(raysim.InputError, match="already holds"):
        simulate("hospitals", VIRTUAL)
    assert [(file.name, file.read_text()) for file in Path("run-0").iterdir()] == [(name, "mine")]


def test_an_out_folder_under_a_file_is_refused():
    Path("notes").touch()
    with pytest.raises(raysim.InputError, match="notes is a file"):
        check_free(Path("notes/run"))


def test_default_folders_are_numbered():
    assert [fresh_folder("a") for _ in range(2)] == [Path("runs/a"), Path("runs/a-2")]


def test_load_refuses_what_it_cannot_read():
    with pytest.raises(raysim.InputError, match="is not a run's folder"):
        raysim.load(".")
    Path("run.json").write_text('{"format_version": 99}')
    with pytest.raises(raysim.InputError, match="Upgrade raysim"):
        raysim.load(".")
