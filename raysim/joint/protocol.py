"""The order of the messages. The caller opens only descriptions, counts and scores.

An actor may take calls in any order. So a call here either takes an earlier one's result as an
argument, or is sent once that result has been opened.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from raysim.job.schema.joint import JointJob
from raysim.joint.sites.messages import Enrolment, Score, Size
from raysim.tabular.grid import folded
from raysim.util.errors import InputError, some_of, suggest
from raysim.vertical.messages import Description
from raysim.vertical.plan import check_listed
from raysim.vertical.protocol import Sites


@dataclass(frozen=True)
class Matched:
    """What the caller knows once the sites have matched their people."""

    job: JointJob  # with its label site and its task
    descriptions: dict[str, Description]
    enrolment: Enrolment
    sizes: dict[str, Size]


def match(job: JointJob, sites: Sites) -> Matched:
    """Leave every site with the same people, in the same order."""
    read = sites.open([sites.send(name, "read", job, name) for name in job.sites])
    descriptions = dict(zip(job.sites, read, strict=True))
    check_listed(job, descriptions)
    job = job.model_copy(update={"label_site": _label_site(job, descriptions)})

    recognised = []
    for other in job.others:
        reply = None
        if job.matching == "psi":
            reply = sites.send(other, "reblind", sites.send(job.label, "blind", other))
        hashes = sites.send(job.label, "hash", other, reply)
        recognised.append(sites.send(other, "recognise", hashes))
    (enrolment,) = sites.open([sites.send(job.label, "enrol", job.others, *recognised)])
    orders = {other: sites.send(job.label, "order", other) for other in job.others}
    sites.open([sites.send(other, "take_order", order) for other, order in orders.items()])

    job = job.model_copy(update={"task": enrolment.task})
    sizes = sites.open([sites.send(name, "prepare", job) for name in job.sites])
    return Matched(job, descriptions, enrolment, dict(zip(job.sites, sizes, strict=True)))


def start(job: JointJob, sites: Sites) -> None:
    sites.open([sites.send(name, "start") for name in job.sites])


def ask_for_outputs(sites: Sites, number: int, names: list[str]) -> dict[str, Any]:
    return {name: sites.send(name, "output", number) for name in names}


def train_on_batch(job: JointJob, sites: Sites, number: int, outputs: Mapping[str, Any]) -> Score:
    """The label site steps on these sealed outputs, and each of their sites on its gradient."""
    step = sites.send(job.label, "step", number, [*outputs], *outputs.values())
    score: Score = sites.open([step])[0]
    gradients = {name: sites.send(job.label, "gradient", name) for name in outputs}
    sites.open([sites.send(name, "learn", number, each) for name, each in gradients.items()])
    return score


def on_test_people(job: JointJob, sites: Sites, method: str, *arguments: Any) -> Any:
    """Call a method of the label site with every other site's output for the test people."""
    outputs = [sites.send(other, "test_output") for other in job.others]
    return sites.open([sites.send(job.label, method, *arguments, *outputs)])[0]


def _label_site(job: JointJob, sites: Mapping[str, Description]) -> str:
    target = folded(job.target)
    columns = {site: {*map(folded, each.kinds)} for site, each in sites.items()}
    holders = [site for site in sites if target in columns[site]]
    if not holders:
        if any(target in map(folded, each.empty) for each in sites.values()):
            raise InputError(f"target: the column {job.target!r} has no values.")
        hint = suggest(job.target, [name for each in sites.values() for name in each.kinds])[:300]
        raise InputError(f"target: no site has a column {job.target!r}, or keeps it. {hint}")
    if job.label_site is None and len(holders) > 1:
        raise InputError(
            f"label_site: is missing, and {job.target} is at {some_of(holders)}. Name the site "
            "whose values are the labels. The others' are then not used."
        )
    label = job.label_site or holders[0]
    if label not in holders:
        raise InputError(f"label_site: {label} has no {job.target}. It is at {some_of(holders)}.")
    for site in sites:
        if site != label and not columns[site] - {target}:
            raise InputError(f"sites.{site}: has no column with values to train on. Remove it.")
    return label
