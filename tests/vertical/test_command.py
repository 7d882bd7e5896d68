"""The command on Ray, and training on what it wrote."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import ray
import tomli_w

import raysim
from raysim.cluster.actors.sites import site_actors
from raysim.job.load import load_completion
from raysim.job.schema.completion import CompletionJob, SiteKeys
from raysim.vertical.completion import ERRORS, PAIRS
from raysim.vertical.folder import save
from raysim.vertical.protocol import exchange
from tests.support import ROOT, command, needs_psi
from tests.vertical.sites import SitesHere, complete, job_of, related, split

TABLES = split(related(), ["x", "y"], ["x", "z", "label"])


@needs_psi
def test_the_bundled_job_is_listed_and_runs(shared_ray):
    assert re.search(r"^tumours +A clinic and", command("examples").stdout, re.M)
    result = command("complete", "tumours", "--set", "neighbours=7", "--set", "matching=PSI")
    assert result.exit_code == 0
    assert "matched by private set intersection" in result.stdout
    rows = [line.split()[:6] for line in result.stdout.splitlines()]
    assert ["clinic", "laboratory", "3", "400", "200", "200"] in rows
    table = pd.read_parquet("runs/tumours/laboratory.parquet")
    assert table.patient[table.target_filled].tolist() == [str(at) for at in range(401, 570)]
    assert load_completion("runs/tumours/job.toml").neighbours == 7


def test_actors_give_what_the_sites_give_in_one_process(shared_ray):
    tables = TABLES | {"St. Mary's [1]": related()[::2][["id", "x", "noise"]]}
    done, expected = raysim.complete(job_of(tables), "out"), complete(tables)
    for site in tables:
        pd.testing.assert_frame_equal(done.table(site), expected.table(site), check_exact=True)
    assert done.info == expected.info
    files = {each.name for each in Path("out").glob("[!.]*")}
    assert files == {*(f"{site}.parquet" for site in tables), "job.toml", "completion.json"}


def test_bad_input_found_in_an_actor_is_one_line_and_writes_nothing(shared_ray):
    job = job_of({"a": "id,x / 7,1 / 7,2", "b": "id,x,y / 1,1,4"})
    Path("job.toml").write_text(tomli_w.dumps(job))
    result = command("complete", "job.toml", "--out", "out")
    assert result.exit_code == 2
    assert re.fullmatch(r"Error: \S+a.csv, row 3: id '7' is a duplicate .*\n", result.stderr)
    assert not Path("out").exists()


def test_a_site_loads_no_torch():
    """On a Ray of its own, as the shared one's workers are forked with torch loaded."""
    script = """
import psutil, ray, sys
from pathlib import Path
from raysim.cluster.actors.sites import site_actors
from raysim.job.load import load_completion
from raysim.vertical.protocol import exchange
job = load_completion(sys.argv[1])
with site_actors(job, Path("out")) as sites:
    exchange(job, sites)
    pid = ray.get(sites._actors["b"].__ray_call__.remote(lambda _: psutil.Process().pid))
    print(*(each.path for each in psutil.Process(pid).memory_maps()))
"""
    Path("job.toml").write_text(tomli_w.dumps(job_of(TABLES)))
    loaded = subprocess.check_output([sys.executable, "-c", script, "job.toml"], text=True)
    assert "libarrow" in loaded
    assert "libtorch" not in loaded


def test_the_loss_of_a_site_is_a_plain_error(shared_ray):
    job = load_completion(job_of(TABLES))
    with site_actors(job, Path("out")) as sites:
        findings = exchange(job, sites)
        ray.kill(sites._actors["b"])
        with pytest.raises(raysim.RunError, match="A site's actor was lost"):
            save(Path("out"), job, sites, findings)
    assert not list(Path("out").glob("*.parquet"))


def test_a_full_disk_keeps_no_half_result():
    class Full(SitesHere):
        def send(self, site, method, *arguments):
            if (site, method) == ("b", "write"):
                raise OSError(28, "No space left on device")
            return super().send(site, method, *arguments)

    job, sites = load_completion(job_of(TABLES)), Full()
    with pytest.raises(raysim.RunError, match="No space left"):
        save(Path("out"), job, sites, exchange(job, sites))
    assert not list(Path("out").rglob("*.parquet"))


def training(**data):
    keys = {"source": "table", "target": "label", "test_fraction": 0.25}
    return {"rounds": 10, "data": keys | data}


def features(run):
    return sorted(json.loads((run.path / "data.json").read_text())["features"])


def test_the_folder_trains_as_a_table_with_every_row_and_no_marker(simulate):
    run = simulate(training(path=str(complete(TABLES).path)))
    assert features(run) == ["x", "y", "z"]
    assert run.clients[["name", "rows"]].values.tolist() == [["a", 150], ["b", 150]]
    assert run.rounds.test_accuracy.iloc[-1] > 0.9


@pytest.mark.slow
def test_the_documented_training_job_runs_on_the_bundled_jobs_tables(shared_ray):
    page = (ROOT / "docs/vertical.md").read_text()
    Path("train.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert command("complete", "tumours", "--out", "completed").exit_code == 0
    assert command("run", "train.toml", "--out", "run").exit_code == 0
    run = raysim.load("run")
    assert len(features(run)) == 9
    assert run.rounds.test_accuracy.iloc[-1] > 0.85


def test_the_markers_stay_out_through_pandas_unless_the_job_names_one(simulate):
    done = complete(TABLES)
    frames = {site: done.table(site) for site in TABLES}
    assert features(simulate(training(), data=frames)) == ["x", "y", "z"]
    frames["a"].to_parquet("again.parquet")
    job = training(path="again.parquet", client_column="z_filled", drop=["id"])
    run = simulate(job)
    assert (features(run), run.clients.name.tolist()) == (["x", "y", "z"], ["false", "true"])


def test_every_key_and_column_is_documented():
    page = (ROOT / "docs/vertical.md").read_text()
    names = {*CompletionJob.model_fields, *SiteKeys.model_fields, *PAIRS, *ERRORS} - {"sites"}
    assert [name for name in names if f"`{name}`" not in page] == []
    job = tomllib.loads(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    for site in job["sites"].values():
        Path(site["path"]).touch()
    assert len(load_completion(job).sites) == 2
