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
@pytest.mark.slow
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
    updates = plan(
        quadratic(fleet, rounds=8, local={"lr": 0.5, "steps": 1}),
        named("fedavg", weighting="segments", cap=3),
    ).updates
    weights = updates.groupby("client")["weight"].agg(list)
    assert weights[0] == pytest.approx([0.25] * 8)
    assert weights[2] == pytest.approx([0.75, 0.75, 0.25, 0.25])


def test_fedau_warns_of_few_records_and_a_low_cutoff(plan):
    assert plan(JOB, named("fedavg", weighting="fedau")).info["notes"] == []
    notes = plan(JOB, named("fedavg", weighting="fedau", cutoff=5) | {"rounds": 30}).info["notes"]
    assert "weights are rough" in notes[0]
    assert "algorithm.cutoff = 5 holds rare" in notes[1]


def test_under_a_method_with_memory_the_finding_goes_by_influence_alone(plan):
    run = plan("hospitals", named("scaffold") | {"rounds": 30})
    assert run.finding == "No gap: every segment got its fair share."
    assert "count only the accepted updates" in run.info["notes"][0]


def test_repaying_a_long_absence_does_not_overshoot(simulate):
    gate = {"share": 0.3, "spell": "30m"}
    fleet = {"a": {"clients": 1}, "b": {"clients": 1, "target": 1, "gates": {"idle": gate}}}
    job = quadratic(fleet, rounds=400, local={"lr": 0.5, "steps": 5}, round={"interval": 60})
    run = simulate(job, named("fedavg", weighting="segments"))
    assert run.segments["traced"].between(0, 1).all()


def test_the_tracer_stays_in_bounds_without_an_adaptive_server(plan):
    fleet = {"a": {"clients": 3, "availability": 0.9}, "b": {"clients": 3, "availability": 0.02}}
    job = quadratic(fleet, rounds=400, server={"optimizer": "yogi"})
    assert (
        plan(job, named("fedavg", weighting="fedau"))
        .segments["traced"]
        .between(-1e-9, 1 + 1e-9)
        .all()
    )
