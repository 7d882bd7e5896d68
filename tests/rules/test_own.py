"""A user's own rule and selector, as the docs show them."""

import shutil
from pathlib import Path

import pytest

import raysim
from raysim.experiment import run as runner
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from tests.docs.pages import EXAMPLES
from tests.support import VIRTUAL, quadratic, w

MINE = VIRTUAL | {"algorithm.name": "code/mine.py:Anchor", "algorithm.strength": 0.5}


@pytest.fixture(autouse=True)
def _example():
    Path("code").mkdir()
    code = next(each for each in EXAMPLES["docs/own-rules.md"] if each.text.startswith("# mine.py"))
    Path("code/mine.py").write_text(code.text)


def test_it_reaches_actors_that_cannot_see_its_file_and_is_traced(backend):
    prepared = prepare(load_job("hospitals", MINE))
    shutil.rmtree("code")
    runner.execute(backend, prepared, Path("out"), "", progress=False, report=False)
    run = raysim.load("out")
    assert w(run) == pytest.approx(0.3055664)  # FedProx's value
    assert run.segments["traced"] @ [2, 1, -1, -3] == pytest.approx(w(run))
    assert run.job["algorithm"]["strength"] == 0.5


def test_a_selector_picks_the_cohort(plan):
    rules = {"clients": 1, "selection": "code/mine.py:LongestWaiting"}
    clients = (
        plan(quadratic({"a": {"clients": 3}}, rounds=6, round=rules)).updates["client"].tolist()
    )
    assert sorted(clients[:3]) == [0, 1, 2]
    assert clients[3:] == clients[:3]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"algorithm.name": "code/mine.py:Anchr"}, r"called Anchr\. Did you mean Anchor"),
        ({"algorithm.name": "gone.py:Anchor"}, r"gone\.py does not exist"),
        (
            {"algorithm.strenght": 1},
            r"algorithm\.strenght: no rule takes it\. Did you mean strength",
        ),
        ({"algorithm.mu": 1}, r"algorithm\.mu: no rule takes it"),
        ({"algorithm.name": "broken.py:X"}, r"ZeroDivisionError.*\(broken\.py, line 2\)"),
    ],
)
def test_a_fault_in_naming_it_is_found_before_ray_starts(changes, expected):
    Path("broken.py").write_text("\n1 / 0")
    with pytest.raises(raysim.InputError, match=expected):
        prepare(load_job("hospitals", MINE | changes))


FAULTY = """import raysim
class Raises(raysim.Rule):
    def upload(self, update, local):
        return update if local.fair_share.min() > 0.16 else [][0]
class Server(raysim.Rule):
    def step(self, update, state):
        return state["nothing"]
class Absent(raysim.Selector):
    def select(self, choice):
        return [99]
"""


def test_a_rule_that_fails_only_on_the_tracer_does_not_stop_the_run(simulate):
    Path("f.py").write_text(FAULTY.replace('state["nothing"]', "update.view(1)"))
    run = simulate("hospitals", VIRTUAL | {"algorithm.name": "f.py:Server"})
    assert w(run) == pytest.approx(0.6046875)
    assert run.info["notes"] == ["The tracer leaves out what is not linear: Server."]


def test_faults_while_it_runs_name_its_line(simulate):
    Path("f.py").write_text(FAULTY)
    run = simulate("hospitals", VIRTUAL | {"algorithm.name": "f.py:Raises"})
    assert run.updates["error"].dropna().tolist() == [
        "IndexError: list index out of range (f.py, line 4)"
    ]
    assert w(run) == pytest.approx((0.4 * 1.9375 + 0.25 * 0.96875 - 0.2 * 1.5) / 0.85)
    with pytest.raises(raysim.RunError, match=r"KeyError: 'nothing' \(f\.py, line 7\)"):
        simulate("hospitals", VIRTUAL | {"algorithm.name": "f.py:Server"})
    with pytest.raises(raysim.RunError, match=r"Absent\.select must return"):
        simulate("hospitals", VIRTUAL | {"round.selection": "f.py:Absent"})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("def gradients(self, g, local): return g", "overrides no hook.*Did you mean gradient"),
        ("broadcast = ('c',)\n    def step(self, u, state): return u", "not in its server_state"),
        ("client_state = ('c',)\n    def step(self, u, state): return u", "has client_state"),
        ("def rows(self, *_): pass\n    def chooses_rows(self, n): pass", r"Use local\.epochs"),
        ("def combine(self, *_): pass", r"Mine\.combine must return a tensor"),
    ],
)
def test_a_slip_in_a_rule_is_named(simulate, body, expected):
    Path("f.py").write_text(f"import raysim\nclass Mine(raysim.Rule):\n    {body}")
    with pytest.raises((raysim.InputError, raysim.RunError), match=expected):
        simulate("hospitals", VIRTUAL | {"algorithm.name": "f.py:Mine"})


def test_its_parameters_may_share_a_name_with_a_built_in_ones(simulate):
    Path("f.py").write_text(
        Path("code/mine.py").read_text().replace("strength", "mu").replace("self.mu *", "0 *")
    )
    algorithm = {"name": ["fednova", "f.py:Anchor"], "mu": -5}
    assert w(simulate("hospitals", VIRTUAL | {"algorithm": algorithm})) == pytest.approx(-0.5730469)
