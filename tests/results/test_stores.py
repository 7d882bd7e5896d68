"""Results and inputs at an address, on pyarrow's local file system. tests/cluster has S3."""

import itertools
import shutil
from pathlib import Path

import pandas as pd
import pytest

import raysim
from raysim import InputError, RunError
from raysim.experiment import stored
from raysim.results.mirror import Mirror
from raysim.util.stores import Store, local_copy
from tests.support import assert_same_results, command, quadratic

JOB = quadratic(
    {"a": {"clients": 3, "target": 1, "dropout": 0.3}, "b": {"clients": 2, "target": -1}},
    rounds=3,
    local={"lr": 0.2, "steps": 2},
    algorithm={"name": "scaffold"},
    audit={"twins": []},
)
HERE = {"actors": 0, "progress": False}


@pytest.fixture(autouse=True)
def new_machine(tmp_path, monkeypatch):
    """Call it to go on with an empty cache."""
    disks = (tmp_path / f"disk-{number}" for number in itertools.count())

    def move():
        disk = next(disks)
        monkeypatch.setattr("pooch.os_cache", lambda _: disk)

    move()
    monkeypatch.setattr("raysim.report.page.write_report", lambda *_, **__: None)
    monkeypatch.setattr(stored, "SEND_SECONDS", 3600)
    monkeypatch.setattr(stored, "PATIENCE_SECONDS", 0)
    return move


def address(name):
    return f"file://{Path(name).resolve()}"


def test_a_run_is_stored_loaded_and_extended_from_other_machines(new_machine):
    url = address("a store/run")
    raysim.run(JOB, url, **HERE)
    assert len(pd.read_parquet("a store/run/rounds.parquet")) == 3
    new_machine()
    with pytest.raises(InputError, match=f"{url} already holds a run"):
        raysim.run(JOB, url, **HERE)
    new_machine()
    assert command("resume", url, "--set", "rounds=5").stdout.split()[-1] == "store/run"
    new_machine()
    plain = raysim.resume(raysim.run(JOB, "plain", **HERE).path, {"rounds": 5}, **HERE)
    assert_same_results(raysim.load(url), plain)
    assert len([*Path("a store/run/checkpoint").glob("round-*/sha256.json")]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_extension", [False, True])
def test_the_store_can_be_resumed_whenever_its_writer_dies(new_machine, monkeypatch, is_extension):
    longer, states = {"rounds": 5}, []
    if is_extension:
        raysim.run(JOB, address("run"), **HERE)

    def kept(operation):
        def and_keep(*arguments):
            operation(*arguments)
            states.append(shutil.copytree("run", f"state-{len(states)}"))

        return and_keep

    with monkeypatch.context() as patch:
        for name in ("upload", "delete"):
            patch.setattr(Store, name, kept(getattr(Store, name)))
        if is_extension:
            expected = raysim.resume(address("run"), longer, **HERE)
        else:
            expected = raysim.run(JOB, address("run"), longer, **HERE)
    assert len(states) > 10
    for state in states:
        new_machine()
        if Path(state, "run.json").exists():
            raysim.resume(address(state), longer, **HERE)
        else:
            raysim.run(JOB, address(state), longer, **HERE)
        assert raysim.load(state).status == "finished"
        assert_same_results(raysim.load(state), expected)


def test_results_wait_out_an_outage_and_a_resume_sends_them(monkeypatch):
    def down(*_):
        raise OSError("no route")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "upload", down)
        with pytest.raises(RunError, match=r"no route\. The results are safe in"):
            raysim.run(JOB, address("run"), **HERE)
    raysim.resume(address("run"), **HERE)
    assert_same_results(raysim.load("run"), raysim.run(JOB, "plain", **HERE))


def test_a_writer_that_was_replaced_sends_nothing_more(new_machine):
    first = Mirror(address("run"))
    first.home.mkdir(parents=True)
    first.fetch()
    new_machine()
    raysim.run(JOB, address("run"), **HERE)
    raysim.plan(JOB, first.folder, progress=False)
    with pytest.raises(RunError, match="another command has written there"):
        first.send()
    assert raysim.load("run").info["trainer"]


def test_a_run_that_is_still_being_written_is_not_taken_over(new_machine):
    raysim.run(JOB, address("run"), **HERE)
    new_machine()
    second = Mirror(address("run"))
    second.home.mkdir(parents=True)
    second.fetch()
    Path("run/rounds.parquet/part-000001.parquet").write_text("from the first")
    raysim.resume(second.folder, {"rounds": 4}, **HERE)
    with pytest.raises(RunError, match="another command has written there"):
        second.send()


def test_work_in_the_copy_is_moved_aside_and_not_sent():
    run = raysim.run(JOB, address("run"), **HERE)
    (run.path / "mine.txt").write_text("kept")
    raysim.resume(address("run"), **HERE)
    assert (run.path.with_name("run.unfinished-1") / "mine.txt").read_text() == "kept"
    assert not Path("run/mine.txt").exists()


def test_a_thinned_cache_takes_nothing_from_the_store():
    run = raysim.run(JOB, address("run"), **HERE)
    (run.path / "model.safetensors").unlink()
    raysim.resume(address("run"), **HERE)
    assert Path("run/model.safetensors").exists()


def test_a_sweep_goes_on_from_another_machine(new_machine):
    raysim.sweep(JOB, address("sweep"), seeds=1, plan=True, progress=False)
    (first,) = Path("sweep").glob("*/run.json")
    written = first.stat().st_mtime_ns
    new_machine()
    raysim.sweep(JOB, address("sweep"), seeds=2, plan=True, progress=False)
    assert first.stat().st_mtime_ns == written
    assert [run.status for run in raysim.load(address("sweep")).runs] == ["finished"] * 2


def test_data_and_traces_are_read_from_an_address_that_the_job_keeps(new_machine):
    Path("in").mkdir()
    for name in "abc":
        Path(f"in/{name}.csv").write_text("x,y\n" + "1,0\n2,1\n" * 5)
    Path("in/on.txt").write_text("client,start,end\na,0,99\nb,0,0")
    Path("in/c.csv").rename("in/c.old")
    job = {
        "rounds": 1,
        "data": {"source": "table", "path": address("in") + "/*.csv", "target": "y"},
        "segments": {"all": {"trace": {"path": address("in/on.txt")}}},
        "audit": {"twins": []},
    }
    run = raysim.run(job, "run", **HERE)
    assert run.clients["availability"].tolist() == [1, 0]
    assert run.job["data"]["path"] == job["data"]["path"]
    new_machine()
    assert len(raysim.resume("run", {"rounds": 2}, **HERE).rounds) == 2
    Path("in/a.csv").write_text("x,y\n" + "1,0\n3,1\n" * 6)
    with pytest.raises(InputError, match="the data that its job names has changed"):
        raysim.resume("run", {"rounds": 3}, **HERE)


def test_a_file_that_has_left_the_store_leaves_its_copy():
    Path("in").mkdir()
    for name in "ab":
        Path("in", name).write_text(name)
    local_copy(address("in"))
    Path("in/a").unlink()
    assert [each.name for each in Path(local_copy(address("in"))).iterdir()] == ["b"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["plan", "hospitals", "--out", "ftp://host/run"], "is not an address that pyarrow can"),
        (["plan", "hospitals", "--out", "odd://key:secret@bucket/a"], "with a password in it"),
        (["plan", "hospitals", "--out", "{}/mine"], "holds files that are not raysim's"),
        (["resume", "{}/gone"], "gone: is not a run's folder"),
        (["report", "{}/gone"], "gone: holds no results"),
        (["check", "phones", "--set", "segments.rural.trace.path={}/no.csv"], "no such file"),
    ],
)
def test_a_wrong_address_is_named(arguments, expected):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("kept")
    result = command(*(each.format(address(".")) for each in arguments))
    assert result.exit_code == 2
    assert expected in " ".join(result.stderr.split())
    assert "secret" not in result.stderr
    assert Path("mine/notes.txt").read_text() == "kept"


def test_an_address_is_never_taken_for_a_local_folder():
    for out in ("s3:/bucket/run", Path(address("run"))):
        with pytest.raises(InputError, match="looks like an address"):
            raysim.plan(JOB, out)
    raysim.plan(JOB, "run")
    assert "not to an address" in command("report", "run", "--out", address("page.html")).output
    assert "must be on this machine" in command("audit", address("log.csv")).output
    assert not [*Path().glob("*:")]


def test_a_question_mark_is_no_pattern_in_an_address():
    with pytest.raises(InputError, match="For a pattern, use"):
        local_copy(f"{address('data')}/?.csv")
