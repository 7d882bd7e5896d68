"""`raysim advise`, on quadratic fleets whose answer is known. A loss is (w − target)² / 2."""

import json
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import raysim
from raysim.engine.backends.in_process import InProcess
from raysim.experiment.advice import answer
from raysim.experiment.advice.candidate import Candidate
from raysim.experiment.advice.group import Group
from raysim.experiment.advice.limits import Limit, checked_limits
from raysim.experiment.advice.record import Record
from raysim.job.overrides import as_assignments, parse_settings
from tests.support import command, quadratic, w

NEAR = {"clients": 2, "target": 0}
FAR = {"clients": 2, "target": 1}
# The far clients need 9 s and the server waits 2, so w stays at 0 where 0.5 is fair.
LATE = quadratic({"near": NEAR, "far": FAR | {"seconds_per_step": 9}}, round={"deadline": 2})
AWAY = quadratic({"near": NEAR, "far": FAR | {"gates": {"wifi": {"share": 0}}}}, rounds=3)
SHORT = {"trials": 8, "seeds": 2, "actors": 0, "progress": False}
FLAGS = ["--trials", 8, "--seeds", 2, "--actors", 0]


@pytest.fixture(autouse=True)
def _no_pages_but_where_asked(request, monkeypatch):
    if "page" not in request.node.name:
        monkeypatch.setattr("raysim.report.study_page.advice_page", lambda advice: "")
        monkeypatch.setattr("raysim.report.page.write_report", lambda folder: None)


def advise(job, **keys):
    return raysim.advise(job, **(SHORT | keys))


def tried_keys(advice):
    return {key for each in advice.table["overrides"] for key in json.loads(each)}


@pytest.mark.slow
def test_the_command_that_a_finding_ends_with_gives_the_fix_and_its_page(monkeypatch, tmp_path):
    run = raysim.plan(LATE, "-my run's", progress=False)
    program, *words = shlex.split(run.finding.rpartition(": ")[2])
    result = command(*words, *FLAGS)
    assert (program, result.exit_code) == ("raysim", 0)
    said = " ".join(result.stdout.split())
    assert "Change 1 key: round.deadline = 9 " in said
    assert "Segment far has a loss that is 0.375 ± 0 lower, from 0.5 to 0.125." in said
    assert "That is 100% of its gap to the ideal twin." in said
    assert "Everyone else has a loss that is 0.125 ± 0 higher, from 0 to 0.125." in said
    assert "It takes 4.50 times the simulated time, 1.33 times the bytes and 2.00 times" in said
    assert "Screening up to 8 settings by their plans" in result.stderr

    (folder,) = Path("runs").resolve().iterdir()
    advice = raysim.load(folder)
    assert (advice.verdict, advice.changes) == ("change", {"round.deadline": 9})
    own = advice.table.iloc[0]
    assert own[["overrides", "distance", "seconds", "steps"]].tolist() == ["{}", 0.5, 2, 2]
    assert advice.table.query("is_best")["distance"].tolist() == [0]
    page = (folder / "report.html").read_text()
    assert page.count("<img") == 5
    assert "raysim run best.toml" in page
    (folder / "report.html").unlink()
    assert command("report", folder).exit_code == 0
    assert (folder / "report.html").read_text() == page

    searched = set(raysim.load(folder / "search").summary["seed"])
    assert len(advice.figures["seeds"]) == 2
    assert not searched & set(advice.figures["seeds"])
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert w(raysim.run(advice.best, actors=0, progress=False)) == pytest.approx(0.5)


def test_a_fair_fleet_is_left_as_it_is():
    job = quadratic({"near": NEAR, "far": FAR})
    advice = advise(job)
    assert (advice.verdict, advice.changes, len(advice.table)) == ("nothing to fix", {}, 1)
    assert tomllib.loads(advice.best.read_text()) == raysim.plan(job, progress=False).job
    assert "raysim advise" not in raysim.plan(job, progress=False).finding


def test_a_run_too_short_to_judge_gets_no_all_clear():
    fleet = {"near": {"clients": 30}, "far": {"clients": 3, "dropout": 0.3}}
    advice = advise(quadratic(fleet, round={"clients": 2}))
    assert (advice.verdict, advice.changes) == ("not known", {})
    assert "too short to tell" in advice.finding


def test_a_limit_that_rules_out_every_fix_is_named_with_what_a_fix_would_take():
    advice = advise(LATE, limits={"seconds": "1.2x"})
    assert (advice.verdict, advice.changes) == ("nothing helps", {})
    assert "round.deadline = 9, exceeds the limit on seconds. It takes 4.50 times" in advice.finding
    assert not advice.table.query("seconds > 2.4")["within_limits"].any()


@pytest.mark.slow
def test_within_a_limit_it_combines_changes_that_are_too_weak_alone():
    # Of 8 steps, the far clients can take 1 by the deadline. Only weights can make up the rest.
    fleet = {"near": NEAR, "far": FAR | {"seconds_per_step": 8}}
    job = quadratic(fleet, round={"deadline": 8}, rounds=20, local={"lr": 0.02, "steps": 8})
    advice = advise(job, limits={"seconds": 160}, trials=36)
    assert advice.changes["round.stragglers"] == "partial"
    assert len(advice.changes) > 1
    assert advice.figures["recovered"] > 0.8
    assert advice.figures["seconds"] <= 1


@pytest.mark.slow
def test_gates_are_relaxed_only_when_allowed_and_the_fleet_is_never_edited():
    advice = advise(AWAY, trials=30)
    assert advice.verdict == "nothing helps"
    assert "--allow gates" in advice.finding
    others = {key for key in tried_keys(advice) if not key.startswith(("round.", "algorithm."))}
    assert others == {"segments.far.dedicated"}
    allowed = advise(AWAY, allow=["gates"])
    assert allowed.changes["segments.far.relax"]["gates"] == ["wifi"]
    assert allowed.figures["recovered"] == pytest.approx(1)


def test_a_fix_that_spends_more_privacy_is_ruled_out():
    # Each client's ε grows with the rounds in which it is heard, and only waiting brings more.
    fleet = {
        "near": NEAR | {"gates": {"wifi": {"share": 0.5, "spell": 5}}},
        "far": FAR | {"gates": {"wifi": {"share": 0}}},
    }
    privacy = {"clip": 2, "noise_multiplier": 0.05}
    job = quadratic(fleet, rounds=20, round={"interval": 10}, privacy=privacy)
    advice = advise(job, allow=["gates"])
    table = advice.table
    weaker = table[table["epsilon"] > table["epsilon"][0]]
    assert weaker["distance"].min() < 0.25
    assert not weaker["within_limits"].any()
    assert advice.changes == {}
    assert "exceeds the job's own ε" in advice.finding
    assert not any(key.startswith("privacy") for key in tried_keys(advice))


def test_a_group_that_is_heard_more_is_told_that_it_spends_more_of_the_same_bound():
    job = LATE | {"privacy": {"clip": 2, "noise_multiplier": 0.01}}
    advice = advise(job)
    bound = f"{advice.table['epsilon'][0]:.3g}"
    assert (
        f"is {bound}, against {bound} before. In the group it is {bound}, against 0."
        in advice.finding
    )


def test_a_gap_in_share_that_costs_nothing_is_nothing_to_fix():
    advice = advise(LATE, overrides={"segments.near.target": 1})
    assert (advice.verdict, advice.changes) == ("nothing to fix", {})
    assert "its gap to the ideal twin is 0 ± 0 in loss" in advice.finding


def test_a_last_round_that_runs_past_the_duration_breaks_no_limit():
    advice = advise(LATE, overrides={"rounds": None, "duration": 10}, limits={"seconds": "1x"})
    assert advice.changes == {"round.deadline": 9}


def test_a_job_that_stops_at_a_target_is_priced_by_when_it_really_stops():
    far = {"clients": 3, "labels": [8, 9], "seconds_per_step": 45}
    job = {
        "rounds": 300,
        "data": {"source": "digits", "label_skew": 0.9},
        "local": {"lr": 0.5, "steps": 3},
        "round": {"deadline": 60},
        "evaluate": {"every": 1, "target_accuracy": 0.6, "stop_at_target": True},
        "segments": {"near": {"clients": 6}, "far": far},
    }
    real = raysim.run(job, actors=0, progress=False).summary["seconds"]
    assert advise(job, trials=1).table["seconds"][0] == real < 60 * 300


def test_a_group_within_one_segment_is_found_on_every_seed():
    clients = {"clients": 10, "target": [0] * 8 + [1] * 2, "seconds_per_step": [1] * 8 + [9] * 2}
    advice = advise(quadratic({"all": clients}, round={"deadline": 2}))
    assert advice.figures["gain"]["mean"] == pytest.approx(0.5 - 0.8**2 / 2)
    assert advice.figures["others_gain"]["mean"] == pytest.approx(-(0.2**2) / 2)
    assert "slowest" in advice.figures["group"]


def test_a_job_that_cannot_be_planned_is_screened_by_training_and_keeps_its_objects():
    class ByLoss(raysim.Rule):
        reads_losses = True

        def weigh(self, weights, cohort, memory):
            return weights * (cohort.start_loss >= 0)

    advice = advise(LATE, rules=[ByLoss()])
    assert advice.changes == {"round.deadline": 9}
    assert not (advice.path / "plans").exists()
    assert "with your objects: raysim.run(" in advice.finding
    finding = raysim.run(LATE, "r", rules=[ByLoss()], actors=0, progress=False).finding
    assert finding.endswith("raysim.advise('r/job.toml', rules=...)")


def test_a_method_that_joins_the_registry_is_tried(monkeypatch):
    monkeypatch.setattr("raysim.experiment.advice.controls.REMEDIES", ("fedprox",))
    assert 'algorithm.name = "fedprox"' in advise(AWAY).table["setting"].tolist()


def test_the_parameters_of_a_replaced_method_go_with_it():
    job = AWAY | {"algorithm": {"name": "fedstale", "beta": 0.3, "cutoff": 9}}
    overrides = [json.loads(each) for each in advise(job).table["overrides"]]
    removed = {"algorithm.beta": None, "algorithm.cutoff": None}
    assert {"algorithm.name": "fedvarp"} | removed in overrides


@pytest.mark.slow
def test_an_interrupted_search_goes_on_and_ends_as_an_undisturbed_one(monkeypatch):
    runs, run = [], InProcess.run

    def counted(self, listeners):
        runs.append(1)
        if len(runs) == stop_at:
            raise KeyboardInterrupt
        return run(self, listeners)

    monkeypatch.setattr(InProcess, "run", counted)
    stop_at = 0
    whole = advise(LATE, out="whole", trials=16)
    total, stop_at = len(runs), 6
    runs.clear()
    with pytest.raises(KeyboardInterrupt) as stop:
        advise(LATE, out="parts", trials=16)
    assert stop.value.__notes__ == [
        "The finished runs are in parts. Run the same command again to continue."
    ]
    with pytest.raises(raysim.InputError, match="not finished"):
        raysim.load("parts")
    again = advise(LATE, out="parts", trials=16)
    assert len(runs) == total + 1
    pd.testing.assert_frame_equal(again.table, whole.table)
    with pytest.raises(raysim.InputError, match="with other --limit or --allow"):
        advise(LATE, out="parts", limits={"bytes": "2x"})


@pytest.mark.slow
def test_workers_on_ray_give_the_same_advice(shared_ray):
    alone = advise(LATE, out="alone", trials=13)
    together = advise(LATE, out="together", trials=13, actors=None, parallel=2)
    pd.testing.assert_frame_equal(together.table, alone.table)
    workers = {run.info["actors"][0]["pid"] for run in together.confirmation.runs}
    assert len(workers) == 2


def confirmed(gains, gaps, limits=None, seconds=1.0):
    def figures(accuracies, seconds=1.0):
        scores = {f"{who}_accuracy": accuracies for who in ("group", "others", "test")}
        prices = {"seconds": seconds, "bytes": 1.0, "steps": 1.0, "epsilon": float("nan")}
        return pd.DataFrame(scores | prices)

    original, winner = Candidate({}, None), Candidate({"round.deadline": 9}, None)
    fresh = answer.Confirmation(winner, figures(gains, seconds), figures([0.0] * 3), figures(gaps))
    group = Group("Segment far", "segment", "deadline")
    return answer.from_confirmation(Record(original, limits or {}), group, fresh, ())


def test_only_a_gain_that_fresh_seeds_show_within_the_limits_is_advised():
    clear, unclear = [0.10, 0.11, 0.12], [0.01, 0.11, 0.21]
    assert confirmed(clear, clear).verdict == "change"
    lucky = confirmed(unclear, clear)
    assert (lucky.verdict, lucky.best.changes) == ("not known", {})
    assert "gains 11.0 ± 24.8 points of accuracy" in lucky.lines[1]
    assert confirmed(unclear, unclear).verdict == "not known"
    none = [-0.002, 0.0, 0.002]
    assert confirmed(none, clear).verdict == "nothing helps"
    assert confirmed(none, none).verdict == "nothing to fix"
    costly = confirmed(clear, clear, {"seconds": Limit(1.2, True)}, seconds=1.3)
    assert (costly.verdict, costly.best.changes) == ("nothing helps", {})


def test_a_dear_setting_of_many_keys_must_gain_much_more_to_outrank_a_simple_one():
    def figures(accuracy, sent):
        scores = {"group_accuracy": accuracy, "test_accuracy": accuracy}
        return pd.DataFrame([scores | {"seconds": 1.0, "bytes": sent, "steps": 1.0}])

    original, simple = Candidate({}, None), Candidate({"round.a": 1}, None)
    dear, better = (Candidate({f"round.{key}": 1 for key in "abcd"}, None) for _ in range(2))
    known = {original: figures(0.5, 1), simple: figures(0.7, 1)}
    known |= {dear: figures(0.72, 4), better: figures(0.8, 4)}
    record = Record(original, {}, known, known)
    assert sorted([dear, simple, better], key=record.merit) == [dear, simple, better]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("seconds", "1.2x", Limit(1.2, True)),
        ("steps", " 2× ", Limit(2, True)),
        ("seconds", "2h", Limit(7200, False)),
        ("seconds", 90, Limit(90, False)),
        ("bytes", "1.5 GB", Limit(1.5e9, False)),
        ("bytes", "2MiB", Limit(2**21, False)),
        ("steps", "1e6", Limit(1e6, False)),
    ],
)
def test_a_limit_is_a_multiple_or_an_amount(name, given, expected):
    assert checked_limits({name: given}) == {name: expected}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--limit second=2x", "Did you mean seconds?"),
        ("--limit seconds", "as in --limit seconds=1.2x"),
        *(
            (f"--limit bytes={each}", "such as 500MB")
            for each in ("0x", "nanx", "-1", "1,5GB", "x")
        ),
        ("--limit steps=2x --limit steps=3x", "given twice"),
        ("--allow gate", "Did you mean gates?"),
        ("--trials 0", "from 1 to 2,000"),
        ("--seeds 1", "from 2 to 1,000"),
        ("--seeds 1000000000000000000000", "from 2 to 1,000"),
        ("--set round.dedline=3", "Did you mean round.deadline?"),
        (
            "--set data.test_fraction=0 --set round.selection=oort --actors 0",
            "no client has test rows, and the job cannot be planned",
        ),
        ("--out taken", "already holds best.toml"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, message):
    Path("taken").mkdir()
    Path("taken/best.toml").write_text("mine")
    result = command("advise", "phones", *flags.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert [str(each) for each in Path().rglob("*")] == ["taken", "taken/best.toml"]


def test_a_segments_name_stays_text_in_keys_and_files():
    name = "it's $far/.."
    job = quadratic({"near": NEAR, name: AWAY["segments"]["far"]}, rounds=3)
    Path("odd.toml").write_text(tomli_w.dumps(job))
    advice = advise("odd.toml", allow="gates")
    assert tomllib.loads(advice.best.read_text())["segments"][name]["relax"]["gates"] == ["wifi"]


_VALUES = st.integers(0, 99) | st.floats(0, 1e9) | st.text('ab "\\é', min_size=1)


@given(_VALUES | st.lists(_VALUES) | st.dictionaries(st.sampled_from("abc"), _VALUES, min_size=1))
def test_a_printed_change_can_be_given_to_set(value):
    assert parse_settings(as_assignments({"a.b": value})) == {"a.b": value}
