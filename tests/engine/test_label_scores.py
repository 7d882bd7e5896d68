"""Each class's accuracy and the worst clients', against a plain count."""

import numpy as np
import pytest

from raysim.engine.client.host import Host
from raysim.engine.evaluation.scores import Scoreboard, joined
from raysim.engine.messages import Scores, Weights
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from tests.support import quadratic

DATA = {"source": "digits", "partition": "dirichlet", "alpha": 0.5}
SEGMENT = np.repeat([0, 1], [3, 18])
PARAMETERS = np.random.default_rng(0).normal(size=650).astype(np.float32)


def scored(hosts, **keys):
    segments = {"few": {"clients": 3}, "many": {"clients": 18}}
    job = {"rounds": 1, "data": DATA, "model": {"kind": "linear"}, "segments": segments}
    made = prepare(load_job(job | keys))
    parts = []
    for first in range(hosts):
        own = np.arange(first, 21, hosts)
        host = Host(made.job, made.data_summary, made.shards, own, "cpu", made.model_spec)
        parts.append(host.evaluate(Weights(PARAMETERS, np.empty(0))))
    board = Scoreboard(made.setup(), SEGMENT)
    board.scores = joined(parts)
    return made, board


@pytest.mark.parametrize("evaluate", [{}, {"sample": 4}])
def test_each_class_is_scored_on_its_rows_however_clients_are_hosted(evaluate):
    made, board = scored(1, evaluate=evaluate)
    clients, test_rows = board.scores.clients, made.data_summary.test_rows
    rows = made.shards.rows("test", clients).copied()
    x = rows.x.reshape(len(rows.y), -1)
    is_right = (x @ PARAMETERS[:640].reshape(10, 64).T + PARAMETERS[640:]).argmax(1) == rows.y
    seen = np.bincount(SEGMENT[clients], rows.counts)
    weight = np.repeat((np.bincount(SEGMENT, test_rows) / seen)[SEGMENT[clients]], rows.counts)
    expected = [np.average(is_right[rows.y == c], weights=weight[rows.y == c]) for c in range(10)]
    assert 0 < is_right.mean() < 1
    assert board.of_labels(11) == pytest.approx([*expected, np.nan], nan_ok=True)
    assert scored(4, evaluate=evaluate)[1].of_labels(10).tolist() == board.of_labels(10).tolist()


def test_the_worst_tenth_is_rounded_up_and_nothing_scored_is_nan():
    board = Scoreboard(prepare(load_job(quadratic({"a": {"clients": 21}}))).setup(), 0 * SEGMENT)
    assert np.isnan([*board.worst().values(), *board.of_labels(2)]).all()
    board.scores = Scores(np.arange(21), {"accuracy": np.full(21, np.nan)})
    assert np.isnan([*board.worst().values(), *board.of_labels(2)]).all()
    board.scores = Scores(np.arange(21), {"accuracy": np.arange(21, 0, -1) / 100})
    assert board.worst() == pytest.approx(
        {"worst_client_accuracy": 0.01, "worst_tenth_accuracy": 0.02}
    )
