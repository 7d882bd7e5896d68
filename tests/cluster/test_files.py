"""The files in clusters/, as far as they can be checked with no cluster."""

import shlex
import subprocess
import sys
import tomllib

import pytest
import ray
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

from raysim.cluster.runtime.private_names import TESTED_RELEASE
from raysim.job.schema.cluster import load_resources
from tests.support import ROOT

CLUSTERS = ROOT / "clusters"


def ray_start_options(words):
    """Ray's own parser, which refuses an option that it does not have."""
    return start.make_context("start", list(words)).params


def test_raysims_own_files_load():
    laptop, gpu, existing = (
        load_resources(CLUSTERS / f"{name}.toml", None)
        for name in ("laptop", "one-gpu", "existing")
    )
    assert (laptop.address, laptop.cpus) == ("local", 2)
    assert gpu.actors * gpu.gpus_per_actor == 1
    phones = tomllib.loads((ROOT / "jobs" / "phones.toml").read_text())
    assert set() < set(existing.pin) <= set(phones["segments"])


def test_the_launchers_file_meets_rays_schema():
    config = yaml.safe_load((CLUSTERS / "ssh.yaml").read_text())
    validate_config(prepare_config(config))
    for role in ("head", "worker"):
        words = shlex.split(config[f"{role}_start_ray_commands"][-1])
        assert ray_start_options(words[2:])["head"] == (role == "head")
    with pytest.raises(Exception, match="setup_comands"):
        validate_config(prepare_config(config | {"setup_comands": []}))


def test_the_slurm_script_parses_and_wants_a_command():
    script = CLUSTERS / "slurm.sbatch"
    assert subprocess.run(["bash", "-n", script]).returncode == 0
    result = subprocess.run(["bash", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr[:6]) == (2, "usage:")


def test_the_images_have_the_extra_that_private_jobs_need():
    for name in ("Dockerfile", "ssh.yaml"):
        assert "'.[cluster,privacy]'" in (CLUSTERS / name).read_text()


def test_only_the_tested_release_of_ray_is_allowed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *project["optional-dependencies"]["cluster"]]
    ranges = [each.specifier for each in map(Requirement, lines) if each.name == "ray"]
    major, minor = map(int, TESTED_RELEASE.split("."))
    for allowed in ranges:
        near = [f"{major}.{minor + step}.0" for step in (-1, 0, 1)]
        assert [version in allowed for version in near] == [False, True, False]
    assert len(ranges) == 2
    assert ray.__version__.startswith(f"{TESTED_RELEASE}.")


def test_a_private_name_that_ray_has_dropped_is_named():
    code = (
        "import ray._private.services as services; del services.ConsolePopen; "
        "from raysim.cli import app; app(['run', 'phones'])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    said = " ".join(result.stderr.split())
    assert result.returncode == 1
    assert said.startswith("Error: raysim needs a part of Ray")
    assert "ConsolePopen" in said
