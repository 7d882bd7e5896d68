from pathlib import Path

import numpy as np
import pytest

import raysim
from raysim import RunError
from tests.support import in_process, quadratic, resume_on, w

RULE = """
import raysim

class Picky(raysim.Rule):
    def upload(self, update, local):
        assert (update < 5).all(), "too far"
        return update
"""


@pytest.fixture
def picky():
    Path("mine.py").write_text(RULE)
    return {"algorithm.name": "mine.py:Picky"}


@pytest.mark.parametrize(
    ("rounds", "expected", "kept"),
    [(100, "Every client failed for 5 rounds in a row", 5), (2, "Every client that trained", 2)],
)
def test_a_run_stops_when_every_client_keeps_failing(simulate, picky, rounds, expected, kept):
    with pytest.raises(
        RunError, match=rf"(?s){expected}.*client 0, round {kept}: .*too far.*line 6"
    ):
        simulate(quadratic({"all": {"clients": 3, "target": 9.0}}, rounds=rounds), picky)
    run = raysim.load("run-0")
    assert (run.status, run.rounds["failed"].tolist(), w(run)) == ("failed", [3] * kept, 0)
    with pytest.raises(RunError, match="too far"):
        resume_on(in_process(1), run.path)


def test_a_small_cohorts_bad_luck_does_not_stop_it(simulate, picky):
    segments = {"bad": {"clients": 8, "target": 9.0}, "good": {"clients": 2, "target": 1.0}}
    run = simulate(quadratic(segments, rounds=60, round={"clients": 1}), picky)
    assert run.rounds["failed"].rolling(5).sum().max() == 5
    assert (run.status, w(run)) == ("finished", 1)


def test_a_loss_that_grows_without_end_is_divergence_and_a_large_one_is_not(simulate):
    # Each round multiplies the loss by (1 - 4)², and 0.5 × 9⁷ is the first above a million.
    with pytest.raises(RunError, match=r"diverged in round 8: a loss of 0.5 is now"):
        simulate(quadratic({"all": {"clients": 2, "target": 1.0}}, rounds=99), {"local.lr": 4.0})
    run = simulate(quadratic({"all": {"clients": 2, "target": 1e12}}, rounds=3), {"local.lr": 0.1})
    assert np.isclose(w(run), 1e12 * (1 - 0.9**3))
