"""A sweep or a resume that is given objects again: what it reuses, notes and refuses."""

import functools
import sys
import threading

import pytest
import torch

import raysim
from raysim.job.user_code.fingerprint import fingerprint
from tests.rules.by_hand import DATA, JOB, network
from tests.support import quadratic, w

PAIR = quadratic({"a": {"clients": 2, "target": [2, 6]}})  # A round moves w from 0 to 4.
HERE = {"actors": 0, "progress": False}


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    monkeypatch.setattr("raysim.report.page.write_report", lambda folder: None)


def rule_in(scope, body):
    """As a notebook's cell defines it, beside these variables."""
    scope = scope | {"__name__": "cell", "raysim": raysim, "functools": functools}
    text = "@functools.cache\ndef cached(): return factor\n"
    text += f"class Mine(raysim.Rule):\n def step(self, update, state): return {body}"
    exec(compile(text, "cell.py", "exec"), scope)
    return scope["Mine"]()


@pytest.mark.parametrize(
    "body",
    ["log.flush() or update * factor", "lock and update * factor", "update * cached()"],
)
def test_a_sweep_sees_a_change_beside_a_file_or_a_lock_and_behind_a_cache(body):
    def swept(factor):
        scope = {"factor": factor, "log": sys.__stderr__, "lock": threading.Lock()}
        return raysim.sweep(PAIR, rules=[rule_in(scope, body)], **HERE)

    half, quarter = swept(0.5), swept(0.25)
    assert (w(half.runs[0]), w(quarter.runs[0])) == (2, 1)
    assert swept(0.5).path == half.path


def test_a_variable_that_only_shares_its_name_with_an_attribute_does_not_count():
    assert len({fingerprint(rule_in({"T": each}, "update.T")) for each in (1, 2)}) == 1


def test_a_sweep_runs_again_what_a_callback_cut_short():
    job = PAIR | {"rounds": 3}
    cut = raysim.sweep(job, callbacks=[lambda row: True], **HERE)
    assert len(cut.runs[0].rounds) == 1
    assert [len(run.rounds) for run in raysim.sweep(job, cut.path, **HERE).runs] == [3]


class First(raysim.Selector):
    def select(self, choice):
        return choice.eligible[:1]


@pytest.mark.parametrize(
    ("key", "values", "objects"),
    [
        ("round.selection", ["uniform", "stratified"], {"selector": First()}),
        ("model.hidden", [[4], [8]], {"model": network}),
    ],
)
def test_an_object_may_not_take_the_place_of_a_key_that_labels_runs(key, values, objects):
    job = PAIR | {"data": {"source": "digits"}, "segments": {"a": {"clients": 2}}}
    job |= {"round": {"clients": 1}, "model": {"kind": "mlp"}}
    with pytest.raises(raysim.InputError, match=f"{key}: is varied"):
        raysim.sweep(job, vary={key: values}, plan=True, **objects)
    with pytest.raises(raysim.InputError, match=f"{key}: is varied or set by a variant"):
        raysim.sweep(job | {"variants": {"one": {key: values[1]}}}, plan=True, **objects)


def test_a_selector_goes_only_into_the_runs_that_say_python():
    job, vary = PAIR | {"round": {"clients": 2}}, {"round.selection": ["uniform", "python"]}
    assert [w(run) for run in raysim.sweep(job, vary=vary, selector=First(), **HERE).runs] == [4, 2]


class Halve(raysim.Rule):
    def step(self, update, state):
        return update / 2


class Stateful(Halve):
    server_state = ("mine",)


@pytest.mark.parametrize("rules", [[Halve()], [Halve()] * 3, [Halve(), Stateful()]])
def test_a_resume_with_rules_that_do_not_fit_the_checkpoint_changes_nothing(rules):
    path = raysim.run(PAIR, rules=[Halve()] * 2, **HERE).path
    before = {name: (path / name).read_bytes() for name in ("run.json", "job.toml")}
    with pytest.raises(raysim.InputError, match="another number of rules"):
        raysim.resume(path, {"rounds": 2}, rules=rules, progress=False)
    assert {name: (path / name).read_bytes() for name in before} == before


@pytest.mark.parametrize(
    ("changes", "is_noted"),
    [
        ({}, False),
        ({"loss": torch.nn.CrossEntropyLoss(label_smoothing=0.5)}, True),
        ({"metrics": {"spread": lambda output, y: output.var()}}, True),
        ({"model": torch.nn.Sequential(*network(), torch.nn.Tanh())}, True),
    ],
)
def test_a_resume_notes_another_model_loss_or_metric_but_not_other_weights(changes, is_noted):
    def objects(shift):
        model = torch.nn.Sequential(*network())
        next(model.parameters()).data += shift
        metrics = {"spread": lambda output, y: output.std()}
        return {
            "data": DATA,
            "model": model,
            "loss": torch.nn.CrossEntropyLoss(),
            "metrics": metrics,
        }

    path = raysim.run(JOB | {"rounds": 1}, **objects(0), **HERE).path
    for rounds in (2, 3):
        run = raysim.resume(path, {"rounds": rounds}, **objects(1) | changes, progress=False)
        assert sum("metrics changed" in note for note in run.info["notes"]) == is_noted
