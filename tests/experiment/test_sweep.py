import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import raysim
from raysim.job.load import bundled_jobs
from raysim.job.overrides import parse_varied
from raysim.report.terminal.summary import print_sweep
from tests.support import assert_same_results, command, quadratic, w

JOB = quadratic(
    {"a": {"clients": 6}, "b": {"clients": 6, "availability": 0.5, "seconds_per_step": 3}}, rounds=6
)
VARY = {"round.deadline": [2, 4], "segments.b.dropout": [0.0, 0.5]}


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    monkeypatch.setattr("raysim.report.page.write_report", lambda folder: None)


def planned(job=JOB, **keys):
    return raysim.sweep(job, "out", plan=True, parallel=1, progress=False, **keys)


@pytest.mark.usefixtures("shared_ray")
def test_variants_keys_and_seeds_run_on_one_set_of_actors():
    variants = '[variants.plain]\n[variants.drop]\nround.stragglers = "drop"\n'
    Path("job.toml").write_text(bundled_jobs()["hospitals"].read_text() + variants)
    vary = ["--vary", "algorithm.weighting=samples,equal", "--seeds", 2, "--actors", 1]
    result = command("sweep", "job.toml", *vary, "--set", "clock=virtual", "--out", "out")
    assert "Results of 8 runs are in out" in result.stdout
    sweep = raysim.load("out")
    assert list(sweep.updates.columns[:4]) == ["variant", "algorithm.weighting", "seed", "round"]
    assert sweep.summary["variant"].tolist() == ["plain", "plain", "drop", "drop"] * 2
    expected = [0.6046875, 0.1640625, 1.5649038, (1.9375 + 0.96875) / 2]
    assert [w(run) for run in sweep.runs] == pytest.approx(expected * 2)
    assert len({str(run.info["actors"]) for run in sweep.runs}) == 1


@pytest.mark.slow
def test_means_and_paired_differences_agree_with_scipy():
    sweep = planned(vary=VARY, seeds=5)
    audit = sweep.audit.query("segment == 'b' and `round.deadline` == 4")
    base, other = (each["influence"] for _, each in audit.groupby("segments.b.dropout"))
    index = [*VARY, "segment"]

    mean = sweep.means("influence", "audit").set_index(index).loc[4, 0.5, "b"]
    interval = stats.ttest_1samp(other, 0).confidence_interval()
    assert mean.tolist() == pytest.approx([other.mean(), *interval, 5])

    differences = sweep.differences("influence", {"segments.b.dropout": 0}, "audit", level=0.9)
    interval = stats.ttest_rel(other, base).confidence_interval(0.9)
    expected = [other.mean() - base.mean(), *interval, 5]
    assert differences.set_index(index).loc[4, 0.5, "b"].tolist() == pytest.approx(expected)
    assert len(differences) == 4
    assert len(sweep.differences("distance")) == 3


def test_finished_runs_are_skipped_and_an_unfinished_one_is_kept_aside():
    first = planned(vary={"round.deadline": [2, 4]})
    stamps = [(run.path / "run.json").stat().st_mtime_ns for run in first.runs]
    (first.runs[1].path / "run.json").write_text(
        json.dumps({"format_version": 1, "status": "running"})
    )
    assert len(raysim.load("out").runs) == 1
    second = planned(vary={"round.deadline": [2, 4, "none"]}, seeds=2)
    assert second.summary["round.deadline"].tolist() == ["2", "4", "none"] * 2
    assert (second.runs[0].path / "run.json").stat().st_mtime_ns == stamps[0]
    assert len(list(Path("out").glob("*.unfinished-1"))) == 1
    assert second.differences("distance", {"round.deadline": 4})["seeds"].tolist() == [2, 2]


def test_an_interrupted_run_goes_on_from_its_checkpoint():
    def interrupt(row):
        if row["round"] == 4:
            signal.raise_signal(signal.SIGINT)

    def sweep(folder, callback):
        return raysim.sweep(JOB, folder, actors=0, progress=False, callbacks=callback).runs[0]

    with pytest.raises(KeyboardInterrupt):
        sweep("out", interrupt)
    rows = []
    resumed = sweep("out", rows.append)
    assert [row["round"] for row in rows] == [5, 6]
    assert_same_results(resumed, sweep("whole", None))


def test_a_second_copy_is_refused_and_the_first_goes_on():
    def second_copy(row):
        with pytest.raises(raysim.InputError, match="this sweep is still going on"):
            planned()

    assert [len(run.rounds) for run in planned(callbacks=second_copy).runs] == [6]


@pytest.mark.parametrize("changed", ["data", "traces"])
@pytest.mark.parametrize("while_running", [False, True])
def test_a_file_that_changes_between_runs_is_refused(changed, while_running):
    def write(data=0, traces=0):
        Path("rows.csv").write_text("x,y\n" + f"1,0\n3,0\n2{data},1\n" * 5)
        Path("on.csv").write_text(f"client,start,end\np,0,100{traces}\n")

    def change(row=None):
        write(**{changed: 55})

    write()
    job = {
        "rounds": 1,
        "data": {"source": "table", "path": "rows.csv", "target": "y"},
        "segments": {"all": {"clients": 2, "trace": {"path": "on.csv"}}},
    }
    if not while_running:
        planned(job, vary={"seed": [7]})
        change()
    with pytest.raises(raysim.InputError, match=f"the {changed} that its job names has changed"):
        planned(job, seeds=2, callbacks=change)
    assert len(raysim.load("out").runs) == 1
    write()
    assert len(planned(job, seeds=2).runs) == 3 - while_running


def test_an_edited_variant_loses_its_earlier_runs_and_can_clear_gates():
    job = quadratic({"a": {"clients": 1}, "b": {"clients": 1, "gates": {"idle": {"share": 0}}}})
    planned(job | {"variants": {"plain": {}, "x": {}}}, seeds=2)
    edited = planned(job | {"variants": {"plain": {}, "x": {"segments": {"b": {"gates": {}}}}}})
    assert edited.means("distance")[["mean", "seeds"]].to_numpy().tolist() == [[0.5, 2], [0, 1]]


def test_a_folder_is_not_shared_with_another_study():
    planned()
    for other in ({"overrides": {"rounds": 7}}, {"vary": VARY}):
        with pytest.raises(raysim.InputError, match="holds a sweep of another job"):
            planned(**other)
    with pytest.raises(raysim.InputError, match="already holds"):
        raysim.plan(JOB, "out")


def test_users_values_cannot_steer_a_folders_name():
    sweep = planned(JOB | {"variants": {"../../up": {}, "..\\$(x) ü": {"rounds": 2}}})
    assert {run.path.parent.name for run in sweep.runs} == {"out"}
    assert sweep.summary["variant"].tolist() == ["../../up", "..\\$(x) ü"]
    assert sweep.summary["rounds"].tolist() == [6, 2]


@pytest.mark.parametrize(
    ("job", "keys", "expected"),
    [
        (JOB, {"vary": {"round.deadline": [2, -1]}}, "round.deadline: must be above 0"),
        (JOB, {"vary": {"round.dedline": [2]}}, r"Did you mean round\.deadline"),
        (JOB, {"vary": {"rounds": [2, 2]}}, "values that differ"),
        (JOB, {"vary": {"seed": [1, 2]}, "seeds": 2}, "cannot go with --vary seed"),
        (JOB | {"variants": {"x": {"local": {"lrr": 1}}}}, {}, "variant x: local.lrr: unknown key"),
        ("phones", {"vary": {"segments.urban.clients": [70, 5000]}}, "cannot share"),
    ],
)
def test_every_setting_is_checked_before_anything_runs(job, keys, expected):
    with pytest.raises(raysim.InputError, match=expected):
        planned(job, **keys)
    assert not Path("out").exists()


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others():
    job = quadratic({"a": {"clients": 1, "target": 1e10}})
    with pytest.raises(raysim.RunError, match=r"1 of 2 runs .*\n.*diverged"):
        raysim.sweep(job, "out", vary={"server.lr": [1e300, 1.0]}, progress=False)
    assert [w(run) for run in raysim.load("out").runs] == [1e10]


def test_one_seed_gives_a_mean_and_no_interval():
    means = planned().means("distance")
    assert means["seeds"].tolist() == [1]
    assert np.isnan(means["low"][0])


def test_vary_splits_on_commas_outside_brackets_and_quotes():
    varied = parse_varied(["a=[1, 2],[3]", 'b=30,2m,{ percentile = 80 },"x,y"'])
    assert varied == {"a": [[1, 2], [3]], "b": [30, "2m", {"percentile": 80}, "x,y"]}


def test_runs_that_ended_early_are_named(capsys):
    job = JOB | {"privacy": {"clip": 1, "noise_multiplier": 2}}
    print_sweep(planned(job, vary={"privacy.epsilon": [3, 99]}))
    (note,) = " ".join(capsys.readouterr().out.split()).split("Note: ")[1:]
    assert re.match(r"privacy\.epsilon ?= ?3\b.* ended after 2 rounds\. The privacy budget", note)
