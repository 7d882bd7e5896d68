import collections
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysim import InputError
from raysim.fleet.ticks import DAY, NEVER, SECOND
from raysim.fleet.traces import flash
from raysim.fleet.traces.assign import read_recorded
from raysim.job.load import load_job
from tests.fleet.measure import GATES, fleet_of, sampled, spells
from tests.support import quadratic, shared_file

HOUR = 3600


def traced(text, clients=1, name="trace.csv", segment=None, **keys):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return {"clients": clients, "trace": {"path": name, **keys}, **(segment or {})}


def open_at(segment, seconds, require=None):
    """For the segment's first client."""
    return sampled(segment, require, np.array(seconds) * SECOND)[:, 0].tolist()


def test_an_interval_includes_its_start_and_not_its_end():
    segment = traced("client,start,end\na,10,20\n")
    assert open_at(segment, [9, 10, 19, 20, 86410]) == [False, True, True, False, False]


def test_a_period_repeats_a_trace_and_a_spell_runs_on_over_its_end():
    segment = traced("client,start,end\na,90,110\n", period=100)
    assert open_at(segment, [5, 10, 89, 90, 305, 310]) == [True, False, False, True, True, False]


def test_timestamps_keep_their_time_of_day_and_follow_the_time_zone():
    text = "client,start,end\na,2024-03-05 22:00,2024-03-06 06:00\n"
    hours = np.array([21, 22, 29, 30]) * HOUR
    assert open_at(traced(text), hours) == [False, True, True, False]
    ahead = traced(text, segment={"time_zone": 2})
    assert open_at(ahead, hours - 2 * HOUR) == [False, True, True, False]


@pytest.mark.parametrize(
    "content",
    [
        "Client;Start;End\r\n007;1,5;4\r\n;;\r\n7;0;1\r\n".encode("utf-8-sig"),
        "Phones, März\n\nend\tclient\tstart\n 4 \t007\t1.5\n1\t7\t0".encode("utf-16"),
        'sep=,\n"client", "start", "end", note\n"007", "1,5", 4, café\n7,0,1,\n'.encode("cp1252"),
    ],
)
def test_tables_as_people_save_them_read_alike(content):
    both = sampled(traced(content, clients=2), None, np.array([0, 1.4, 1.5, 4]) * SECOND)
    assert sorted(both.T.astype(int).tolist()) == [[0, 0, 1, 0], [1, 0, 0, 0]]


def test_a_parquet_trace_reads_like_text():
    times = pd.to_datetime(["2024-01-01 01:00", "2024-01-01 02:00"])
    content = pd.DataFrame({"client": [3], "start": times[:1], "end": times[1:]}).to_parquet()
    assert open_at(traced(content, name="t.parquet"), [0, HOUR, 2 * HOUR]) == [False, True, False]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,0,5\na,9,3", "trace.csv, row 3: end 3 is before start 9"),
        ("a,0,5\n\na,soon,9", "trace.csv, row 4: start is 'soon'"),
        ("a,0", "row 2: has no end"),
        ("a,0,5,6", "row 2: has more cells"),
        (",0,5", 'row 2: has no client. Fill it in, or set trace.no_client = "drop"'),
        ("a,0,inf", "row 2: end is 'inf'"),
        (
            'a,0,"3,600"',
            "row 2: end is 3,600, which may have a decimal mark or a thousands separator",
        ),
        ("a,0,400000000", "row 2: times must lie within ten years"),
        ("a,1700000000,1700000001\na,0,5", "row 3: mixes Unix times with seconds"),
        ("a,202403052200,202403060600", "row 2: the times look like dates"),
        ("a,2024030522,2024030606", "row 2: the times look like dates"),
        ("a,22:00,06:00", 'a time of day. Set trace.period = "1d"'),
        ("a,01/02/2024 10:00,01/02/2024 11:00", "row 2: start is '01/02/2024 10:00'"),
        ("a,2024-01-01 10:00,2024-01-01 11:00Z", "row 2: give every time a UTC offset"),
        ("anna,0,5\nANNA,6,7", "row 3: client 'ANNA' is 'anna' above"),
        ("anna,0,5\nanna.,6,7", "row 3: client 'anna.' is 'anna' above"),
        ("a,0,5\nTotal,0,5", "row 3: looks like a Total"),
        ("a,45356.91,45357.27", "a spreadsheet's day numbers"),
        ("", "has a header and no rows"),
    ],
)
def test_a_bad_row_is_named(rows, expected):
    with pytest.raises(InputError, match=expected):
        fleet_of({"a": traced(f"client,start,end\n{rows}")})


def test_a_point_between_semicolons_is_decimal_only_if_another_cell_shows_it():
    with pytest.raises(InputError, match=r"row 2: end is 3\.600, which may have a decimal mark"):
        fleet_of({"a": traced("client;start;end\na;0;3.600")})
    assert open_at(traced("client;start;end\na;0.5;3.600"), [3, 4]) == [True, False]


def test_a_missing_column_or_gate_is_named():
    with pytest.raises(InputError, match=r"trace\.csv: has no column end"):
        fleet_of({"a": traced("client,start,stop\na,0,1")})
    segment = traced("client,start,end,gate\na,0,1,charging")
    with pytest.raises(InputError, match=r"round\.require: .* Did you mean charging\?"):
        fleet_of({"a": segment}, round={"require": "chargin"})


def test_traces_go_by_name_where_they_name_the_clients():
    text = "client,start,end\nH2,0,1\nH1,1,2\nward-0,0,9"
    gates = fleet_of({"H1": traced(text), "H2": traced(text)}).gates
    assert gates.open_at(0).tolist() == [False, True]
    with pytest.raises(InputError, match="but not H3"):
        fleet_of({"H1": traced(text), "H3": traced(text)})
    with pytest.raises(InputError, match="but not ward-1"):
        fleet_of({"ward": traced(text, clients=2)})


def test_otherwise_they_are_shuffled_and_each_is_used_before_any_is_reused():
    text = "client,start,end\n" + "".join(f"d{n},{n},{n + 1}\n" for n in range(6))

    def dealt(seed):
        gates = fleet_of({"a": traced(text, 4), "b": traced(text, 8)}, seed=seed).gates
        return np.argmax([gates.open_at(n * SECOND) for n in range(6)], axis=0).tolist()

    assert sorted(dealt(0)[:6]) == list(range(6))
    assert dealt(0)[:6] == dealt(0)[6:] != dealt(1)[:6]


SPELLS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 19), st.integers(0, 8)), min_size=1)


@given(rows=SPELLS, period=st.sampled_from([None, 20]), start=st.integers(0, 45))
def test_replay_agrees_with_a_scan_of_the_rows(rows, period, start):
    lines = "".join(f"a-{who},{begin},{begin + length}\n" for who, begin, length in rows)
    text = "client,start,end\na-0,0,0\na-1,0,0\na-2,0,0\n" + lines
    gates = fleet_of({"a": traced(text, 3, period=period)}).gates

    def is_open(client, time):
        own = [(begin, length) for who, begin, length in rows if who == client]
        return any(0 <= (time - begin) % (period or 10**6) < length for begin, length in own)

    now = [is_open(client, start) for client in range(3)]
    assert gates.open_at(start * SECOND).tolist() == now
    clients = np.flatnonzero(now)
    closes = gates.first_closing(clients, start * SECOND, np.full(len(clients), 99 * SECOND))
    for client, time in zip(clients, closes, strict=True):
        shut = (t * SECOND for t in range(start, 99) if not is_open(client, t))
        assert time == next(shut, NEVER)
    for client, change in enumerate(gates.next_change(start * SECOND)):
        assert change > start * SECOND
        assert {is_open(client, t) for t in range(start, min(change // SECOND, 99))} == {
            now[client]
        }


def test_finishing_as_the_gate_closes_counts_and_the_run_ends_with_the_trace(plan):
    text = "client,start,end,gate\na-0,3,8,charging\na-1,3,7.5,charging"
    run = plan(quadratic({"a": traced(text, 2, segment={"seconds_per_step": 5})}, rounds=9))
    assert run.updates[["outcome", "seconds"]].to_numpy().tolist() == [
        ["complete", 5],
        ["interrupted", 4.5],
    ]
    assert (run.rounds["start"].tolist(), run.status) == ([3], "finished")
    assert "the gate charging is closed for good" in run.info["ended_early"]


LOG = """2020-01-29 22:00:00 \tWiFi
2020-01-29 22:00:00 \t87.0%
2020-01-29 23:00:00\tbattery_charged_on
2020-01-29 23:30:00 \tscreen_off
2020-01-30 01:00:00 \tSCREEN_LOCK
2020-01-30 03:00:00 \t4G
2020-01-30 07:00:00 \tbattery_charged_off
2020-01-30 22:00:00 \tscreen_on"""


def phone(log):
    return traced(json.dumps({"9": {"messages": log}}), name="phones.json", format="flash")


def test_a_flash_log_keeps_its_time_of_day_and_repeats():
    hours = np.arange(48) * HOUR
    expected = {
        "charging": [*range(7), 23],
        "idle": [*range(1, 22)],
        "unmetered": [0, 1, 2, 22, 23],
    }
    for gate, own in expected.items():
        is_open = open_at(phone(LOG), hours, [gate])
        assert np.flatnonzero(is_open).tolist() == [*own, *(hour + 24 for hour in own)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("screen_off", "screen_of", r"row 4: unknown event 'screen_of'\. Did you mean screen_off"),
        ("01-30 03", "01-28 03", "row 6: .* is before the row above"),
        ("2020-01-30 07", "2020-13-30 07", "row 7: .* is not YYYY-MM-DD"),
    ],
)
def test_a_bad_flash_line_is_named(old, new, expected):
    with pytest.raises(InputError, match=rf"phones\.json, device 9, {expected}"):
        fleet_of({"a": phone(LOG.replace(old, new))})


@pytest.mark.slow
def test_the_100_real_phones_give_their_published_shares():
    path = shared_file("phone-traces/state_traces_subset.json")
    segment = {"clients": 100, "trace": {"path": str(path), "format": "flash"}}
    # Every phone over its own length, a reading every 3 minutes.
    times = np.arange(0, 10 * DAY, 180 * SECOND)
    (gates,) = fleet_of({"all": segment}).gates._gated
    within = times[:, None] < flash.read(path).periods[gates.required["idle"].devices]
    is_open = {gate: sampled(segment, [gate], times) for gate in GATES}
    expected = {
        "charging": (0.209, [0.04, 0.18, 0.43], {2: 0.27, 11: 0.14}),
        "idle": (0.556, [0.29, 0.60, 0.82], {4: 0.70, 14: 0.45}),
        "unmetered": (0.408, [0, 0.30, 0.97], {}),
    }
    for gate, (share, percentiles, by_hour) in expected.items():
        assert is_open[gate][within].mean() == pytest.approx(share, abs=0.002)
        each = (is_open[gate] & within).sum(axis=0) / within.sum(axis=0)
        assert np.percentile(each, [10, 50, 90]) == pytest.approx(percentiles, abs=0.01)
        for hour, open_then in by_hour.items():
            then = within & (times // (HOUR * SECOND) % 24 == hour)[:, None]
            assert is_open[gate][then].mean() == pytest.approx(open_then, abs=0.012)
    all_three = np.all(list(is_open.values()), axis=0)
    assert all_three[within].mean() == pytest.approx(0.059, abs=0.001)
    ever = all_three.any(axis=0)
    ever[spells(segment, GATES, days=11)[0]] = True  # Some spells fall between the readings.
    assert (~ever).sum() == 32


DEVICE = {"active": [10, 30, 40], "inactive": [20, 30, 50], "finish_time": 60, "model": "x"}


@pytest.mark.parametrize("protocol", [None, 0, 1, 2, 5])
def test_a_fedscale_trace_repeats_from_json_or_any_pickle(protocol):
    records = collections.OrderedDict({1: DEVICE})
    content = json.dumps(records) if protocol is None else pickle.dumps(records, protocol)
    segment = traced(content, name="client_behave_trace", format="fedscale")
    assert open_at(segment, [9, 10, 30, 45, 50, 70]) == [False, True, False, True, False, True]


def test_a_pickle_that_would_run_code_is_refused_and_runs_none(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    content = pickle.dumps({1: DEVICE | {"model": Toucher()}})
    with pytest.raises(InputError, match="only plain containers are read"):
        fleet_of({"a": traced(content, name="t.pkl", format="fedscale")})
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"inactive": [20, 25, 50]}, "device 1, row 2: inactive 25 is before active 30"),
        ({"inactive": [20]}, "has 3 active times and 1 inactive"),
        ({"active": [10, "x", 40]}, "row 2: active is 'x'"),
        ({"finish_time": None}, "has no finish_time"),
    ],
)
def test_a_bad_fedscale_record_is_named(change, expected):
    with pytest.raises(InputError, match=expected):
        fleet_of({"a": traced(json.dumps({1: DEVICE | change}), name="t.json", format="fedscale")})


def test_fedscales_own_files_give_their_published_figures():
    segment = {
        "clients": 190,
        "capacity": {"path": str(shared_file("fedscale/device_capacity_first190.csv"))},
        "trace": {
            "path": str(shared_file("fedscale/behave_trace_5records.json")),
            "format": "fedscale",
        },
    }
    fleet = fleet_of({"a": segment})
    assert np.percentile(fleet.devices.step, [10, 50, 90]) / 3 == pytest.approx(
        [0.021, 0.05, 0.179], abs=0.001
    )
    assert [fleet.gates.open_at(time * SECOND).sum() for time in (12787, 12788)] == [0, 38]


def notes_of(segments):
    return read_recorded(load_job(quadratic(segments))).notes


def ever_open(segments, **keys):
    gates = fleet_of(segments, **keys).gates
    return np.any([gates.open_at(time * SECOND) for time in range(10)], axis=0)


THREE = "client,start,end\nd0,0,1\nd1,1,2\nd2,2,3\n"


def test_reused_devices_are_noted_in_the_run(plan):
    (note,) = notes_of({"a": traced(THREE, 2), "b": traced(THREE, 2)})
    assert "4 clients share the 3 devices" in note
    assert "trace.unlisted" in note
    assert notes_of({"a": traced(THREE, 3)}) == []
    assert note in plan(quadratic({"a": traced(THREE, 4)})).info["notes"]


def test_clients_that_the_trace_does_not_name_can_be_absent():
    segments = {"a": traced("client,start,end\na-0,0,1\na-2,1,2", 4, unlisted="absent")}
    assert ever_open(segments).tolist() == [True, False, True, False]
    assert notes_of(segments)[0].startswith("2 of the 4 clients of a have no rows")


@given(seed=st.integers(0, 99), period=st.sampled_from([None, 5]))
def test_clients_beyond_the_devices_can_be_absent(seed, period):
    segments = {name: traced(THREE, 4, unlisted="absent", period=period) for name in "ab"}
    is_there = ever_open(segments, seed=seed)
    assert is_there.sum() == 3
    assert (fleet_of(segments, seed=seed).gates.next_change(0)[~is_there] == NEVER).all()


def test_a_count_of_devices_gives_a_fleet_of_any_size_its_share_of_absent_ones(plan):
    segments = {"a": traced(THREE, 400, devices=4, period=3)}
    assert ever_open(segments).sum() == 300
    assert (plan(quadratic(segments, rounds=3)).clients["expected_availability"] == 0).sum() == 100
    with pytest.raises(InputError, match=r"trace\.devices: is 2, and .* has 3 devices"):
        fleet_of({"a": traced(THREE, devices=2)})


@pytest.mark.parametrize("header", ["gates", "Gate name", "gate_type", "gaet"])
def test_a_near_miss_of_the_gate_column_is_refused_only_if_gates_would_merge(header):
    text = f"client,start,end,{header}\na,0,2,charging\na,1,3,{{}}"
    with pytest.raises(InputError, match=rf"{header} seems to name gates \(charging, idle\)"):
        fleet_of({"a": traced(text.format("idle"))})
    named = traced(text.format("idle"), columns={"gate": header})
    assert open_at(named, [0, 1, 2]) == [False, True, False]
    (note,) = notes_of({"a": traced(text.format("charging"))})
    assert f'trace.columns.gate = "{header}"' in note


def test_other_columns_are_ignored_in_silence():
    assert notes_of({"a": traced("client,start,end,date,state\na,0,1,x,y\na,2,3,z,w")}) == []


def test_a_trace_may_have_its_own_column_names():
    names = {"client": "Device (id)", "start": "from", "end": "to"}
    text = "device (ID),from,to,start\na,10,20,x\n"
    assert open_at(traced(text, columns=names), [9, 10, 20]) == [False, True, False]
    with pytest.raises(InputError, match=r"no column client or end\. .* trace\.columns\.client"):
        fleet_of({"a": traced(text)})
    with pytest.raises(InputError, match="from is taken for both start and end"):
        fleet_of({"a": traced(text, columns=names | {"end": "from"})})


@pytest.mark.parametrize(
    "times",
    [
        "1709676000,1709706600",  # date -ud "2024-03-05 22:00" +%s
        "1709676000000,1709706600000",
        "2024-03-05 10:00 PM,2024-03-06 6:30 am",
        "2024/3/5 22:00,2024/3/6 6:30",
        "2024-03-05T22:00+01:00,2024-03-06T05:30Z",
        "22:00,06:30",
        "10:00 PM,6:30:00 AM",
    ],
)
def test_a_night_is_the_same_however_its_times_are_written(times):
    segment = traced(f"client,start,end\na,{times}", period="1d")
    hours = np.array([6.4, 6.5, 21.9, 22, 24])
    assert open_at(segment, hours * HOUR) == [True, False, False, True, True]


def test_a_whole_day_and_the_hour_after_midnight():
    assert all(open_at(traced("client,start,end\na,0:00,24:00", period="1d"), [0, 86399]))
    segment = traced("client,start,end\na,12:00 AM,1:00 AM", period="1d")
    assert open_at(segment, [0, HOUR, 12 * HOUR]) == [True, False, False]
    with pytest.raises(InputError, match="row 2: may mean no time or all day"):
        fleet_of({"a": traced("client,start,end\na,00:00,00:00", period="1d")})


def test_rows_with_no_client_can_be_dropped():
    segment = traced("client,start,end,note\n,0,5,x\na,5,9", no_client="drop")
    assert open_at(segment, [0, 5]) == [False, True]
    assert "dropped 1 of 2 rows with no client" in notes_of({"a": segment})[0]


@pytest.mark.parametrize("bad", [{"messages": "rubbish"}, {"messages": ""}, {}, None])
def test_a_malformed_phone_is_left_out_with_a_note(bad):
    text = json.dumps({"8": bad, "9": {"messages": LOG}})
    segment = traced(text, name="phones.json", format="flash")
    assert open_at(segment, [0, 8 * HOUR], ["charging"]) == [True, False]
    (note,) = notes_of({"a": segment})
    assert "Left out 1 of 2 phones as malformed" in note
    assert "device 8" in note


def with_capacity(text, clients, **keys):
    Path("speeds").write_text(text)
    return {"clients": clients, "capacity": {"path": "speeds", **keys}}


def milliseconds(segment, **keys):
    """Of inference for each client's one row."""
    return np.round(fleet_of({"a": segment}, **keys).devices.step * 1000 / 3).tolist()


SPEEDS = "client,computation,communication\n" + "".join(f"a-{n},{n + 1},9\n" for n in (3, 0, 2, 1))


@pytest.mark.parametrize("seed", range(3))
def test_capacities_go_by_name_where_they_name_the_clients(seed):
    assert milliseconds(with_capacity(SPEEDS, 4), seed=seed) == [1, 2, 3, 4]
    records = {f"a-{n}": {"computation": n + 1, "communication": 9} for n in range(4)}
    assert milliseconds(with_capacity(json.dumps(records), 4), seed=seed) == [1, 2, 3, 4]
    renamed = with_capacity(SPEEDS.replace("client", "phone"), 4, columns={"client": "phone"})
    assert milliseconds(renamed, seed=seed) == [1, 2, 3, 4]


def test_names_that_are_no_clients_may_be_blank_or_alike():
    text = "client,computation,communication\nPixel,1,9\npixel,2,9\n,3,9\nPixel,4,9"
    assert sorted(milliseconds(with_capacity(text, 4))) == [1, 2, 3, 4]


def test_a_capacity_table_with_doubtful_names_says_so():
    with pytest.raises(InputError, match="but not a-4"):
        milliseconds(with_capacity(SPEEDS, 5))
    with pytest.raises(InputError, match="more than one row for a-0"):
        milliseconds(with_capacity(f"{SPEEDS}a-0,5,9", 4))
    (note,) = notes_of({"b": with_capacity(SPEEDS.replace("client", "client_id"), 4)})
    assert 'capacity.columns.client = "client_id"' in note


@pytest.mark.parametrize("seed", range(3))
def test_a_device_in_both_files_keeps_its_own_speed(seed):
    segment = traced(THREE, 3) | with_capacity(SPEEDS.replace("a-", "d"), 3)
    gates = fleet_of({"a": segment}, seed=seed).gates
    device = np.argmax([gates.open_at(n * SECOND) for n in range(3)], axis=0)
    assert milliseconds(segment, seed=seed) == (device + 1).tolist()


@pytest.mark.parametrize("header", ["id", "client_id", "phone", ""])
def test_any_column_that_holds_the_clients_names_matches_the_rows(header):
    segment = with_capacity(SPEEDS.replace("client", header), 4)
    assert [milliseconds(segment, seed=seed) for seed in range(3)] == [[1, 2, 3, 4]] * 3
    (note,) = notes_of({"a": segment})
    assert f"matched to clients by the column {header or 'with no name'}." in note


@pytest.mark.parametrize("start", ["A-", "a_", "a-0", "a"])
def test_another_spelling_of_the_clients_names_is_noted(start):
    for segment in (
        with_capacity(SPEEDS.replace("a-", start), 4),
        traced(THREE.replace("\nd", f"\n{start}"), 3),
    ):
        (note,) = notes_of({"a": segment})
        assert re.search(rf"has {start}(\d) where the job has a-\1, so .* shuffle", note)


def test_unlisted_says_when_it_may_not_do_what_was_meant():
    misspelt = traced("client,start,end\na-0,0,1\na_1,1,2", 2, unlisted="absent")
    assert "also names a_1, which the job does not have" in notes_of({"a": misspelt})[1]
    (note,) = notes_of({"a": traced(THREE, 2, unlisted="absent")})
    assert "makes no client absent" in note


@pytest.mark.parametrize("headers", ["state,note", "gates,gate_id"])
def test_a_column_of_gates_is_found_under_any_header(headers):
    text = f"client,start,end,{headers}\na,0,2,Charging,1\na,1,3,idle,1"
    with pytest.raises(InputError, match=f"column {headers.split(',')[0]} seems to name gates"):
        fleet_of({"a": traced(text)})


@pytest.mark.parametrize(
    ("text", "keys", "said"),
    [
        ('{"9": {"messages": ""}}', {}, 'Set trace.format to "flash"'),
        (THREE, {"columns": {"start": "form"}}, "has no column form"),
        (THREE, {"period": 2}, "row 4: .* Make trace.period as long as the recording"),
        ("client,start,end\na,0,x\na,y,2", {}, "(?s)row 3: start is 'y'.*row 2: end is 'x'"),
        ("client,start,end\na,5,1\na,-1,2", {}, "(?s)row 2: end 1 is before.*row 3: times must"),
        ("client start end\na 2024-03-05 22:00 2024-03-05 23:00", {}, "row 2: .* Put quotes"),
        (
            json.dumps({"a-0": {"messages": LOG}, "a-1": {}}),
            {"format": "flash"},
            "but not a-1.* Left out 1 of 2 phones as malformed",
        ),
    ],
)
def test_a_refusal_names_every_cause(text, keys, said):
    with pytest.raises(InputError, match=said):
        fleet_of({"a": traced(text, 2, **keys)})
