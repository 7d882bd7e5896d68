"""Checkpoints and `resume`, through the engine alone. tests/cluster/test_faults.py adds Ray."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

import raysim
from raysim import InputError, RunError
from raysim.engine.backends.in_process import InProcess
from raysim.job.schema.cluster import Resources
from raysim.results import checkpoint, live
from raysim.results.folder import RunFolder
from tests.models import zoo
from tests.models.test_own import fleet
from tests.rules.test_every_rule import JOB, METHODS
from tests.support import (
    assert_same_results,
    command,
    in_process,
    quadratic,
    resume_on,
    run_on,
    w,
)

OFTEN = {"evaluate.every": 3}
GATED = {"segments.b.gates.charging": {"share": 0.5, "spell": 30}}
CASES = METHODS | {
    "fedbuff": {"algorithm": {"name": "fedbuff", "buffer": 3}, "round": {"clients": 5}} | GATED,
    "fedasync": {"algorithm.name": "fedasync", "round": {"clients": 5}} | GATED,
    "fedrolex": {"algorithm.name": "fedrolex", "segments.b.width": 0.5, "model": {"kind": "mlp"}},
    "tiers": {"round.selection": "tiers", "round.min_clients": 1},
    "buckets": {"algorithm": {"name": "krum", "buckets": 2}},
    "carry": {"round.stragglers": "carry"},
    "regions": {"algorithm": {"name": "regions", "region_rounds": 4}, "round.min_clients": 1},
    "little": {"segments.b.attack": "little", "algorithm.name": "median"},
    "private": {"privacy": {"clip": 0.3, "noise_multiplier": 1}, "round.min_clients": 1},
    "sampled and compressed": {
        "privacy": {"clip": 0.3, "noise_multiplier": 1, "sampling_rate": 0.2},
        "compression": {"bits": 3, "top_k": 0.5},
        "round": {},
    },
    "ditto": {"algorithm.name": "ditto"},
    "operations": GATED
    | {
        "segments.b.dedicated": {"when": "lagging"},
        "segments.b.relax": {"gates": "charging", "when": "lagging"},
        "round.min_clients": 1,
    },
}


class Faulty(InProcess):
    """Something happens in the middle of a round: as it trains, or as it is evaluated."""

    def __init__(self, fault, calls, **keys):
        super().__init__(Resources(actors=0, **keys), threads=1, hosts=2)
        self.fault, self.calls = fault, calls

    def count_down(self):
        self.calls -= 1
        if self.calls == 0:
            self.fault(self)

    def train(self, *arguments):
        self.count_down()
        return super().train(*arguments)

    def evaluate(self, model):
        self.count_down()
        return super().evaluate(model)


def ctrl_c(backend):
    from raysim.engine.messages import Stopped

    raise Stopped


@pytest.mark.parametrize("name", CASES)
def test_a_run_stopped_within_a_round_goes_on_as_if_it_had_not_been(simulate, name):
    changes, calls = CASES[name] | OFTEN, 3 + [*CASES].index(name) % 4
    stopped = run_on(Faulty(ctrl_c, calls), JOB, changes, Path("stopped"))
    assert stopped.status == "interrupted"
    assert 0 < len(stopped.rounds) == checkpoint.round_of(checkpoint.latest(stopped.path)) < 9
    resumed = resume_on(in_process(2), "stopped")
    assert_same_results(resumed, simulate(JOB, changes, 2))


@pytest.mark.parametrize("name", ["scaffold", "fedbuff"])
@pytest.mark.parametrize("saved", [None, 3])
def test_rounds_written_after_the_last_checkpoint_are_not_doubled(
    simulate, monkeypatch, name, saved
):
    monkeypatch.setattr(live, "PART_ROWS", 4)
    changes = CASES[name] | OFTEN
    run = simulate(JOB, changes | {"rounds": saved or 1}, 2)
    shutil.copytree(run.path / "checkpoint", "early")
    resume_on(in_process(2), run.path, {"rounds": 6})
    shutil.rmtree(run.path / "checkpoint")
    if saved:
        shutil.copytree("early", run.path / "checkpoint")
    with RunFolder.again(run.path) as folder:
        folder.update(status="running")
    resumed = resume_on(in_process(2), run.path, {"rounds": 9})
    assert_same_results(resumed, simulate(JOB, changes, 2))


def test_a_finished_run_is_extended_with_its_twins_buffers_and_frozen_weights(simulate):
    job = {"rounds": 3, "algorithm": {"name": "scaffold"}, "evaluate": {"every": 3}}
    twins, data, start = {"audit.twins": ["ideal"]}, fleet(tokens=True), zoo.Everything()
    run = simulate(job, twins, 2, model=start, data=data)
    # Another draw of the frozen weights: the run must keep its own.
    longer = resume_on(in_process(2), run.path, {"rounds": 6}, model=zoo.Everything(), data=data)
    expected = simulate(job, twins | {"rounds": 6}, 2, model=start, data=data)
    assert_same_results(longer, expected)
    assert_same_results(longer.twins["ideal"], expected.twins["ideal"])
    assert longer.job["rounds"] == 6
    assert [each.name for each in (run.path / "checkpoint").glob("r*")] == ["round-000000006"]


def test_a_run_by_duration_is_extended_on_other_hosts(simulate):
    job = quadratic({"all": {"clients": 3, "target": 1.0}}, local={"lr": 0.5, "steps": 1})
    run = simulate(job, {"rounds": None, "duration": 2, "algorithm.name": "mifa"}, hosts=3)
    assert w(resume_on(in_process(1), run.path, {"duration": 4})) == pytest.approx(1 - 0.5**4)


@pytest.fixture
def finished(simulate):
    np.savez("rows.npz", x=np.eye(8), y=np.arange(8) % 2)
    Path("up.csv").write_text("client,start,end\nphone,0,99\n")
    segments = {"all": {"clients": 2, "trace": {"path": "up.csv"}}}
    job = {"rounds": 2, "data": {"source": "npz", "path": "rows.npz"}, "segments": segments}
    return simulate(job).path


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "overrides", "expected"),
    [
        (
            lambda _: np.savez("rows.npz", x=2 * np.eye(8), y=np.arange(8) % 2),
            {},
            "data .* changed",
        ),
        (
            lambda _: Path("up.csv").write_text("client,start,end\nphone,0,9\n"),
            {},
            "traces .* changed",
        ),
        (lambda run: flip_a_byte(next(run.glob("checkpoint/r*/part*"))), {}, "is damaged"),
        (
            lambda run: (run / "job.toml").write_text(
                (run / "job.toml").read_text().replace("0.05", "1.0")
            ),
            {},
            "has been edited",
        ),
        (lambda run: next(run.glob("updates.parquet/*")).write_text("torn"), {}, "lacks rounds"),
        (lambda _: None, {"local.lr": 1}, "may change only rounds"),
        (lambda _: None, {"rounds": 1}, "must be above the 2"),
    ],
)
def test_what_would_not_be_the_same_run_is_refused_and_nothing_is_touched(
    finished, change, overrides, expected
):
    change(finished)
    before = {each: each.read_bytes() for each in finished.rglob("[!.]*.*") if each.is_file()}
    with pytest.raises(InputError, match=expected):
        resume_on(in_process(1), finished, {"rounds": 3} | overrides)
    assert {each: each.read_bytes() for each in before} == before


def test_moved_data_can_be_named(finished):
    Path("rows.npz").rename("moved.npz")
    run = resume_on(in_process(1), finished, {"rounds": 3, "data.path": "moved.npz"})
    assert run.rounds["round"].tolist() == [1, 2, 3]


def test_the_command_leaves_a_finished_run_and_refuses_a_live_one_or_a_plan(finished, plan):
    assert "Distance from fair" in command("resume", finished).output
    with RunFolder.again(finished):
        assert "still going on" in command("resume", finished).output
    assert "is a plan" in command("resume", plan("hospitals").path).output
    assert command("resume", "nowhere").exit_code == 2


SELECTOR = """
import raysim

class InTurn(raysim.Selector):
    def __init__(self):
        self.turn, self.extra = 0, {extra}

    def select(self, choice):
        self.turn += 1
        return choice.eligible[[self.turn % 5]]
"""


@pytest.mark.parametrize("extra", ["None", "print"])
def test_a_users_selector_is_saved_or_else_played_again(simulate, extra):
    Path("mine.py").write_text(SELECTOR.format(extra=extra))
    run = simulate(
        quadratic({"all": {"clients": 5}}, rounds=2, round={"selection": "mine.py:InTurn"})
    )
    assert any("No checkpoint" in note for note in run.info["notes"]) == (extra == "print")
    run = resume_on(in_process(1), run.path, {"rounds": 4})
    assert run.updates["client"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("writes", [0, 1, 3, 6])
def test_a_full_disk_stops_the_run_and_it_can_be_read_and_resumed(simulate, monkeypatch, writes):
    changes, write_bytes, room = CASES["scaffold"] | OFTEN, Path.write_bytes, [writes]

    def write(path, content):
        room[0] -= 1
        if room[0] < 0 and (Path("full") / ".ballast").exists():
            write_bytes(path, bytes(content)[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr("raysim.engine.recording.checkpoints._LEAST_GAP", 0)
    with monkeypatch.context() as full:
        backend = Faulty(
            lambda _: full.setattr(Path, "write_bytes", write), 3, checkpoint_every=1e-9
        )
        with pytest.raises(RunError, match="The disk is full"):
            run_on(backend, JOB, changes, Path("full"))
    run = raysim.load("full")
    assert run.status == "failed"
    assert run.updates["round"].max() == len(run.rounds) >= 2
    assert not [*run.path.rglob("*partial")]
    assert_same_results(resume_on(in_process(2), "full"), simulate(JOB, changes, 2))
