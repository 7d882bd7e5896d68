"""Methods, models and data as Python objects, in each of the four functions."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import raysim
from raysim.job.user_code.fingerprint import fingerprint
from tests.rules.by_hand import DATA, JOB, network
from tests.support import assert_same_results, quadratic, w

PAIR = quadratic({"a": {"clients": 2, "target": [2, 6]}})
HERE = {"actors": 0, "progress": False}


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    monkeypatch.setattr("raysim.report.page.write_report", lambda folder: None)


@dataclass(frozen=True)
class Scale(raysim.Rule):
    factor: float = 0.5

    def step(self, update, state):
        return self.factor * update


class InTurn(raysim.Selector):
    def __init__(self):
        self.turn = 0

    def select(self, choice):
        self.turn += 1
        return [choice.eligible[self.turn % len(choice.eligible)]]


class Hasty(raysim.Schedule):
    def play(self, step):
        step.run_round(deadline=30)


def everything():
    return {
        "model": network(),
        "data": DATA,
        "loss": torch.nn.CrossEntropyLoss(label_smoothing=0.1),
        "metrics": {"spread": lambda output, y: output.std()},
        "rules": [Scale()],
        "selector": InTurn(),
        "schedule": Hasty(),
    }


def test_all_four_functions_take_every_object_and_leave_it_unchanged():
    objects, job = everything(), JOB | {"evaluate": {"every": 1}}
    run = raysim.run(job, **objects, **HERE)
    assert run.updates["client"].tolist() == [1, 2, 3, 4, 0]
    assert run.updates["outcome"].tolist() == ["complete"] * 3 + ["late", "complete"]
    assert run.rounds["test_spread"].notna().all()
    assert objects["selector"].turn == 0
    planned = raysim.plan(job, **objects, progress=False)
    assert planned.updates["outcome"].equals(run.updates["outcome"])
    cut = raysim.run(job, overrides={"rounds": 2}, **objects, **HERE)
    resumed = raysim.resume(cut.path, {"rounds": 5}, **everything(), progress=False)
    assert_same_results(resumed, run)
    assert resumed.info["notes"] == run.info["notes"]
    assert_same_results(raysim.sweep(job, seeds=2, **objects, **HERE).runs[0], run)


def test_they_reach_actors(on_ray, simulate):
    assert_same_results(on_ray(JOB, **everything()), simulate(JOB, hosts=2, **everything()))


def test_rules_come_after_the_jobs_own_and_the_folder_says_so():
    run = raysim.run(PAIR, overrides={"algorithm.name": "fedsgd"}, rules=[Scale()] * 2, **HERE)
    assert (w(run), run.job["algorithm"]["name"]) == (1, ["fedsgd", "python"])
    assert w(raysim.run(run.job, rules=Scale(), **HERE)) == 2


def test_a_resume_needs_the_same_methods():
    plain, run = raysim.run(PAIR, **HERE), raysim.run(PAIR, rules=[Scale()], **HERE)
    with pytest.raises(raysim.InputError, match=r"Pass it from Python, as rules=\.\.\."):
        raysim.resume(run.path, {"rounds": 2})
    with pytest.raises(raysim.InputError, match="the run was not given this"):
        raysim.resume(plain.path, {"rounds": 2}, rules=[Scale()])
    changed = raysim.resume(run.path, {"rounds": 2}, rules=[Scale(0.1)], progress=False)
    assert "Python code changed" in changed.info["notes"][0]


def test_a_sweep_gives_rules_to_every_variant_or_only_to_those_that_say_python():
    job = PAIR | {"variants": {"one": {}, "other": {"algorithm": {"name": "fedsgd"}}}}
    assert [w(run) for run in raysim.sweep(job, rules=[Scale()], **HERE).runs] == [2, 2]
    vary = {"algorithm.name": ["fedavg", "python"]}
    assert [w(run) for run in raysim.sweep(PAIR, vary=vary, rules=[Scale()], **HERE).runs] == [4, 2]


def test_a_sweep_never_takes_the_runs_of_other_objects_for_its_own():
    first = raysim.sweep(PAIR, rules=[Scale(0.5)], **HERE)
    assert raysim.sweep(PAIR, rules=[Scale(0.5)], **HERE).path == first.path
    assert w(raysim.sweep(PAIR, rules=[Scale(0.25)], **HERE).runs[0]) == 1
    with pytest.raises(raysim.InputError, match="other Python objects"):
        raysim.sweep(PAIR, first.path, rules=[Scale(0.25)], **HERE)


SCRIPT = """
import dataclasses, numpy, pandas, torch, raysim
from raysim.job.user_code.fingerprint import fingerprint
LIMIT = 1
def helper(x): return x.clamp(max=LIMIT) if "a" in {"a", "b"} else x
@dataclasses.dataclass(frozen=True)
class Mine(raysim.Rule):
    q: float = 2
    def step(self, update, state): return helper(update) * 3
class Net(torch.nn.Linear):
    def forward(self, x): return super().forward(x) + 4
torch.manual_seed(5)
print(fingerprint([Mine(), Net(2, 2), numpy.arange(6), pandas.DataFrame({"x": [7]})]))
"""


@pytest.mark.slow
def test_a_fingerprint_is_the_same_in_another_process_and_changes_with_any_edit(capsys):
    def of(script):
        exec(compile(script, "cell.py", "exec"), {"__name__": "cell"})
        return capsys.readouterr().out

    Path("cell.py").write_text(SCRIPT)
    one, other = (subprocess.check_output([sys.executable, "cell.py"]) for _ in range(2))
    assert one == other
    edits = [("= 1", "= 9"), ("= 2", "= 9"), ("* 3", "* 9"), ("+ 4", "+ 9"), ("(5", "(9")]
    edits += [("(6", "(9"), ("[7", "[9"), ("max=", "min=")]
    assert of(SCRIPT) == of(SCRIPT)
    assert len({of(SCRIPT.replace(*edit)) for edit in [("", ""), *edits]}) == 1 + len(edits)


def test_closures_are_told_apart():
    def scaled(factor):
        return lambda output, y: factor * output

    assert (
        fingerprint(scaled(np.ones(2))) == fingerprint(scaled(np.ones(2))) != fingerprint(scaled(2))
    )


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ({"rules": [Scale]}, r"Scale is a class\. Pass Scale\(\)"),
        ({"rules": ["fedprox"]}, "must be a raysim.Rule, not str"),
        ({"selector": Scale()}, "must be a raysim.Selector, not Scale"),
        ({"callbacks": [3]}, "callbacks: must be functions of a row, not int"),
    ],
)
def test_the_wrong_kind_of_object_is_refused_before_anything_is_written(objects, said):
    with pytest.raises(raysim.InputError, match=said):
        raysim.run(PAIR, **objects, **HERE)
    assert not Path("runs").exists()
