"""The audit on logs that are written by hand, with no job, fleet or engine."""

import numpy as np
import pytest

from raysim.audit.audit import Audit, ClientTable
from raysim.schedule.log import Outcome, RoundLog


class NoTracer:
    def add(self, log):
        pass

    def influence(self):
        return np.full(2, np.nan)


def log(number, eligible, clients, outcomes, weights):
    ones = np.ones(len(clients), np.int64)
    return RoundLog(
        number=number,
        start=number,
        length=1,
        deadline=1,
        present=np.array(eligible),
        eligible=np.array(eligible),
        clients=np.array(clients),
        outcome=np.array(outcomes),
        staleness=0 * ones,
        steps_assigned=ones,
        steps_done=ones,
        worked=ones,
        needed=ones,
        weight=np.array(weights, float),
        progress=1.0 * ones,
    )


def test_two_rounds_worked_by_hand():
    clients = ClientTable(rows=np.array([10, 10, 20]), segment=np.array([0, 0, 1]))
    logs = [
        log(1, [0, 1, 2], [0, 1, 2], [Outcome.COMPLETE] * 2 + [Outcome.LATE], [0.5, 0.5, 0]),
        log(2, [0, 1], [0, 1], [Outcome.COMPLETE, Outcome.DROPPED], [1, 0]),
    ]
    audit = Audit(clients, NoTracer()).over(logs)
    of_clients, of_segments = audit.of_clients(), audit.of_segments()
    assert of_clients["after_gates"] == pytest.approx([3 / 8, 3 / 8, 2 / 8])
    assert of_clients["after_dropout"] == pytest.approx([3 / 6, 1 / 6, 2 / 6])
    assert of_clients["after_deadline"] == pytest.approx([3 / 4, 1 / 4, 0])
    assert of_segments["fair_share"].tolist() == [0.5, 0.5]
    assert of_segments["after_work"].tolist() == [1, 0]
    assert of_segments["never_heard"].tolist() == [0, 1]
