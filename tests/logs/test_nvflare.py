"""NVFlare's server log. The expected outcomes follow from the scripts in systems/nvflare_run.py."""

import json
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

import raysim
from raysim.logs.reading import nvflare
from raysim.util.errors import InputError
from tests.logs.systems import environment

FIXTURES = Path(__file__).resolve().parent / "fixtures/nvflare"
# Three answers close a round, and in round 1 only two come.
HURRIED = {
    "steady": ["complete", "complete", "complete"],
    "uneven": ["complete", "late", "complete"],
    "slow": ["surplus", "late", "complete"],
    "failing": ["failed", "complete", "surplus"],
}
PATIENT = {
    "steady": ["complete", "complete", "complete"],
    "slow": ["complete", "complete", "complete"],
    "failing": ["failed", "complete", "failed"],
}
EXPECTED = {
    "scatter": HURRIED,
    "controller": HURRIED,
    "fedavg": PATIENT,
    "quit": PATIENT | {"leaving": ["complete", "dropped", "dropped"]},
    "crash": {site: ["complete", "open"] for site in ("steady", "slow", "leaving")}
    | {"failing": ["failed", "open"]},
}


def lines_of(kind, name="log.txt"):
    return (FIXTURES / kind / name).read_text().splitlines(keepends=True)


def read(*files):
    return nvflare.read([(f"file{number}", iter(lines)) for number, lines in enumerate(files)])


def outcomes(log):
    return log.table.sort_values("round").groupby("client")["outcome"].agg(list).to_dict()


def where(lines, *words):
    return next(at for at, line in enumerate(lines) if all(word in line for word in words))


def has_note(log, words):
    return any(words in note for note in log.notes)


def check_audit(path, expected):
    clients = raysim.audit_log(path).clients.set_index("name")
    closed = {site: [each for each in all_ if each != "open"] for site, all_ in expected.items()}
    assert clients["selected"].to_dict() == {site: len(each) for site, each in closed.items()}
    assert clients["accepted"].to_dict() == {
        site: each.count("complete") for site, each in closed.items()
    }


@pytest.mark.parametrize("kind", EXPECTED)
def test_each_site_has_the_outcomes_of_its_script(kind):
    log = read(lines_of(kind))
    assert outcomes(log) == EXPECTED[kind]
    assert log.clients == sorted(EXPECTED[kind])
    assert sorted(set(log.table["round"])) == list(range(len(EXPECTED[kind]["steady"])))


@pytest.mark.parametrize("kind", EXPECTED)
def test_the_audit_reads_the_log_as_it_is(kind):
    check_audit(FIXTURES / kind / "log.txt", EXPECTED[kind])


def test_the_audit_reads_the_json_log_too():
    check_audit(FIXTURES / "fedavg/log.json", PATIENT)


def test_times_are_those_of_the_broadcast_the_answer_and_the_close():
    lines = lines_of("scatter")
    first = read(lines).table.query("round == 0").set_index("client")

    def time_of(*words):
        return pd.Timestamp(lines[where(lines, *words)][:23].replace(",", "."))

    assert set(first["selected_at"]) == {time_of("scheduled task train")}
    assert first.loc["steady", "ended_at"] == time_of("got result from client steady")
    assert first.loc["slow", "ended_at"] == time_of("task train exit")


@pytest.mark.parametrize(("kind", "outcome"), [("quit", "dropped"), ("crash", "open")])
def test_an_end_that_the_log_does_not_show_has_no_time(kind, outcome):
    table = read(lines_of(kind)).table
    assert table["ended_at"].isna().tolist() == (table["outcome"] == outcome).tolist()


def test_the_json_log_says_the_same_and_both_together_count_once():
    text, records = lines_of("fedavg"), lines_of("fedavg", "log.json")
    for files in ([records], [records, text], [text, records[40:], records[:40]]):
        pd.testing.assert_frame_equal(read(*files).table, read(text).table)


@pytest.mark.parametrize("kind", ["scatter", "quit"])
def test_rotated_files_may_come_in_any_order(kind):
    lines = lines_of(kind)
    starts = [at for at, line in enumerate(lines) if line.startswith("20")]
    for size in (5, 7, 40):
        parts = [lines[start:end] for start, end in pairwise([*starts[::size], None])]
        assert outcomes(read(*reversed(parts))) == EXPECTED[kind]


def test_an_extract_of_the_log_beside_it_changes_nothing():
    lines = lines_of("scatter")
    extract = [line for line in lines if " - ScatterAndGather - " in line]
    cut = where(lines, "Round 1 started")
    assert outcomes(read(extract, lines[cut:], lines[:cut])) == HURRIED


def test_a_log_that_stops_in_a_round_leaves_it_open():
    lines = lines_of("scatter")
    cut = where(lines, "exit with status TaskCompletionStatus.TIMEOUT")
    log = read([*lines[:cut], lines[cut][:-4]])
    assert outcomes(log) == {site: [each[0], "open"] for site, each in HURRIED.items()}


def test_a_log_that_starts_in_a_round_gives_the_later_ones():
    lines = lines_of("scatter")
    log = read(lines[where(lines, "scheduled task") :])
    assert outcomes(log) == {site: each[1:] for site, each in HURRIED.items()}
    assert has_note(log, "earlier rounds may be missing")


def test_a_missing_file_does_not_pass_one_rounds_close_to_another():
    lines = lines_of("scatter")
    log = read(lines[: where(lines, "got result")], lines[where(lines, "Status.TIMEOUT") :])
    assert outcomes(log) == {site: ["open", each[2]] for site, each in HURRIED.items()}
    assert has_note(log, "skips some rounds")


def test_a_site_that_never_fetched_its_task_was_still_invited():
    log = read([line for line in lines_of("scatter") if "task to client slow" not in line])
    assert outcomes(log)["slow"] == ["surplus", "late", "surplus"]
    assert has_note(log, "In 3 of the late or surplus invitations")


def test_a_site_that_was_never_sampled_is_listed_with_no_rows():
    lines = lines_of("fedavg")
    lines = [line.replace("'slow', ", "") for line in lines if "task to client slow" not in line]
    log = read(lines)
    assert (log.clients, set(log.table["client"])) == (sorted(PATIENT), {"steady", "failing"})


def test_an_update_that_the_aggregator_rejects_has_failed():
    lines = [line.replace("steady ACCEPTED", "steady REJECTED") for line in lines_of("scatter")]
    assert outcomes(read(lines)) == HURRIED | {"steady": ["failed"] * 3}


def test_an_answer_after_the_close_does_not_count():
    lines = lines_of("controller")
    close = lines.pop(where(lines, "task train exit"))
    lines.insert(where(lines, "got result from client uneven"), close)
    assert outcomes(read(lines))["uneven"][0] == "surplus"


def test_a_workflow_that_logs_no_round_numbers_has_a_round_for_each_broadcast():
    log = read([line for line in lines_of("controller") if " - Round " not in line])
    assert outcomes(log) == HURRIED
    assert has_note(log, "does not log round numbers")


def test_a_second_workflows_rounds_count_on():
    second = [line for line in lines_of("controller") if "Server runner starting" not in line]
    log = read(lines_of("scatter") + second)
    assert outcomes(log) == {site: each * 2 for site, each in HURRIED.items()}
    assert log.table["round"].max() == 5


def test_the_training_task_may_have_another_name():
    assert outcomes(read([line.replace("train", "fit") for line in lines_of("fedavg")])) == PATIENT


@pytest.mark.parametrize("kinds", [("crash", "quit"), ("scatter", "fedavg")])
def test_two_jobs_are_refused_at_the_line_where_the_second_starts(kinds):
    first, second = map(lines_of, kinds)
    line = len(first) + where(second, "Server runner starting") + 1
    with pytest.raises(InputError, match=f"file0, line {line}: a second NVFlare job.*one job at"):
        read(first + second)


def test_a_log_with_no_round_names_the_right_file():
    lines = lines_of("scatter")
    with pytest.raises(InputError, match=r"file0: .* no training round\. Give the log\.txt"):
        read(lines[: where(lines, "Round 0 started")])


def test_a_workflow_that_sends_the_task_twice_in_a_round_is_refused():
    with pytest.raises(InputError, match=r"file0, line \d+: the task train is sent a second time"):
        read([line for line in lines_of("controller") if "Round 1 started" not in line])


def test_only_the_last_line_of_a_json_log_may_be_cut_short():
    lines = lines_of("fedavg", "log.json")
    assert outcomes(read([*lines, lines[0][:30]])) == PATIENT
    with pytest.raises(InputError, match="file0, line 3: this is not a record"):
        read([*lines[:2], lines[2][:30], *lines[3:]])


def test_nvflares_logs_are_recognised_from_any_part():
    for path in FIXTURES.glob("*/log.*"):
        text = path.read_text()
        assert nvflare.is_server_log(text[:65536]), path
        assert nvflare.is_server_log(text[len(text) // 2 :]), path


def test_tables_and_other_logs_are_not():
    quoted = lines_of("scatter")[where(lines_of("scatter"), "got result")].strip()
    for head in (
        "",
        "round,client,outcome\n1,nvflare,complete\n",
        f'round,client,outcome,why\n1,a,failed,"{quoted}"\n',
        json.dumps({"round": 1, "client": "a", "outcome": "failed", "why": quoted}),
        "2026-01-01 10:00:00,000 - trainer - INFO - Round 0 started.\n",
    ):
        assert not nvflare.is_server_log(head), head


@pytest.fixture(scope="module")
def run_nvflare(tmp_path_factory):
    pins = environment.HERE / "nvflare.txt"
    return environment.install(tmp_path_factory.mktemp("nvflare"), "--requirement", pins)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["scatter", "quit"])
def test_a_real_job_is_read_as_it_was_scripted(run_nvflare, kind):
    out = run_nvflare("nvflare_run.py", kind)
    for path in (out / "log.txt", out / "log.json"):
        assert outcomes(read(path.read_text().splitlines())) == EXPECTED[kind]
    check_audit(out / "log.txt", EXPECTED[kind])
