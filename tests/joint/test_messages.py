"""What leaves a site is what docs/joint.md lists, and the page has every key and column."""

import dataclasses
import pickle
import re
import struct
from unittest import mock

import numpy as np
import pytest

from raysim.job.schema.joint import JointJob, JointSiteKeys
from raysim.joint.results.tables import PREDICTED, SCHEMAS
from raysim.joint.sites.networks import Top
from raysim.vertical.in_process import InProcessSites
from tests.joint.federation import UNRELIABLE, job, people, tables_of, train
from tests.support import ROOT, needs_psi

PAGE = (ROOT / "docs/joint.md").read_text()
SECTION = PAGE.split("## What leaves a site")[1].split("\n#")[0]
LISTED = {
    name: (sender, receiver, set(re.findall(r"`(\w+)`", fields)))
    for name, sender, receiver, fields in re.findall(
        r"^\| `(\w+)` \| (.*?) \| (.*?) \| (.*) \|$", SECTION, re.M
    )
}


def traffic(keys, changes=None):
    """The run; each message as (sender, method, message); and each as (receiver, message)."""
    sent, delivered = [], []

    class Watched(InProcessSites):
        def send(self, site, method, *arguments):
            delivered.extend((site, each) for each in arguments if type(each).__name__ in LISTED)
            if (result := super().send(site, method, *arguments)) is not None:
                sent.append((site, method, result))
            return result

        def open(self, sealed):
            delivered.extend(("caller", each) for each in sealed if each is not None)
            return super().open(sealed)

    with mock.patch("raysim.experiment.joint.commands.InProcessSites", Watched):
        return train(keys, changes), sent, delivered


@needs_psi
def test_the_messages_their_fields_and_their_routes_are_those_listed():
    _, sent, delivered = traffic(job(matching="psi", compare=["absences"]), UNRELIABLE)
    parties = {
        frozenset({"clinic"}): "Label site",
        frozenset({"lab", "scan"}): "Other sites",
        frozenset({"clinic", "lab", "scan"}): "Every site",
        frozenset({"caller"}): "Caller",
    }
    seen = {}
    for kind in {type(message) for *_, message in sent}:
        senders = frozenset(site for site, _, message in sent if type(message) is kind)
        receivers = frozenset(site for site, message in delivered if type(message) is kind)
        fields = {field.name for field in dataclasses.fields(kind)}
        seen[kind.__name__] = parties[senders], parties[receivers], fields
    assert seen == LISTED


def test_no_identifier_cell_or_class_name_leaves():
    frame = people()
    wire = pickle.dumps(traffic(job())[1])
    assert [word for word in (b"person-", b"north", b"severe") if word in wire] == []
    cells = frame[["age", "a", "b", "c"]].stack().dropna()
    assert not any(struct.pack(form, cell) in wire for cell in cells for form in ("<d", ">d", "<f"))


def test_the_audits_bytes_are_those_of_the_outputs_and_gradients_that_were_sent():
    run, sent, _ = traffic(job(), UNRELIABLE | {"sites.clinic.dropout": 0})
    for site, counted in zip(run.sites["site"], run.sites["bytes_sent"], strict=True):
        own = [each for by, method, each in sent if by == site and method in ("output", "gradient")]
        assert sum(each.values.nbytes for each in own) == counted > 0


def test_one_gradient_shows_which_people_have_the_same_of_two_classes():
    frame = people().assign(ill=lambda frame: frame.amount > frame.amount.median())
    keys = job("ill", tables_of(frame, "ill"), rounds=1, model={"top": []})
    labels = []
    real = Top.backward

    def noting(top, outputs, batch):
        labels.extend(top._targets.train[batch])
        return real(top, outputs, batch)

    with mock.patch.object(Top, "backward", noting):
        gradient = next(each for _, method, each in traffic(keys)[1] if method == "gradient").values
    assert len({*labels}) == 2
    assert (gradient @ gradient[0] > 0).tolist() == (np.array(labels) == labels[0]).tolist()


@pytest.mark.parametrize("table", [*SCHEMAS, "predictions"])
def test_every_column_is_documented(table):
    (row,) = re.findall(rf"^\| `{table}` \|.*", PAGE.split("## Results")[1], re.M)
    text = (
        PAGE.split("## The audit")[1].split("\n## ")[0]
        + PAGE.split("| Outcome |")[1].split("\n\n")[0]
        if table == "sites"
        else row
    )
    names = SCHEMAS[table].names if table in SCHEMAS else PREDICTED
    assert [name for name in names if f"`{name}`" not in text] == []


def test_every_key_is_documented():
    section = PAGE.split("## Keys")[1].split("\n## ")[0]
    keys = {*JointSiteKeys.model_fields}
    for key, field in JointJob.model_fields.items():
        inner = getattr(field.annotation, "model_fields", None)
        keys |= {f"{key}.{each}" for each in inner} if inner else {key}
    assert keys - {*re.findall(r"`([\w.]+)`", section)} == {"sites"}
