import functools
import operator
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysim import InputError
from raysim.job.load import bundled_jobs, load_job
from raysim.job.overrides import parse_settings
from raysim.job.schema.cluster import load_resources

HOSPITALS = bundled_jobs()["hospitals"].read_text()
GATE = "segments.rural.gates.idle"
SPEED = "segments.rural.seconds_per_step"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("round.dedline=3", "round.dedline: unknown key. Did you mean round.deadline?"),
        ("round.dedline=none", "Did you mean round.deadline?"),
        ("deadline=3", "deadline: unknown key. Did you mean round.deadline?"),
        ("Rouds=3", "Did you mean rounds?"),
        ("local.learning_rate=1", "Did you mean local.lr?"),
        ("round.dropout=0.1", "Did you mean model.lora.dropout or segments.NAME.dropout?"),
        (f"{GATE}.shar=0.1", f"Did you mean {GATE}.share?"),
        (f"{SPEED}.sigm=1", f"Did you mean {SPEED}.sigma?"),
        ("segments.rurl.dropout=0", "no such segment. Did you mean segments.rural?"),
        (
            "algorithm.name=fedavgg",
            'algorithm.name: "fedavgg" is not a choice. Did you mean fedavg',
        ),
        ("algorithm.weighting=sample", "Did you mean samples?"),
        ("data.source=fashion", "Did you mean fashion-mnist?"),
        ("round.stragglers=zzz", "Choose from: drop, partial, carry."),
        ("rounds=2.5", "rounds: must be a whole number, not 2.5."),
        ("rounds=true", "rounds: must be a whole number, not true."),
        ('rounds="3"', "Remove the quotes."),
        ("rounds=0", "rounds: must be at least 1, not 0."),
        ("rounds=none", "rounds: is missing."),
        ("round=3", "round: must be a table"),
        ("rounds.x=3", "rounds is a value"),
        ("local.lr=nan", "local.lr: must be a finite number"),
        ("local.lr=-1", "local.lr: must be above 0"),
        ("local.batch_size=ful", 'must be a whole number or "all"'),
        ("local.steps=5", "local.steps: contradicts local.epochs"),
        ("round.deadline=2 minutes", "round.deadline: '2 minutes' is not a duration"),
        ("round.deadline=-5s", "round.deadline: must be above 0"),
        ("round.over_select=0.5", "round.over_select: must be at least 1"),
        ("round.clients=none", "round.over_select: needs round.clients"),
        ("round.clients=101", "round.clients: must be at most the fleet's 100"),
        ("round.min_clients=101", "round.min_clients: must be at most the fleet's 100"),
        ("round.min_clients=11", "round.min_clients: must be at most round.clients, 10"),
        ("round.require=[chargin]", "no segment has a gate 'chargin'. Did you mean charging?"),
        ("segments.rural.require=idel", "segments.rural.require: this segment has no gate"),
        ("segments.rural.dropout=10", "segments.rural.dropout: must be at most 1, not 10."),
        ("segments.rural.clients=20000000", "past the limit, 10,000,000"),
        ("segments.rural.labels=[10]", "segments.rural.labels: the labels of digits are 0 to 9"),
        ("segments.rural.target=1", 'segments.rural.target: does not apply to source "digits"'),
        (f"{SPEED}=[1,2]", f"{SPEED}: lists 2 values for 30 clients"),
        (f"{SPEED}=-1", f"{SPEED}: must be at least 0"),
        (f"{SPEED}.sigma=none", f"{SPEED}.sigma: is missing"),
        (f'{SPEED}={{distribution="uniform",low=-1,high=1}}', f"{SPEED}.low: must be at least 0"),
        (f"{GATE}.peak_share=0.1", f"{GATE}.peak_share: must be from share"),
        (f"{GATE}.never=0.5", f"{GATE}.share: must be at most 0.5"),
        ("data.alpha=0.1", 'or set data.partition = "dirichlet"'),
        ("data.path=nowhere", "nowhere does not exist"),
        ("model.kind=linear", "model.hidden: applies only to"),
        ("deadline", "write KEY=VALUE"),
        ("round..deadline=1", "is not a dotted key"),
    ],
)
def test_a_bad_key_or_value_is_named_with_its_fix(setting, expected):
    with pytest.raises(InputError) as refusal:
        load_job("phones", parse_settings([setting]))
    assert expected in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("0.5", 0.5), ("90s", 90), ("2m", 120), ("1.5h", 5400), ("7d", 604800)],
)
def test_durations_take_units(text, seconds):
    assert load_job("phones", parse_settings([f"round.deadline={text}"])).round.deadline == seconds


def test_none_removes_a_key_so_that_its_default_applies():
    changes = ["round.deadline=none", "local.epochs=none", "local.steps=4", "local.lr=none"]
    job = load_job("phones", parse_settings([*changes, "server.lr=none"]))
    assert (job.round.deadline, job.local.steps, job.local.lr, job.server.lr) == (None, 4, 0.05, 1)


def test_overrides_take_numpy_values_and_quoted_names():
    job = load_job("hospitals", {"rounds": np.int64(3), 'segments."St. Mary".clients': 2})
    assert (job.rounds, job.segments["St. Mary"].clients) == (3, 2)


@pytest.mark.parametrize("name", bundled_jobs())
def test_the_resolved_job_loads_as_itself(name):
    job = load_job(name, {"data.path": __file__} if name == "keyboard" else {})
    assert load_job(tomllib.loads(job.as_toml())) == job


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_job_saved_on_windows_is_the_same_job(encoding):
    text = HOSPITALS.replace("segments.H1", 'segments."Zürich"').replace("\n", "\r\n")
    Path("job.toml").write_bytes(text.encode(encoding))
    assert load_job("job.toml").segments["Zürich"].rows == 800


def test_paths_are_relative_to_the_job_file(tmp_path):
    (tmp_path / "study" / "images").mkdir(parents=True)
    text = 'rounds = 1\ndata = {source = "mnist", path = "images"}\nsegments.all.clients = 2'
    Path("study/job.toml").write_text(text)
    assert load_job("study/job.toml").data.path == str(tmp_path / "study" / "images")
    with pytest.raises(InputError, match=r"data\.path: .* Did you mean images\?"):
        load_job("study/job.toml", {"data.path": "imges"})


def test_a_missing_or_broken_file_is_named():
    with pytest.raises(InputError, match=r"phone: no such job .* Did you mean phones\?"):
        load_job("phone")
    Path("job.toml").write_text("seed = 0\nclock = wall\n")
    with pytest.raises(InputError, match=r"job\.toml: is not valid TOML: .*line 2"):
        load_job("job.toml")


def _keys(table, prefix=""):
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


SCALARS = st.one_of(st.integers(), st.floats(), st.booleans(), st.text(max_size=4), st.none())
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=3), SCALARS)


def _job_or_message(name, overrides):
    try:
        return load_job(name, overrides)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("name", ["phones", "hospitals"])
@settings(max_examples=300)
@given(data=st.data(), value=VALUES)
def test_any_value_is_kept_or_refused_by_a_message_that_names_its_key(name, data, value):
    key = data.draw(st.sampled_from(list(_keys(load_job(name).as_dict()))))
    result = _job_or_message(name, {key: value})
    if isinstance(result, str):
        message = re.fullmatch(rf"(?:{name}(?:, as overridden)?: )?((?s:.+?)): (.+[.?])", result)
        assert message, result
        blamed, problem = message.groups()
        # Where two keys contradict each other, one is blamed and the problem names the other.
        is_other = re.search(rf"\b{key.rpartition('.')[2]}\b", problem)
        assert f"{blamed}.".startswith(f"{key}.") or is_other, result
        assert not re.search(r"Input should|Value error|pydantic", problem), result
    else:
        assert load_job(result.as_dict()) == result
        if isinstance(value, int | float):
            kept = functools.reduce(operator.getitem, key.split("."), result.as_dict())
            assert kept in (value, [value])


def test_cluster_files_and_the_actors_flag_are_checked():
    Path("gpu.toml").write_text("actors = 4\ngpus_per_actor = 0.25")
    assert load_resources("gpu.toml", None).actors == 4
    assert load_resources("gpu.toml", "2").actors == 2
    with pytest.raises(InputError, match=r"--actors: .* Did you mean per-client\?"):
        load_resources(None, "per_client")
    Path("gpu.toml").write_text("gpu_per_actor = 0.25")
    with pytest.raises(InputError, match=r"gpu\.toml: .* Did you mean gpus_per_actor\?"):
        load_resources("gpu.toml", None)


def test_the_remedies_are_measured_on_the_phones_job():
    assert load_job("remedies", {"variants": None}) == load_job("phones", {"audit.twins": []})
