"""Real actors are killed, frozen and made to hang in the middle of a run."""

import functools
import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import raysim
from raysim import RunError
from raysim.cluster.backend import RayBackend
from raysim.job.schema.cluster import Resources
from tests.cluster import faults
from tests.cluster.fault_targets import Target
from tests.experiment.test_resume import CASES, JOB
from tests.support import assert_same_results, quadratic, resume_on, run_on, w

# A rule that changes nothing, and signals an actor's process once, when a round reaches a hook.
SABOTEUR = """
import json, os, signal, time
from dataclasses import dataclass
from pathlib import Path
import raysim

@dataclass(frozen=True)
class Saboteur(raysim.Rule):
    orders: str
    linear = False

    def upload(self, update, local):
        orders = Path(self.orders, str(local.number))
        try:
            actor, what = json.loads(orders.read_text())
            if what != "always":
                orders.unlink()
        except FileNotFoundError:
            return update
        if what == "sleep":
            time.sleep(1000)
        actors = json.loads(Path(self.orders, "../out/run.json").read_text())["actors"]
        pid = os.getpid() if actor is None else actors[actor]["pid"]
        os.kill(pid, signal.SIGKILL if what == "always" else what)
        return update
"""


@pytest.fixture(scope="module")
def watchful(shared_ray):
    resources = Resources(actors=2, cpus_per_actor=1, checkpoint_every=0.02, hang_timeout=8)
    with RayBackend(resources) as backend:
        yield backend


@pytest.fixture
def sabotaged(tmp_path):
    Path("saboteur.py").write_text(SABOTEUR)
    Path("orders").mkdir()

    def changes(keys, orders):
        for number, order in orders.items():
            Path("orders", str(number)).write_text(json.dumps(order))
        algorithm = keys.get("algorithm", {"name": []})
        names = [*np.ravel(algorithm["name"]), "saboteur.py:Saboteur"]
        return keys | {"algorithm": algorithm | {"name": names, "orders": str(tmp_path / "orders")}}

    return changes


@pytest.mark.parametrize(
    ("method", "order", "expected"),
    [
        ("scaffold", (1, signal.SIGKILL), "A client actor was lost .* killed"),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [
                ("fedbuff", (0, signal.SIGKILL), "The driver actor was lost"),
                ("scaffold", (0, signal.SIGSTOP), "The driver actor .* did not answer"),
                ("fedbuff", (2, signal.SIGSTOP), "A client actor .* did not answer"),
                ("scaffold", (None, "sleep"), "took no step for 8 s"),
            ]
        ),
    ],
)
def test_the_virtual_clock_loses_nothing_with_an_actor(
    watchful, sabotaged, method, order, expected
):
    changes = CASES[method] | {"rounds": 40}
    undisturbed = run_on(watchful, JOB, sabotaged(changes, {}), Path("calm"))
    run = run_on(watchful, JOB, sabotaged(changes, {25: order}), Path("out"))
    (loss,) = run.info["losses"]
    assert re.search(expected, loss)
    assert_same_results(run, undisturbed)


@pytest.mark.parametrize(
    ("method", "fault", "deadline"),
    [
        ("scaffold", signal.SIGKILL, None),
        pytest.param("fedbuff", signal.SIGKILL, None, marks=pytest.mark.slow),
        pytest.param("scaffold", signal.SIGSTOP, 200, marks=pytest.mark.slow),
    ],
)
def test_on_the_wall_clock_lost_clients_fail_and_come_back(
    watchful, sabotaged, method, fault, deadline
):
    segments = {"all": {"clients": 4, "target": [1.0, 2.0, 3.0, 6.0]}}
    job = quadratic(
        segments, rounds=40, clock="wall", time_scale=0.01, local={"lr": 0.3, "steps": 2}
    )
    changes = {"algorithm": {"name": method} | ({"buffer": 4} if method == "fedbuff" else {})}
    changes["round.deadline"] = deadline
    run = run_on(watchful, job, sabotaged(changes, {10: (None, fault)}), Path("out"))
    failed = run.updates[run.updates["outcome"] == "failed"]
    assert run.rounds["round"].tolist() == list(range(1, 41))
    assert not run.rounds["late"].any()
    assert set(failed["error"]) == {"Its actor was lost."}
    assert set(failed["client"]) <= {0, 2} or set(failed["client"]) <= {1, 3}
    assert set(failed["round"]) <= {10, 11, 12}
    assert set(run.updates.query("round > 30 and outcome == 'complete'")["client"]) == {0, 1, 2, 3}
    if method == "scaffold":  # With a control lost or doubled it would settle elsewhere.
        assert w(run) == pytest.approx(3, abs=1e-4)
    longer = resume_on(watchful, run.path, {"rounds": 45})
    assert longer.rounds["accepted"].tolist()[40:] == [4] * 5
    assert longer.rounds["start"][40] == run.rounds["end"][39]


@pytest.mark.slow
def test_code_that_always_kills_its_actor_ends_the_run(watchful, sabotaged):
    with pytest.raises(RunError, match="5 lost processes with the run getting no further"):
        run_on(watchful, JOB, sabotaged({}, {3: (None, "always")}), Path("out"))
    assert raysim.load("out").rounds["round"].tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "kinds", "rounds"),
    [
        (["scaffold", "carried"], faults.RUN_FAULTS, 600),
        (["schedules"], faults.SWEEP_FAULTS, 3000),
    ],
    ids=["runs", "a sweep"],
)
def test_faults_at_random_moments_of_the_command_change_nothing(tmp_path, names, kinds, rounds):
    here = functools.partial(Target, tmp_path)
    injected, matched = faults.campaign(here, names, kinds, 4, rounds, seed=0)
    assert {name for name, _ in injected} == {*names}
    assert matched == injected
