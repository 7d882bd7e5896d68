from pathlib import Path

import numpy as np
import pytest

from raysim import InputError
from raysim.data.load import load_data
from raysim.job.load import load_job

NAMES = ["site10", "7", "site2", "007"]


def job(segments, names=NAMES, homes=None, **data):
    """Ten rows a client. A row's feature is 100 × its client's place in NAMES, plus its own."""
    x = np.concatenate([100 * NAMES.index(name) + np.arange(10) for name in names])
    extra = {"segment": np.repeat(homes, 10)} if homes else {}
    np.savez("rows.npz", x=x, y=x % 2, client=np.repeat(names, 10), **extra)
    return {"rounds": 1, "data": {"source": "npz", "path": "rows.npz"} | data, "segments": segments}


def seated(*arguments, **keys):
    sized, data_summary, shards = load_data(load_job(job(*arguments, **keys)))
    owners = [NAMES[int(value) // 100] for value in shards.train.x.ravel()]
    assert owners == np.repeat(data_summary.names, 8).tolist()
    names = iter(data_summary.names)
    return {name: [next(names) for _ in range(s.clients)] for name, s in sized.segments.items()}


def test_with_no_segments_everyone_is_in_one_in_natural_order():
    assert seated({}) == {"all": ["007", "7", "site2", "site10"]}


def test_members_are_seated_first_then_numbers_then_the_rest():
    segments = {"rest": {}, "some": {"clients": 1}, "chosen": {"members": ["site10", "007"]}}
    assert seated(segments) == {"rest": ["site2"], "some": ["7"], "chosen": ["site10", "007"]}


def test_the_data_may_give_the_segments():
    expected = {"west": ["7", "site10"], "east": ["007", "site2"]}
    assert seated({"west": {}}, homes=["west", "west", "east", "east"]) == expected


@pytest.mark.parametrize(
    ("segments", "keys", "expected"),
    [
        ({"a": {"members": ["site22"]}, "b": {}}, {}, "no client 'site22'. Did you mean site2"),
        ({"a": {"members": ["7"]}, "b": {"members": ["7"]}}, {}, "'7' is listed twice"),
        (
            {"a": {"clients": 3}},
            {},
            "1 of the data's 4 clients are in no segment, such as 'site10'",
        ),
        ({"a": {"clients": 5}}, {}, "only 4 of the data's 4"),
        ({"a": {}, "b": {}}, {}, "segments.b: only 0"),
        ({}, {"partition": "dirichlet"}, "data.partition: this data already assigns each row"),
        ({"a": {"amount": 2}}, {}, "segments.a.amount: this data already assigns each row"),
        ({"wets": {}}, {"homes": ["west"] * 4}, "Did you mean west"),
        ({"a": {"clients": 3}}, {"homes": ["a"] * 4}, "is 3, and the data has 4"),
        ({"a": {"members": ["7"]}}, {"homes": ["a"] * 4}, "the data gives the segments"),
    ],
)
def test_segments_that_do_not_fit_the_data_are_refused(segments, keys, expected):
    with pytest.raises(InputError, match=expected):
        seated(segments, **keys)


def test_a_clients_test_rows_do_not_depend_on_the_others():
    def held_out(segments, names):
        x = load_data(load_job(job(segments, names, test_fraction=0.5)))[2].test.x.ravel()
        return sorted(x[x // 100 == 2])

    alone = held_out({}, ["site2"])
    assert len(alone) == 5
    assert held_out({"a": {"members": ["site10"]}, "b": {}}, NAMES) == alone


def traced(ends):
    lines = [f"{name},0,{end}" for name, end in ends.items()]
    Path("trace.csv").write_text("\n".join(["client,start,end", *lines]))
    segments = {"all": {"trace": {"path": "trace.csv", "format": "intervals"}}}
    return job(segments) | {"rounds": 4, "round": {"interval": 10}, "local": {"steps": 1}}


def test_a_trace_goes_to_clients_by_name(plan):
    clients = plan(traced({"site2": 5, "7": 15, "site10": 25, "007": 35})).clients
    rounds = dict(zip(clients.name, clients.eligible, strict=True))
    assert rounds == {"site2": 1, "7": 2, "site10": 3, "007": 4}


def test_a_trace_that_names_only_some_clients_is_refused(plan):
    with pytest.raises(InputError, match=r"trace\.csv: .* but not 007"):
        plan(traced({"site2": 5, "7": 15, "site10": 25}))
