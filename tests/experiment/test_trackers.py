"""The `tracking` key, on each library's real local or offline store."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import raysim
from tests.experiment import stores
from tests.support import command, in_process, needs_psi, quadratic, resume_on, run_on

# Each step goes half of the way to 8, so after n rounds the model is 8 / 2^n short of it.
JOB = quadratic(
    {"all": {"clients": 2, "target": 8.0}},
    rounds=3,
    local={"lr": 0.5, "steps": 1},
    evaluate={"every": 2},
)
every_tracker = pytest.mark.parametrize(
    "name",
    ["tensorboard", *(pytest.param(each, marks=pytest.mark.slow) for each in ("mlflow", "wandb"))],
)


@pytest.fixture(autouse=True)
def _keep_to_the_scratch_folder(tmp_path):
    own = {key: each for key, each in os.environ.items() if not key.startswith(("MLFLOW", "WANDB"))}
    own |= {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/store.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
        **{f"WANDB_{kind}_DIR": str(tmp_path / "kept") for kind in ("CACHE", "CONFIG", "DATA")},
    }
    with (
        mock.patch.dict(os.environ, own, clear=True),
        mock.patch("raysim.report.page.write_report"),
    ):
        yield
        if "wandb" in sys.modules:
            sys.modules["wandb"].teardown()


def only_run(name, *where):
    (run,) = getattr(stores, name)(*where)
    return run


def assert_has_rounds(stored, rounds, evaluated):
    moved = [(number, 8 / 2**number) for number in range(1, rounds + 1)]
    assert stored.curves["update_norm"] == moved
    assert stored.curves["accepted"] == [(number, 2) for number, _ in moved]
    assert stored.curves["test_loss"] == [(n, (8 / 2**n) ** 2 / 2) for n in evaluated]


def stop_in(number, error):
    def callback(row):
        if row["round"] == number:
            raise error

    return callback


@every_tracker
def test_a_tracker_gets_the_rounds_the_keys_and_the_summary_but_no_twin(simulate, name):
    run = simulate(JOB, {"tracking": name, "audit.twins": ["ideal"]})
    stored = only_run(name)
    assert_has_rounds(stored, 3, evaluated=[2, 3])
    assert {"test_accuracy", "deadline", "dedicated"}.isdisjoint(stored.curves)  # null throughout
    keys = {"local.lr": 0.5, "segments.all.clients": 2, "algorithm.name": "fedavg", "seed": 0}
    assert keys.items() <= stored.parameters.items()
    final = {"test_loss": 0.5, "never_heard": 0, "segments.all.fair_share": 1}
    assert final.items() <= stored.final.items()
    assert (stored.name, stored.sweep) == (run.path.name, None)
    assert stored.is_finished in (True, None)
    assert "tracking" not in run.twins["ideal"].job
    assert run.info["notes"] == simulate(JOB).info["notes"]


@every_tracker
def test_an_extension_and_a_resume_from_an_older_checkpoint_repeat_no_step(simulate, name):
    path = simulate(JOB, {"tracking": name}).path
    shutil.copytree(path / "checkpoint", "older")
    resume_on(in_process(), path, {"rounds": 5})
    # As if it had been killed after round 5, when its last checkpoint was of round 3.
    shutil.rmtree(path / "checkpoint")
    shutil.copytree("older", path / "checkpoint")
    info = json.loads((path / "run.json").read_text())
    (path / "run.json").write_text(json.dumps(info | {"status": "running"}))
    resume_on(in_process(), path, {"rounds": 6})
    stored = only_run(name)
    evaluated = [2, 3, 4, 6] if name == "tensorboard" else [2, 3, 4, 5, 6]  # It alone can forget.
    assert_has_rounds(stored, 6, evaluated)
    assert (stored.parameters["rounds"], stored.final["rounds"]) == (6, 6)


@every_tracker
def test_an_interrupted_run_is_closed_and_goes_on(name):
    stop = stop_in(3, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        run_on(in_process(), JOB, {"tracking": name}, Path("out"), [stop])
    stored = only_run(name)
    assert_has_rounds(stored, 2, evaluated=[2])
    assert (bool(stored.is_finished), stored.final) == (False, {})
    resume_on(in_process(), "out")
    assert_has_rounds(only_run(name), 3, evaluated=[2, 3])


@pytest.mark.slow
@every_tracker
@pytest.mark.parametrize("where", [{"actors": 0}, {"parallel": 2, "report": False}])
def test_each_run_of_a_sweep_is_a_run_of_its_own(name, where, request):
    if "parallel" in where:
        request.getfixturevalue("shared_ray")
    job = JOB | {"tracking": name, "variants": {"slow": {"local.lr": 0.25}, "plain": {}}}
    for _ in range(2):  # The second time all are skipped.
        raysim.sweep(job, "study", progress=False, **where)
    plain, slow = sorted(getattr(stores, name)(), key=lambda run: run.parameters["variant"])
    assert_has_rounds(plain, 3, evaluated=[2, 3])
    assert slow.curves["update_norm"] == [(1, 2), (2, 1.5), (3, 1.125)]
    assert slow.name.startswith("slow")
    assert slow.sweep == (None if name == "tensorboard" else "study")


@pytest.mark.slow
@every_tracker
def test_a_segment_may_have_any_name_and_a_key_any_length(simulate, name):
    segments = {"../süd, (a)//b": {"clients": 2000, "target": [8.0] * 2000}}
    run = simulate(JOB | {"segments": segments, "rounds": 1}, {"tracking": name})
    stored = only_run(name)
    spelt = ".._2f_süd_2c_ _28_a_29__2f__2f_b" if name == "mlflow" else "../süd, (a)//b"
    assert stored.final[f"segments.{spelt}.fair_share"] == pytest.approx(1)
    assert stored.parameters[f"segments.{spelt}.clients"] == 2000
    assert run.info["tracking"][name]["up_to_date"]


def test_the_round_that_a_callback_stops_is_sent_with_its_evaluation(simulate):
    simulate(JOB, {"tracking": "tensorboard"}, callbacks=[lambda row: True])
    assert_has_rounds(only_run("tensorboard"), 1, evaluated=[1])


def failing_log(fails):
    from raysim.experiment.trackers.tensorboard import TensorBoard

    real = TensorBoard.log

    def log(self, number, metrics):
        if fails(number):
            raise ConnectionError("the store is away\nand more")
        real(self, number, metrics)

    return mock.patch.object(TensorBoard, "log", log)


def test_a_tracker_that_fails_once_is_caught_up_at_the_end(simulate, capsys):
    faults = iter([False, True])
    with failing_log(lambda _: next(faults, False)):
        run = simulate(JOB, {"tracking": "tensorboard"})
    assert '"tensorboard" failed (ConnectionError: the store is away).' in capsys.readouterr().err
    assert_has_rounds(only_run("tensorboard"), 3, evaluated=[2, 3])
    assert not any("tracker" in note for note in run.info["notes"])


def test_a_tracker_that_stays_down_costs_no_round_and_a_resume_catches_it_up(simulate):
    with failing_log(lambda number: number > 1):
        run = simulate(JOB, {"tracking": "tensorboard"})
    assert (run.status, len(run.rounds)) == ("finished", 3)
    assert sum("raysim resume sends" in note for note in run.info["notes"]) == 1
    assert_has_rounds(only_run("tensorboard"), 1, evaluated=[])
    raysim.resume(run.path)
    assert_has_rounds(only_run("tensorboard"), 3, evaluated=[2, 3])
    assert not any("tracker" in note for note in run.info["notes"])
    with failing_log(lambda _: pytest.fail("A tracker that is up to date is left alone.")):
        raysim.resume(run.path)


@pytest.mark.parametrize(
    ("verb", "name", "module"),
    [
        ("run", "wandb", "wandb"),
        ("sweep", "mlflow", "mlflow"),
        ("check", "tensorboard", "tensorboard.plugins.hparams.summary_v2"),
    ],
)
def test_a_missing_package_is_refused_before_anything_starts(verb, name, module):
    with mock.patch.dict(sys.modules, {module: None}), mock.patch("raysim.api._backend") as start:
        sys.modules.pop(f"raysim.experiment.trackers.{name}", None)
        result = command(verb, "drift", "--set", f"tracking={name}")
    assert result.exit_code == 2
    assert f'tracking: "{name}" cannot be imported' in result.output
    assert f'pip install ".[{name}]"' in result.output
    assert (start.called, list(Path().iterdir())) == (False, [])


def test_a_misspelt_tracker_is_refused():
    with pytest.raises(raysim.InputError, match=r"tracking.*tensorboard"):
        raysim.run(JOB | {"tracking": "tensorbord"})


def test_a_plan_is_not_tracked(plan):
    assert "tracking" not in plan(JOB, {"tracking": "tensorboard"}).info
    assert stores.tensorboard() == []


@pytest.mark.slow
def test_all_three_follow_a_run_on_ray_into_the_stores_that_their_variables_name(on_ray):
    Path("elsewhere").mkdir()
    os.environ.update(MLFLOW_EXPERIMENT_NAME="mine", WANDB_PROJECT="mine", WANDB_DIR="elsewhere")
    on_ray(JOB, {"tracking": ["tensorboard", "mlflow", "wandb"]})
    for stored in (only_run("tensorboard"), only_run("mlflow", "mine"), only_run("wandb", "mine")):
        assert_has_rounds(stored, 3, evaluated=[2, 3])
    assert (Path("elsewhere/wandb").exists(), Path("wandb").exists()) == (True, False)


@pytest.mark.slow
def test_a_killed_run_leaves_no_gap_and_no_repeat():
    """A kill loses whatever a library has not written yet."""
    names = ["tensorboard", "mlflow", "wandb"]
    script = (
        f"import os, raysim; raysim.run({JOB | {'tracking': names}}, 'out', actors=0, "
        "callbacks=lambda row: row['round'] == 3 and os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    resume_on(in_process(), "out")
    for name in names:
        assert_has_rounds(only_run(name), 3, evaluated=[2, 3])


@pytest.mark.slow
def test_a_store_that_cannot_be_opened_spoils_no_other_and_a_new_one_gets_everything(simulate):
    with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI="nowhere://"):
        run = simulate(JOB, {"tracking": ["mlflow", "tensorboard"]})
    assert any(note.startswith('The tracker "mlflow" failed') for note in run.info["notes"])
    assert_has_rounds(only_run("tensorboard"), 3, evaluated=[2, 3])
    raysim.resume(run.path)
    assert_has_rounds(only_run("mlflow"), 3, evaluated=[2, 3])
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path.cwd()}/another.db"
    resume_on(in_process(), run.path, {"rounds": 4})
    assert_has_rounds(only_run("mlflow"), 4, evaluated=[2, 3, 4])


@pytest.mark.slow
def test_the_users_own_open_runs_are_left_alone(simulate):
    import mlflow
    import wandb

    with mlflow.start_run() as first, wandb.init(project="raysim") as second:
        simulate(JOB, {"tracking": ["mlflow", "wandb"]})
        assert (mlflow.active_run(), wandb.run) == (first, second)
        assert mlflow.get_run(first.info.run_id).data.metrics == {}
    assert sorted(len(run.curves["accepted"]) for run in stores.wandb()) == [0, 3]


@pytest.mark.slow
@needs_psi
def test_the_viewer_and_psi_both_work_under_the_installed_protobuf(simulate):
    simulate(JOB, {"tracking": "tensorboard"})
    viewer = "import private_set_intersection.python, tensorboard.main as m; m.run_main()"
    line = [sys.executable, "-c", viewer, "--inspect", "--logdir", "."]
    assert "update_norm" in subprocess.run(line, capture_output=True, text=True, check=True).stdout
