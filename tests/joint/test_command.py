"""The command, bad input, and other commands that are given a joint job or its folder."""

import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

import raysim
from tests.joint.federation import job, people, tables_of, train
from tests.support import command, settings


def refusal(*words):
    result = command(*words)
    assert result.exit_code == 2, result.output
    assert len(result.stderr.splitlines()) == 1
    return result.stderr


@pytest.mark.slow
def test_the_bundled_job_prints_its_audit_and_its_four_methods():
    result = command("joint", "biopsies", "--actors", 0, "--set", "rounds=10", "--out", "out")
    run, lines = raysim.load("out"), [line.split() for line in result.stdout.splitlines()]
    assert "245 people to train on and 105 to test on" in " ".join(result.stdout.split())
    assert ["clinic", "569", "4", "10", *"00000"] in lines
    printed = {
        line[0]: float(line[3])
        for line in lines
        if line[1:2] in (["464"], ["245"]) and len(line) == 4
    }
    assert list(printed) == ["alone", "completion", "joint", "pooled"]
    assert [*printed.values()] == pytest.approx(run.comparison["test_accuracy"].tolist(), abs=5e-4)
    assert run.finding in " ".join(result.stdout.split())
    assert run.info["format_version"] == 1


def test_a_sites_name_stays_text():
    name = "[bold]St. Mary's $HOME"
    tables = tables_of(people(), "amount")
    tables[name] = tables.pop("lab")
    keys = job("amount", tables, rounds=2, compare=["absences"])
    keys["sites"][name] |= {"preset": "hospital", "dropout": 1, "gates": {"online": {"share": 1}}}
    Path("job.toml").write_text(tomli_w.dumps(keys))
    result = command("joint", "job.toml", "--actors", 0)
    assert f"Site {name} took part in 0 of 2 rounds" in " ".join(result.stdout.split())
    assert "rmse" in result.stdout
    assert Path("runs/job/models", f"{name}.safetensors").exists()
    assert raysim.load("runs/job").job["sites"][name]["latency"] == 0.02


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"target": "none"}, "target: is missing"),
        ({"rounds": "none"}, "rounds: is missing"),
        ({"target": "ID"}, "target: is the identifier"),
        ({"target": "grad"}, "Did you mean grade?"),
        ({"target": "age"}, "label_site: is missing, and age is at lab, clinic, scan"),
        ({"label_site": "lab"}, "lab has no grade. It is at clinic"),
        ({"label_site": "clinics"}, "Did you mean clinic?"),
        ({"task": "regression"}, "regression needs numbers"),
        ({"categories": "grup"}, "Did you mean group?"),
        ({"round.absent": "zero"}, "Did you mean zeros?"),
        ({"training.momentum": 0.9}, 'applies only to optimizer = "sgd"'),
        ({"model.bottom": "[100000,100000]"}, "model.bottom: a model of"),
        ({"privacy.clip": 1}, "privacy: does not go with joint training"),
        ({"algorithm.name": "fedprox"}, "algorithm: does not go with joint training"),
        ({"local.lr": 1}, "local: does not go with joint training"),
        ({"sites.lab.clients": 3}, "sites.lab.clients: unknown key"),
        ({"sites.lab.dropout": "[0.1,0.2]"}, "sites.lab.dropout: a site is one machine"),
        ({"sites.lab.dropout.by_label": "[0.1]"}, "sites.lab.dropout: a site is one machine"),
        ({"sites.lab.require": "wifi"}, "sites.lab.require: this segment has no gate 'wifi'"),
        (
            {"sites.lab.seconds_per_step": 1, "sites.lab.seconds_per_row": 1},
            "sites.lab.seconds_per_row: contradicts seconds_per_step",
        ),
    ],
)
def test_a_bad_job_is_one_line_and_writes_nothing(changes, said):
    Path("job.toml").write_text(tomli_w.dumps(job()))
    assert said in refusal("joint", "job.toml", "--actors", 0, *settings(changes))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("clinic", "lab", "said"),
    [
        ("id,y / 1,a / 2,b / 3,a / 4,b", "id,x / 01,1 / 02,2 / 3,1", "at clinic, lab knows 1"),
        ("id,y / 1,a / 2,a / 3,a / 4,a", "id,x / 1,1 / 2,2 / 3,1 / 4,1", "have the same y"),
        ("id,y / 1,3 / 2,9 / 3,4 / 4,7", "id,x / 1,1 / 2,2 / 3,1 / 4,1", "task: is missing"),
        ("id,x,y / 1,1, / 2,2,", "id,x / 1,1 / 2,2", "'y' has no values"),
        ("id,y / 1,a / 2,b", "id,x / 1, / 2,", "sites.lab: has no column with values"),
        ("id,y / 1,a / 2,b", "id,x / 1,1 / 1,2", "is a duplicate"),
    ],
)
def test_tables_that_cannot_be_trained_on_are_refused(clinic, lab, said):
    with pytest.raises(raysim.InputError, match=said):
        raysim.train_jointly(job("y", {"clinic": clinic, "lab": lab}), "out", actors=0)
    assert not Path("out").exists()


@pytest.mark.slow
def test_other_commands_say_what_a_joint_job_and_its_folder_are():
    for verb in ("run", "sweep", "advise", "check", "complete"):
        assert "Use raysim joint or raysim plan" in refusal(verb, "biopsies")
    assert "is a training job. Use raysim run" in refusal("joint", "phones")
    assert "use raysim complete" in refusal("joint", "tumours")
    assert "each of the 3 sites is an actor" in refusal("joint", "biopsies", "--actors", 2)
    folder = train(job(rounds=1)).path
    for verb in ("report", "export", "audit"):
        assert "holds joint vertical training" in refusal(verb, folder)
    for words in (("joint", "biopsies"), ("run", "phones"), ("complete", "tumours")):
        assert "already holds a run" in refusal(*words, "--out", folder)
    with pytest.raises(raysim.InputError, match="rules: does not apply to joint training"):
        raysim.plan("biopsies", rules=[raysim.Rule()])


@pytest.mark.slow
def test_refusing_planning_and_loading_import_neither_torch_nor_ray():
    script = """
import sys, raysim
try:
    raysim.train_jointly("job.toml", overrides={"round.absent": "never"})
except raysim.InputError:
    print(raysim.load(raysim.plan("job.toml").path).finding, {"torch", "ray"} & sys.modules.keys())
"""
    Path("job.toml").write_text(tomli_w.dumps(job()))
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "Every site took part in every round. set()\n"
