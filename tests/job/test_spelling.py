"""Letter case matters in the user's own names, and nowhere else in a job."""

import tomllib
from pathlib import Path

import pytest

from raysim.job.load import JobSource, bundled_jobs, load_job
from raysim.job.schema.cluster import load_resources
from raysim.util.errors import InputError

TYPED = """
Rounds = 2
[DATA]
Source = "Table"
Target = "Outcome"
Missing = ["None"]
[Algorithm]
Name = ["FedProx"]
MU = 0.5
[Round]
Deadline = "None"
[Segments.Data]
Preset = "Hospital"
Gates.Share = { Share = 0.5 }
Latency = { Distribution = "Uniform", Low = 1, High = 2 }
[Variants.Rounds]
Segments.Data.Dropout = 0.25
"Server.Optimizer" = "Adam"
"""


def test_keys_and_choices_are_respelled_and_names_are_not():
    source = JobSource.read(tomllib.loads(TYPED))
    job, variant = source.checked(), source.variant("Rounds").checked()
    assert (job.data.source, job.data.target, job.data.missing) == ("table", "Outcome", ["None"])
    assert (job.algorithm.name, job.algorithm.mu, job.round.deadline) == (["fedprox"], 0.5, None)
    assert job.segments["Data"].gates["Share"].share == 0.5
    assert job.segments["Data"].latency.distribution == "uniform"
    assert (variant.segments["Data"].dropout, variant.server.optimizer) == (0.25, "adam")


@pytest.mark.parametrize("name", bundled_jobs())
def test_a_bundled_job_is_spelt_as_it_stands(name):
    assert JobSource.read(name).tables == tomllib.loads(bundled_jobs()[name].read_text())


def test_overrides_and_cluster_files_take_any_case():
    job = load_job("hospitals", {"Algorithm.Name": "SCAFFOLD", "SEGMENTS.H1.Rows": 5})
    assert (job.algorithm.name, job.segments["H1"].rows) == (["scaffold"], 5)
    Path("cluster.toml").write_text('Actors = "Per-Client"')
    assert load_resources("cluster.toml", None).actors == "per-client"


def test_the_parameters_of_a_users_rule_keep_their_case():
    Path("Own.py").write_text("")
    job = load_job("hospitals", {"Algorithm": {"Name": "Own.py:Rule", "Beta": "Adam", "MU": 2}})
    assert job.algorithm.args == {"Beta": "Adam", "MU": 2}
    assert job.algorithm.name[0].endswith("Own.py:Rule")


def test_two_keys_that_differ_only_in_case_are_refused():
    Path("job.toml").write_text("[local]\nlr = 1\nLR = 2\n")
    with pytest.raises(InputError, match=r"job\.toml: local\.lr: is given twice, as lr and LR"):
        load_job("job.toml")
