"""What leaves a site is what docs/vertical.md lists."""

import dataclasses
import hashlib
import pickle
import re
import struct

import pyarrow as pa
import pytest

from tests.support import MATCHINGS, ROOT
from tests.vertical.sites import SitesHere, complete, related, split

SECTION = (ROOT / "docs/vertical.md").read_text().split("## What leaves a site")[1].split("\n#")[0]
LISTED = {
    name: (receiver, set(re.findall(r"`(\w+)`", fields)))
    for name, receiver, fields in re.findall(r"^\| `(\w+)` \| (.*?) \| (.*) \|$", SECTION, re.M)
}
TABLES = split(related(60), ["x", "y"], ["x", "z", "label"])


def fields_of(message):
    for field in dataclasses.fields(message):
        yield field.name
        value = getattr(message, field.name)
        for inner in value if isinstance(value, list) else [value]:
            if dataclasses.is_dataclass(inner):
                yield from fields_of(inner)


@pytest.fixture(params=MATCHINGS)
def traffic(request):
    complete(TABLES, sites=(sites := SitesHere()), matching=request.param, neighbours=1)
    sites.is_private = request.param == "psi"
    return sites


def sent(traffic, site, kind):
    (message,) = (each for by, each in traffic.sent if (by, type(each).__name__) == (site, kind))
    return message


def test_the_messages_and_their_fields_are_those_listed(traffic):
    seen = {type(each).__name__: {*fields_of(each)} for _, each in traffic.sent}
    unused = () if traffic.is_private else ("Blinded", "Reblinded")
    assert seen == {name: fields for name, (_, fields) in LISTED.items() if name not in unused}


def test_the_caller_opens_only_what_is_listed_for_it(traffic):
    opened = {type(each).__name__ for each in traffic.opened}
    assert opened == {name for name, (receiver, _) in LISTED.items() if receiver == "The caller"}


def test_no_identifier_leaves_plain_or_with_no_salt(traffic):
    wire = pickle.dumps(traffic.sent)
    assert b"person-" not in wire
    assert hashlib.sha256(b"person-30").digest() not in wire
    assert sent(traffic, "a", "Hashes").salt != sent(traffic, "b", "Hashes").salt


def test_after_a_private_intersection_only_common_people_are_hashed(traffic):
    digests = sent(traffic, "a", "Hashes").digests
    assert len(digests) == (20 if traffic.is_private else 40)
    assert digests == sorted(digests)


def test_the_values_that_leave_are_those_listed_and_no_others(traffic):
    a, b = TABLES["a"], TABLES["b"]
    wire = pickle.dumps([each for site, each in traffic.sent if site == "a"])

    def leaving(column):
        return {row for row, value in a[column].items() if struct.pack("d", value) in wire}

    strangers, common = {*range(20)}, {*range(20, 40)}
    copied = {(a.x - x).abs().idxmin() for x in b.x[20:]}
    assert leaving("x") == strangers
    assert leaving("y") == common | copied != strangers | common
    assert sent(traffic, "a", "Question").shared["x"].to_pylist() != a.x[:20].tolist()


def test_a_table_that_leaves_has_only_the_columns_that_its_message_is_for():
    tables = TABLES | {"c": related(60)[::2][["id", "x", "z", "noise"]]}
    complete(tables, sites=(sites := SitesHere()))
    left = {}
    for site, message in sites.sent:
        for table in (each for each in vars(message).values() if isinstance(each, pa.Table)):
            left.setdefault((site, type(message).__name__), []).append(" ".join(table.column_names))
    assert {key: sorted(columns) for key, columns in left.items()} == {
        ("a", "Question"): ["x", "x"],
        ("b", "Question"): ["x", "x z"],
        ("c", "Question"): ["x", "x z"],
        ("a", "Block"): ["y", "y"],
        ("b", "Block"): ["label", "z label"],
        ("c", "Block"): ["noise", "z noise"],
        ("a", "Answer"): ["y", "y"],
        ("b", "Answer"): ["label", "z label"],
        ("c", "Answer"): ["noise", "noise"],
    }
