"""Logs as people have them give the clean log's result, or a message that names the cause."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysim
from tests.logs.deployments import ROSTER, START, audited, four_clients, funnel, read
from tests.support import command

CLEAN = four_clients()
ONLINE = pd.DataFrame(
    {"client": [*"abcd"], "start": START, "end": START + 3600 * np.array([9, 9, 9, 2])}
)
TIMES = ["selected_at", "ended_at"]


def assert_clean(log, roster=ROSTER, online=ONLINE, **keys):
    found = read(log, roster, online, **keys)
    columns = found.invitations.columns
    assert found.invitations.starts.tolist() == [START + 3600 * n for n in range(4)]
    assert (columns["ended_at"] - columns["selected_at"]).tolist() == [30, 50, 60] * 4
    clients = funnel(log, roster, online, **keys)
    assert clients["after_upload"].tolist() == pytest.approx([2 / 3, 1 / 3, 0, 0])
    assert clients["after_gates"].tolist() == pytest.approx([3 / 16, 3 / 16, 3 / 8, 1 / 4])
    assert clients["selected"].tolist() == [4, 4, 4, 0]
    return found


def dated(form=None, zone="UTC"):
    dates = {
        name: pd.to_datetime(CLEAN[name], unit="s", utc=True).dt.tz_convert(zone) for name in TIMES
    }
    return CLEAN.assign(
        **{n: each.dt.strftime(form) if form else each for n, each in dates.items()}
    )


def refusal(log, roster=ROSTER, online=None, **keys):
    with pytest.raises(raysim.InputError) as error:
        raysim.audit_log(log, roster, "out", online, **keys)
    assert not Path("out").exists()
    return str(error.value)


def saved(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


FORMS = {
    "log.csv": lambda log: log.to_csv(index=False),
    "excel.csv": lambda log: (
        "Export\n\n".encode("utf-8-sig")
        + log.rename(columns=lambda n: n.replace("_", " ").title())
        .to_csv(sep=";", lineterminator="\r\n")
        .encode()
    ),
    "wide.tsv": lambda log: log.to_csv(index=False, sep="\t").encode("utf-16"),
    "joined.csv": lambda log: log[:5].to_csv(index=False) + log[5:].to_csv(index=False),
    "log.csv.gz": lambda log: gzip.compress(log.to_csv(index=False).encode()),
    "log.parquet": lambda log: log.to_parquet(),
    "log.jsonl": lambda log: log.to_json(orient="records", lines=True),
    "loose.jsonl": lambda log: (
        "\n"
        + as_lines(
            each | {"round": str(each["round"])} if at % 2 else each
            for at, each in enumerate(log.to_dict("records"))
        )
    ),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("log", [CLEAN, dated("%FT%T%z", "Asia/Kolkata")], ids=["unix", "iso"])
def test_every_form_of_file(name, log):
    assert_clean(saved(name, FORMS[name](log)))


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "wide.tsv", "log.jsonl", "loose.jsonl"])
def test_a_file_that_is_read_in_pieces_gives_the_same_and_names_the_right_row(name, monkeypatch):
    monkeypatch.setattr("raysim.tabular.text.PIECE", 150)
    assert_clean(saved(name, FORMS[name](CLEAN.assign(remark='two\n"lines"'))))
    wrong = CLEAN.assign(steps_done=[1] * 10 + [-1, 1])
    row = 11 if name == "log.jsonl" else 12
    assert f"row {row}: steps_done is '-1'" in refusal(saved(name, FORMS[name](wrong)))


@pytest.mark.parametrize(
    ("log", "zone"),
    [
        (CLEAN.assign(**{name: CLEAN[name] * unit for name in TIMES}), None)
        for unit in (1.0, 10**3, 10**6, 10**9)
    ]
    + [
        (dated(zone="America/Lima"), None),
        (dated("%Y-%m-%dT%H:%M:%S.000Z"), None),
        (dated("%Y-%m-%d %H:%M:%S UTC"), None),
        (dated("%Y/%m/%d %H:%M:%S %z", "Europe/Paris"), None),
        (
            pd.concat([dated("%FT%T%z", "Asia/Tokyo")[:5], dated("%F %T%z", "America/Lima")[5:]]),
            None,
        ),
        (dated("%Y-%m-%d %H:%M:%S,000", "Europe/Paris"), "Europe/Paris"),
        (dated("%Y-%m-%d %I:%M:%S %p"), "UTC"),
        (dated("%Y-%m-%d %I:%M:%S %p", "America/Denver"), "America/Denver"),
        (CLEAN.assign(**{name: pd.to_datetime(CLEAN[name], unit="s") for name in TIMES}), "UTC"),
    ],
)
def test_every_way_to_write_a_time(log, zone):
    assert_clean(log, time_zone=zone)
    assert_clean(saved("log.csv", log.to_csv(index=False)), time_zone=zone)


def test_the_hours_of_the_day_go_by_the_time_zone():
    assert read(CLEAN).hours.tolist() == [22, 23, 0, 1]
    assert read(CLEAN, time_zone="Asia/Tokyo").hours.tolist() == [7, 8, 9, 10]
    assert read(dated("%F %T", "Asia/Tokyo")).hours.tolist() == [7, 8, 9, 10]


def test_many_files_of_several_kinds_in_a_folder_or_by_a_pattern():
    Path("logs/day 2").mkdir(parents=True)
    CLEAN[:4].to_csv("logs/a.csv", index=False)
    dated()[4:9].to_parquet("logs/day 2/b.parquet")
    CLEAN[9:].to_json("logs/day 2/c.jsonl", orient="records", lines=True)
    ROSTER.to_csv("logs/roster.csv", index=False)
    saved("logs/empty.csv", "")
    for log in ("logs", "logs/**/*.*", ["logs/day 2", "logs/a.csv"]):
        assert_clean(log, "logs/roster.csv")


def test_their_own_columns_and_outcomes_from_the_command_line():
    words = {"complete": "OK", "partial": "Cut short", "late": "a=b"}
    records = (
        {"job": {"iteration": each.pop("round")}, "device": each.pop("client")}
        | each
        | {"outcome": "ignored", "status": words[each["outcome"]]}
        for each in CLEAN.to_dict("records")
    )
    saved("log.jsonl", as_lines(records))
    ROSTER.rename(columns={"client": "id", "rows": "Examples"}).to_csv("roster.csv", index=False)
    columns = [
        "round=job.iteration",
        "client=device",
        "client=id",
        "outcome=status",
        "rows=examples",
    ]
    flags = [part for each in columns for part in ("--column", each)]
    flags += [
        part for ours, own in words.items() for part in ("--outcome", f"{own.lower()}={ours}")
    ]
    result = command("audit", "log.jsonl", "--roster", "roster.csv", "--out", "out", *flags)
    assert result.exit_code == 0, result.output
    assert raysim.load("out").clients["after_upload"].tolist() == pytest.approx(
        [2 / 3, 1 / 3, 0, 0]
    )


@given(st.randoms(use_true_random=False))
def test_rows_in_any_order_with_copies_retries_and_starts(luck):
    earlier = CLEAN[CLEAN["client"] != "c"].assign(outcome="failed", steps_done=0)
    earlier["ended_at"] = earlier["selected_at"] + 5
    starts = CLEAN.assign(outcome="open", ended_at=np.nan, steps_done=np.nan)
    ends = CLEAN.assign(selected_at=np.nan)
    rows = pd.concat([ends, starts, earlier, ends[3:8]])
    found = assert_clean(rows.iloc[luck.sample(range(len(rows)), len(rows))])
    assert "13 repeat a client in a round" in found.notes[0]


@pytest.mark.parametrize(
    "names", [[10, 20, 30, 100], ["r8", "r9", "r10", "r11"], [*"qzab"], [7, 3, 9, 1]]
)
def test_rounds_are_put_in_order_whatever_their_names(names):
    found = assert_clean(CLEAN.assign(round=np.repeat(names, 3))[::-1])
    assert found.invitations.round_names.tolist() == names


def test_an_upload_that_lands_after_its_attempt_was_late_is_not_accepted():
    landed = CLEAN[CLEAN["client"] == "c"].assign(
        outcome="complete", ended_at=lambda t: t["ended_at"] + 50
    )
    log = pd.concat([landed, CLEAN])
    assert "In 4 of those, an update arrives" in assert_clean(log).notes[1]
    assert funnel(log.drop(columns=TIMES))["accepted"].tolist() == [4, 4, 0]
    retried = pd.concat([CLEAN, landed.assign(selected_at=landed["ended_at"] - 20)])
    assert funnel(retried)["accepted"].tolist() == [4, 4, 4]


def test_events_with_one_column_of_times():
    starts = CLEAN.assign(outcome="sent", time=CLEAN["selected_at"], steps_done=None)
    log = pd.concat([starts, CLEAN.assign(time=CLEAN["ended_at"])]).drop(columns=TIMES)
    assert_clean(log, columns=dict.fromkeys(TIMES, "time"), outcomes={"sent": "open"})


def test_parquet_that_is_partitioned_by_round():
    CLEAN.to_parquet("log", partition_cols=["round"])
    assert_clean("log")


def test_rounds_that_were_redone_from_a_checkpoint_are_refused():
    log = four_clients(40)
    log["round"] = log["round"].where(log["round"] <= 37, log["round"] - 3)
    assert "Round 35 has accepted updates from both before and after round 36" in refusal(log)


def test_an_update_that_spans_the_hour_which_the_clock_repeats():
    times = {"selected_at": "2024-10-27 02:59:00", "ended_at": "2024-10-27 02:01:00"}
    columns = read(CLEAN[:1].assign(**times), time_zone="Europe/Paris").invitations.columns
    assert columns["ended_at"] - columns["selected_at"] == 120


def test_clocks_that_differ_a_little_do_not_make_a_log_asynchronous():
    start = 58 * CLEAN["round"]
    log = CLEAN.assign(selected_at=start, ended_at=start + 60)
    assert not read(log).invitations.is_asynchronous


def test_a_round_that_never_closed_is_left_out():
    log = four_clients(5)
    log.loc[13:, ["outcome", "ended_at"]] = None
    assert assert_clean(log).notes == ["Round 5 never closed, so it is left out."]


def test_blank_outcomes_in_many_rounds_must_be_explained():
    log = CLEAN.assign(outcome=CLEAN["outcome"].replace("late", None))
    assert "--outcome blank=dropped" in refusal(log)
    assert_clean(log, outcomes={"blank": "late"})


def test_large_numbers_as_names_keep_their_digits():
    names = [2**64 - 1, 2**64 - 2]
    saved("log.jsonl", as_lines({"round": 1, "client": n, "outcome": "complete"} for n in names))
    assert sorted(funnel("log.jsonl").index) == sorted(map(str, names))


def test_a_roster_with_gaps_and_columns_of_its_own():
    roster = ROSTER.assign(rows=[100, None, 200, 400], segment=["x", "x", None, None])
    roster = roster.assign(version=["14.1", "14.10"] * 2, selected=[1, 0, 1, 1], test_site="p")
    audit = audited(CLEAN, pd.concat([roster, roster[:1]]))
    assert audit.clients["rows"].tolist() == [100, 200, 200, 400]
    assert audit.audit["segment"].tolist() == ["x", "unknown"]
    assert "no rows for 1 of its clients" in audit.info["notes"][0]
    assert audit.audit_by("version")["rows"].tolist() == [300, 600]
    assert audit.audit_by("roster_selected")["clients"].tolist() == [1, 3]


def changed(row, **cells):
    log = CLEAN.astype(object)
    log.loc[row, [*cells]] = [*cells.values()]
    return saved("log.csv", log.to_csv(index=False))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            {"outcome": "TIMEOUT"},
            "row 6: the outcome 'TIMEOUT' is unknown. Say what it means, as in --outcome",
        ),
        ({"outcome": "completed"}, "--outcome 'completed'=complete"),
        ({"client": "zed"}, "row 6: client 'zed' is not on the roster. Add it there"),
        ({"client": "B"}, "The roster has 'b': spell them alike"),
        ({"client": ""}, "row 6: has no client"),
        ({"ended_at": START}, "row 6: ended_at is '1709676000', which is before selected_at"),
        (
            {"ended_at": "03/05/2024 23:00"},
            "row 6: ended_at is '03/05/2024 23:00', which is not a time with the year first",
        ),
        ({"ended_at": "2024-03-05 23:00:50"}, "as with --time-zone UTC"),
        ({"selected_at": 0}, "row 6: selected_at is '0', which is in seconds from some start"),
        ({"steps_done": "many"}, "row 6: steps_done is 'many', which is not a plain number"),
        ({"steps_done": "NULL"}, "row 6: an accepted update has no steps_done, though others have"),
    ],
)
def test_a_bad_cell_is_named_with_its_row_and_its_fix(cells, message):
    assert message in refusal(changed(4, **cells))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"log": "nowhere.csv"}, "nowhere.csv: there is no such file"),
        ({"log": CLEAN[:0]}, "The log has no rows"),
        ({"log": CLEAN.drop(columns="outcome")}, "has no column outcome"),
        (
            {
                "log": pd.concat(
                    [CLEAN, CLEAN.assign(**{name: CLEAN[name] + 10**5 for name in TIMES})]
                )
            },
            "round numbers start again",
        ),
        (
            {"log": CLEAN.replace({"client": {"b": "A"}}), "roster": None},
            "'A' and 'a' look like two spellings of one name",
        ),
        ({"roster": ROSTER.drop(columns="rows")}, "give --column rows=ITS_NAME"),
        ({"roster": ROSTER.assign(rows=0)}, "hold no rows at all"),
        ({"roster": ROSTER.assign(rows=-1)}, "not a whole number from 0"),
        (
            {"roster": pd.concat([ROSTER, ROSTER[:1].assign(rows=5)])},
            "two different rows for client 'a'",
        ),
        (
            {"roster": ROSTER.assign(segment=["x", "X", "y", "y"])},
            "'x' and 'X' look like two spellings of one name",
        ),
        ({"online": ONLINE.assign(client=[*"abcz"])}, "client 'z' is not on the roster"),
        (
            {"online": ONLINE.assign(start=START + 7000)},
            "does not cover 2 of the log's 4 rounds",
        ),
        (
            {"online": ONLINE.assign(end=ONLINE["end"].to_numpy()[[3, 3, 3, 0]])},
            "6 of 12 invitations went to a client that was not online",
        ),
        ({"online": ONLINE.assign(gates="idle")}, "give --column gate=gates"),
        ({"columns": {"weight": "wieght"}}, "--column weight=wieght: no table has that column"),
        ({"columns": {"device": "client"}}, "Write raysim's name first"),
        ({"outcomes": {"late": "TIMEOUT"}}, "Write the log's word first"),
        ({"time_zone": "Europe/Pariss"}, "Did you mean Europe/Paris?"),
    ],
)
def test_a_bad_table_or_flag_is_refused_before_anything_is_written(keys, message):
    assert message in refusal(**{"log": CLEAN} | keys)


def test_a_line_of_json_that_was_cut_off_is_named():
    text = FORMS["log.jsonl"](CLEAN)
    assert "row 12: is not a JSON object" in refusal(saved("log.jsonl", text[:-20]))
    assert "is one JSON array" in refusal(saved("log.json", CLEAN.to_json(orient="records")))


def test_an_audit_replaces_nothing_and_is_no_run():
    audit = audited(CLEAN, ROSTER)
    with pytest.raises(raysim.InputError, match=r"already holds log\.json"):
        raysim.audit_log(CLEAN, ROSTER, audit.path)
    with pytest.raises(raysim.InputError, match="holds the audit of a log, not a run"):
        raysim.resume(audit.path)
