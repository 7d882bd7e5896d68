"""The rounds so far, and the tables that are counted from them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysim.fleet.ticks import SECOND
from raysim.joint.batches import Batches
from raysim.joint.protocol import Matched
from raysim.joint.results.tables import CAUSES
from raysim.joint.sites.messages import BYTES_PER_VALUE, Score
from raysim.joint.timeline import JointRoundLog, learners

Row = dict[str, Any]


@dataclass
class History:
    logs: list[JointRoundLog] = field(default_factory=list)
    train_losses: dict[int, float] = field(default_factory=dict)  # by round
    scores: dict[int, Score] = field(default_factory=dict)  # by round, on the test people

    @property
    def last(self) -> JointRoundLog | None:
        return self.logs[-1] if self.logs else None


def test_columns(score: Score | None) -> Row:
    return {"test_loss": score.loss, "test_accuracy": score.accuracy} if score else {}


def round_rows(matched: Matched, history: History, final: Score | None) -> Iterator[Row]:
    job, batches = matched.job, Batches(matched.job, matched.enrolment.train)
    for log in history.logs:
        yield {
            "round": log.number,
            "start": log.start / SECOND,
            "end": log.end / SECOND,
            "waited": log.waited / SECOND,
            "people": len(batches.of(log.number)),
            "heard": [*log.outcomes.values()].count("complete"),
            "trained": bool(learners(job, log.outcomes)),
            "train_loss": history.train_losses.get(log.number),
        } | test_columns(history.scores.get(log.number, final if log is history.last else None))


def attendance_rows(matched: Matched, history: History) -> Iterator[Row]:
    for log in history.logs:
        learnt = learners(matched.job, log.outcomes)
        for site in matched.job.sites:
            yield {
                "round": log.number,
                "site": site,
                "outcome": log.outcomes[site],
                "seconds": log.worked[site] / SECOND if site in log.worked else None,
                "learnt": site in learnt,
            }


def site_rows(matched: Matched, history: History) -> dict[str, Row]:
    """The part of the audit that needs no model."""
    job, people = matched.job, matched.enrolment.train
    batches = Batches(job, people)
    seen = {site: np.zeros(people, bool) for site in job.sites}
    steps, sent, received = Counter[str](), Counter[str](), Counter[str]()
    for log in history.logs:
        batch, learnt = batches.of(log.number), learners(job, log.outcomes)
        size = len(batch) * job.model.outputs * BYTES_PER_VALUE
        steps.update(learnt)
        for site in learnt:
            seen[site][batch] = True
        for site in job.others:
            output, gradient = size * (log.outcomes[site] == "complete"), size * (site in learnt)
            sent.update({site: output, job.label: gradient})
            received.update({site: gradient, job.label: output})
    rows = {}
    for site in job.sites:
        outcomes = Counter(log.outcomes[site] for log in history.logs)
        rows[site] = {
            "site": site,
            "has_labels": site == job.label,
            "people": matched.descriptions[site].people,
            "inputs": matched.sizes[site].inputs,
            "heard": outcomes["complete"],
            **{cause: outcomes[cause] for cause in CAUSES},
            "held_up": sum(site in log.held_up for log in history.logs),
            "steps": steps[site],
            "people_missed": int((~seen[site]).sum()),
            "bytes_sent": sent[site],
            "bytes_received": received[site],
        }
    return rows
