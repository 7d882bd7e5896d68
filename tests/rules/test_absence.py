import pytest

from tests.rules.test_every_rule import named
from tests.support import quadratic, w

FLEET = {
    "often": {"clients": 50, "availability": 0.9},
    "rare": {"clients": 50, "availability": 0.1, "target": 1},
}
JOB = quadratic(FLEET, rounds=400, local={"lr": 0.05, "steps": 2})


@pytest.mark.parametrize(
    ("changes", "weight"),
    [
        (named("fedavg", weighting="fedau"), 0.5),
        (named("fedavg", weighting="segments"), 0.5),
        (named("fedstale"), 0.5),
        (named("mifa"), 0.1),
        (named("fedvarp"), 0.1),
        (named("scaffold"), 0.1),
    ],
)
def test_the_rare_segment_gets_half_the_model_whatever_its_weight(simulate, changes, weight):
    run = simulate(JOB, changes)
    assert run.audit["influence"][1] == pytest.approx(0.5, abs=0.02)
    assert run.audit["after_weighting"][1] == pytest.approx(weight, abs=0.02)
    assert run.segments["traced"].iloc[-1] == pytest.approx(w(run))


def test_a_plan_traces_a_method_with_memory_as_a_run_does(plan, simulate):
    changes = named("scaffold") | {"rounds": 20}
    assert plan(JOB, changes).segments["traced"].equals(simulate(JOB, changes).segments["traced"])


def test_a_segment_that_was_away_is_repaid_up_to_the_cap(plan, tmp_path):
    (tmp_path / "t.csv").write_text("client,start,end\nx,4,99")
    fleet = {
        "a": {"clients": 2, "rows": [1, 2]},
        "b": {"clients": 1, "rows": 1, "trace": {"path": "t.csv"}},
    }
    updates = plan(quadratic(fleet, rounds=8), named("fedavg", weighting="segments", cap=3)).updates
    weights = updates.groupby("client")["weight"].agg(list)
    assert weights[0] == pytest.approx([0.25] * 8)
    assert weights[2] == pytest.approx([0.75, 0.75, 0.25, 0.25])


def test_fedau_warns_of_few_records_and_a_low_cutoff(plan):
    assert plan(JOB, named("fedavg", weighting="fedau")).info["notes"] == []
    notes = plan(JOB, named("fedavg", weighting="fedau", cutoff=5) | {"rounds": 30}).info["notes"]
    assert "weights are rough" in notes[0]
    assert "algorithm.cutoff = 5 holds rare" in notes[1]
