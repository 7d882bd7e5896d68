"""Availability, dropout, gates and speeds that differ by client, or go by its labels."""

import tomllib

import numpy as np
import pytest

from raysim.data.load import load_data
from raysim.fleet.devices import ModelCost
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY, SECOND
from raysim.job.load import JobSource, load_job
from raysim.schedule.waiting import Wait
from raysim.util.errors import InputError
from tests.fleet.measure import fleet_of, sampled, spells
from tests.support import command, quadratic

HOUR = 3600 * SECOND
LABELS = {"a": [0, 0, 0, 1], "b": [2] * 7, "c": [1, 2]}
UNIFORM = {"distribution": "uniform", "low": 0.1, "high": 0.9}


def labelled(keys, labels=LABELS):
    """A fleet whose clients hold these labels. The first client is in a segment of its own."""
    segments = {"first": {"clients": 1} | keys, "rest": keys}
    data = {"source": "python", "test_fraction": 0.0}
    given = {name: (np.ones((len(y), 2)), np.array(y)) for name, y in labels.items()}
    job, summary, _ = load_data(load_job({"rounds": 1, "data": data, "segments": segments}), given)
    return Fleet(job, summary.train_rows, ModelCost(size=10**6), labels=summary.labels)


def test_a_list_gives_each_client_its_own_coins():
    fleet = fleet_of({"all": {"clients": 3, "availability": [0, 0.3, 1], "dropout": [1, 0.6, 0]}})
    everyone = np.arange(3)
    there = fleet.available(everyone, 1, np.arange(4000)[:, None]).mean(axis=0)
    dropped = np.mean([fleet.drops_out(everyone, number) for number in range(2000)], axis=0)
    assert there == pytest.approx([0, 0.3, 1], abs=0.03)
    assert dropped == pytest.approx([1, 0.6, 0], abs=0.03)
    assert fleet.eligible_share([0])[0] == pytest.approx([1.3 / 3])


def test_each_key_has_its_own_draws_and_a_share_stops_at_1():
    wide = {"distribution": "lognormal", "median": 0.5, "sigma": 1}
    fleet = fleet_of({"all": {"clients": 5000, "availability": wide, "dropout": wide}})
    assert np.mean(fleet.availability == 1) == pytest.approx(0.244, abs=0.02)  # 1 − Φ(ln 2)
    assert abs(np.corrcoef(fleet.availability, fleet.dropout)[0, 1]) < 0.05


@pytest.mark.parametrize(
    "tie", [{"by_label": [0.9, 0.9, 0.1]}, {"by_label": {2: 0.1}, "otherwise": 0.9}]
)
def test_a_clients_value_is_the_mean_over_its_rows(tie):
    keys = ("availability", "dropout", "seconds_per_step", "latency")
    fleet = labelled(dict.fromkeys(keys, tie))
    for values in (fleet.availability, fleet.dropout, fleet.devices.step, fleet.devices.latency):
        assert values.tolist() == [0.9, 0.1, pytest.approx(0.5)]


def test_speeds_by_label_take_units():
    fleet = labelled(
        {
            "seconds_per_row": {"by_label": {"0": "1m"}, "otherwise": "2s"},
            "bandwidth": {"by_label": [8, 8, 2]},
        }
    )
    assert fleet.devices.step == pytest.approx([182, 14, 4])
    assert fleet.devices.download == pytest.approx([1, 4, 1.6])


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_give_the_plain_mean(seed):
    rng = np.random.default_rng(seed)
    labels = {f"c{at}": [*rng.integers(0, 6, rng.integers(1, 9))] for at in range(30)}
    values = rng.random(6)
    fleet = labelled({"availability": {"by_label": values}}, labels)
    assert fleet.availability == pytest.approx([values[y].mean() for y in labels.values()])


def test_peak_hours_are_averaged_round_the_clock():
    gate = {"share": 0.5, "peak_hour": {"by_label": [23, 3, 11]}}
    fleet = labelled({"gates": {"g": gate}}, {"a": [0, 1], "b": [2], "c": [0, 2]})
    hours = np.arange(24)[:, None] * HOUR
    chances = [each.required["g"].chance(slice(None), hours) for each in fleet.gates.gated]
    assert np.hstack(chances).argmax(axis=0).tolist() == [1, 11, 11]


def test_classes_go_by_name_where_the_data_names_them(tmp_path):
    rows = [f"{site},{at},{kind}" for site, kind in ("ax", "by", "cz") for at in range(5)]
    (tmp_path / "t.csv").write_text("\n".join(["site,size,kind", *rows]))
    data = {"source": "table", "path": str(tmp_path / "t.csv")}
    data |= {"target": "kind", "client_column": "site"}

    def availability(values):
        segments = {"all": {"availability": {"by_label": values, "otherwise": 1}}}
        job, summary, _ = load_data(load_job({"rounds": 1, "data": data, "segments": segments}))
        return Fleet(job, summary.train_rows, labels=summary.labels).availability.tolist()

    assert availability({"y": 0.2, "2": 0.3}) == [1, 0.2, 0.3]
    with pytest.raises(InputError, match="given twice"):
        availability({"y": 0.2, "1": 0.3})
    with pytest.raises(InputError, match=r"by_label\.w: the data has no such class.*x, y, z"):
        availability({"w": 0.2})


@pytest.mark.parametrize(
    "keys", [{}, {"peak_hour": 3, "peak_share": 0.6}, {"spread": 1.5, "never": 0.1}]
)
def test_each_client_is_open_for_its_own_share_in_spells_of_one_length(keys):
    gate = {"share": [0, 0.1, 0.7, 0.8] * 500, "spell": "20m"} | keys
    segment = {"clients": 2000, "gates": {"g": gate}}
    is_open = sampled(segment, ["g"], np.arange(96) * DAY // 24)
    assert is_open.reshape(-1, 4).mean(axis=0) == pytest.approx([0, 0.1, 0.7, 0.8], abs=0.03)
    if not keys:
        owners, minutes = spells(segment, ["g"], 1)
        assert [minutes[owners % 4 == at].mean() for at in (1, 2, 3)] == pytest.approx(
            [20] * 3, rel=0.15
        )


@pytest.mark.parametrize("share", [0.001, 0.3, 0.85])
@pytest.mark.parametrize("keys", [{}, {"spread": 3, "never": 0.1, "peak_hour": 5}])
def test_a_list_of_equal_shares_is_the_gate_of_that_share(share, keys):
    one, each = (
        fleet_of({"all": {"clients": 9, "gates": {"g": keys | {"share": given}}}})
        .gates.gated[0]
        .required["g"]
        for given in (share, [share] * 9)
    )
    times = np.arange(5)[:, None] * 5 * HOUR
    assert each.chance(slice(None), times) == pytest.approx(one.chance(slice(None), times), 2e-3)
    assert each._shape.block == pytest.approx(one._shape.block, 2e-3)


def test_the_gate_cache_follows_each_clients_own_gate():
    hours = {"distribution": "normal", "mean": 0, "deviation": 4}
    gate = {"share": UNIFORM, "peak_hour": hours, "peak_share": 0.8}
    gates = fleet_of({"all": {"clients": 2500, "gates": {"g": gate}}}).gates
    process = gates.gated[0].required["g"]
    for time in np.cumsum(np.random.default_rng(0).integers(0, HOUR, 60)).tolist():
        assert (gates.open_at(time) == process.is_open(np.arange(2500), time)).all()


def test_a_preset_follows_shares_that_differ_by_client():
    gates = {name: {"share": [0.02, 0.97] * 1000} for name in ("charging", "unmetered")}
    segment = {"clients": 2000, "preset": "phone", "gates": gates}
    for name in gates:
        is_open = sampled(segment, [name], np.arange(48) * DAY // 24)
        assert is_open.reshape(-1, 2).mean(axis=0) == pytest.approx([0.02, 0.97], abs=0.015)


def test_a_hopeless_wait_names_the_clients_that_are_never_there():
    fleet = fleet_of({"all": {"clients": 3, "availability": [0, 0, 0.6]}})
    end = Wait(fleet, 2, SECOND, DAY, lambda: None).for_enough(1, 0)
    assert "availability is 0 for 2 of its 3 clients, and 0.2 on average" in end.reason


TIE = {"by_label": {"7": 0.1}, "otherwise": 0.9}
JOB = {
    "rounds": 1,
    "data": {"source": "digits"},
    "segments": {"all": {"clients": 2, "availability": TIE}},
}


def test_every_form_survives_job_toml():
    keys = {"dropout": [0.1, 0.2], "gates": {"g": {"share": UNIFORM, "peak_hour": TIE}}}
    job = load_job(JOB, {f"segments.all.{key}": value for key, value in keys.items()})
    assert load_job(tomllib.loads(job.as_toml())) == job


def test_an_override_changes_one_class_and_a_variant_replaces_all():
    changed = load_job(JOB, {"Segments.all.Availability.BY_LABEL.8": 0.2}).segments["all"]
    assert changed.availability.by_label == {"7": 0.1, "8": 0.2}
    listed = {"segments": {"all": {"availability": {"by_label": [0.5] * 10}}}}
    variant = JobSource.read(JOB | {"variants": {"v": listed}}).variant("v").checked()
    assert variant.segments["all"].availability.otherwise is None


def test_check_prints_the_eligible_share_of_a_tied_fleet(tmp_path):
    (tmp_path / "job.toml").write_text(load_job(JOB).as_toml())
    setting = "segments.all.availability={ by_label = { 7 = 0.25 }, otherwise = 0.25 }"
    assert "25.0%" in command("check", tmp_path / "job.toml", "--set", setting).output


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("availability", [0.5], "availability: lists 1 values for 2 clients"),
        ("dropout", [0.5, 2], "dropout: must be at most 1, not 2"),
        ("dropout", UNIFORM | {"high": 2}, "dropout.high: must be at most 1, not 2"),
        ("dropout", {"distribution": "normal", "mean": 0, "deviation": 1}, "can be negative"),
        ("dropout", {"by_label": [0.5] * 3}, "by_label: lists 3 values for 10 classes"),
        ("dropout", {"by_label": {"7": -1}}, "by_label.7: must be at least 0, not -1"),
        ("dropout", {"by_label": {"7": "2s"}}, "by_label.7: must be a number"),
        ("dropout", {"by_label": {"7": 1}}, "otherwise: is missing.*0, 1, 2, .* and 1 more"),
        ("dropout", TIE | {"by_label": {"10": 1}}, "no such class. They are 0 to 9"),
        ("dropout", TIE | {"by_label": [1] * 10}, "otherwise: does not apply"),
        ("dropout", {"otherwise": 1}, "by_label: needs a value for each class"),
        ("dropout", {"by_lable": [1]}, "Did you mean segments.all.dropout.by_label"),
        ("dropout", TIE | UNIFORM, "distribution: cannot go with by_label"),
        ("amount", TIE, "amount.by_label: unknown key"),
        ("bandwidth", TIE | {"otherwise": 0}, "otherwise: must be at least 1e-09"),
        ("gates.g", {"share": [0.5] * 3}, "gates.g.share: lists 3 values for 2 clients"),
        ("gates.g", {"share": 1, "peak_hour": [1]}, "peak_hour: lists 1 values for 2"),
        ("gates.g", {"share": 1, "peak_hour": TIE | {"otherwise": 25}}, "at most 24, not 25"),
        ("gates.g", {"share": TIE, "never": 0.2}, "share: must be at most 0.8"),
        ("gates.g", {"share": TIE, "peak_hour": 1, "peak_share": 0.4}, "middle share, 0.5"),
    ],
)
def test_a_wrong_value_is_refused_by_its_key(key, value, said):
    with pytest.raises(InputError, match=said):
        load_data(load_job(JOB, {f"segments.all.{key}": value}))


def test_data_with_no_classes_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"all\.availability\.by_label: .*quadratic data has none"):
        load_data(load_job(quadratic(JOB["segments"])))
    job = load_job(JOB | {"data": {"source": "python"}})
    with pytest.raises(InputError, match="it is a regression"):
        load_data(job, (np.ones((8, 2)), np.arange(8.0)))


def test_a_class_that_takes_no_time_could_stop_the_clock():
    speed = {"segments.all.seconds_per_step": TIE | {"otherwise": 0}}
    with pytest.raises(InputError, match="duration may never pass"):
        load_job(JOB, speed | {"rounds": None, "duration": "1h"})
