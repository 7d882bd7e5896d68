import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

import raysim
from raysim.data.load import load_data
from raysim.job.load import load_job
from raysim.models.builtin import build
from raysim.results.tables import OUTCOMES
from tests.support import VIRTUAL, needs_fashion, quadratic, w, weights

SHORT = {"rounds": 25}


def test_the_hospitals_tables_hold_the_worked_values(simulate):
    run = simulate("hospitals", VIRTUAL)
    updates, last = run.updates, run.rounds.iloc[-1]
    assert updates["segment"].tolist() == ["H1", "H2", "H3", "H4"]
    assert updates["outcome"].tolist() == ["complete", "complete", "partial", "partial"]
    assert updates["steps_done"].tolist() == [5, 5, 2, 1]
    assert updates["seconds"].tolist() == [5, 5, 8, 7]
    assert updates["seconds_needed"].tolist() == [5, 5, 20, 35]
    assert updates["weight"].tolist() == pytest.approx([0.4, 0.25, 0.15, 0.2])
    assert updates["progress"].tolist() == [31 / 32, 31 / 32, 0.75, 0.5]
    assert updates["update_norm"].tolist() == [1.9375, 0.96875, 0.75, 1.5]
    assert updates["train_loss"].tolist()[2:] == [(0.5 + 0.125) / 2, 4.5]
    for table in (updates, run.segments, run.clients):
        assert table["effective_weight"].tolist() == pytest.approx([0.3875, 0.2421875, 0.1125, 0.1])
    losses = (0.6046875 - np.array([2, 1, -1, -3])) ** 2 / 2
    assert run.clients["test_loss"].tolist() == pytest.approx(losses)
    assert last["test_loss"] == pytest.approx(losses @ [0.4, 0.25, 0.15, 0.2])
    assert (last["end"], last["bytes_down"], last["bytes_up"]) == (8, 32, 32)
    assert last["update_norm"] == pytest.approx(0.6046875)


def test_with_h3_finishing_its_effective_weight_rises(simulate):
    run = simulate("hospitals", VIRTUAL | {"segments.H3.seconds_per_step": 1})
    assert run.clients["effective_weight"][2] == pytest.approx(0.1453125)


def test_the_server_rate_scales_the_move(simulate):
    assert w(simulate("hospitals", VIRTUAL | {"server.lr": 0.5})) == pytest.approx(0.6046875 / 2)


@pytest.mark.slow
def test_cohorts_give_large_clients_less_than_their_share(simulate):
    fleet = {"large": {"clients": 10, "rows": 1015}, "small": {"clients": 90, "rows": 100}}
    run = simulate(quadratic(fleet, rounds=1500, round={"clients": 10}))
    shares = run.clients.groupby("segment")[["fair_share", "effective_weight"]].sum().loc["large"]
    assert shares["fair_share"] == pytest.approx(0.53, abs=0.001)
    assert shares["effective_weight"] / 1500 == pytest.approx(0.41, abs=0.025)


def test_full_batch_fedavg_of_one_step_is_a_pooled_gradient_step(simulate):
    tables = {
        "rounds": 1,
        "data": {"source": "digits", "partition": "dirichlet", "alpha": 0.3},
        "model": {"kind": "mlp", "hidden": 16},
        "local": {"lr": 0.5, "batch_size": "all"},
        "segments": {"all": {"clients": 12}},
    }
    job = load_job(tables)
    _, data_summary, shards = load_data(job)
    module = build(job, data_summary)
    loss = functional.cross_entropy(*_outputs(module, shards.train))
    loss.backward()
    run = simulate(tables, hosts=3)
    for name, parameter in module.named_parameters():
        expected = (parameter - 0.5 * parameter.grad).detach()
        np.testing.assert_allclose(weights(run)[name], expected, atol=1e-6)
    assert run.rounds["train_loss"][0] == pytest.approx(loss.item())


def _outputs(module, rows):
    x = torch.tensor(rows.x)
    return module(x / 255 if x.dtype == torch.uint8 else x), torch.tensor(rows.y)


@pytest.mark.parametrize(
    "changes",
    [
        {"data.partition": "dirichlet"},
        {"data": {"source": "synthetic"}, "segments.rural.labels": None, "local.batch_size": 200},
        pytest.param(
            {
                "data.source": "fashion-mnist",
                "model": {"kind": "lenet"},
                "local": {"steps": 2, "batch_size": 8},
            },
            marks=needs_fashion,
        ),
    ],
)
def test_scores_equal_the_saved_models_on_pooled_rows(simulate, changes):
    run = simulate("phones", {"rounds": 3} | changes, hosts=2)
    job = load_job(run.job)
    _, data_summary, shards = load_data(job)
    module = build(job, data_summary)
    module.load_state_dict(load_file(run.path / "model.safetensors"), strict=True)
    largest = run.clients["test_rows"].idxmax()
    for row, clients in [
        (run.rounds.iloc[-1], np.arange(100)),
        (run.segments.iloc[-1], np.arange(70, 100)),
        (run.clients.iloc[largest], np.array([largest])),
    ]:
        output, y = _outputs(module, shards.rows("test", clients).copied())
        assert row["test_accuracy"] == pytest.approx((output.argmax(1) == y).double().mean().item())
        assert row["test_loss"] == pytest.approx(functional.cross_entropy(output, y).item(), 1e-5)


@pytest.mark.parametrize(
    ("changes", "evaluated"),
    [
        ({"rounds": 25}, [10, 20, 25]),
        ({"rounds": 25, "evaluate.every": 0}, [25]),
        ({"rounds": None, "duration": 100, "evaluate.every": 5}, [5, 10, 13]),
    ],
)
def test_the_last_round_is_always_evaluated_and_others_are_null(simulate, changes, evaluated):
    run = simulate("hospitals", VIRTUAL | changes)
    for table, column in [
        (run.rounds, "test_loss"),
        (run.segments, "test_loss"),
        (run.updates, "update_norm"),
    ]:
        assert table.dropna(subset=column)["round"].unique().tolist() == evaluated


def test_the_tables_agree_with_each_other(simulate):
    run = simulate("phones", SHORT)
    rounds, updates = run.rounds.set_index("round"), run.updates
    counts = pd.crosstab(updates["round"], updates["outcome"]).reindex(columns=OUTCOMES).fillna(0)
    assert np.array_equal(counts, rounds[OUTCOMES])
    assert (counts[["complete", "interrupted", "dropped", "surplus"]].sum() > 0).all()
    for column in ("eligible", "selected", "accepted"):
        assert np.array_equal(run.segments.groupby("round")[column].sum(), rounds[column])
        by_segment = [
            table.groupby("segment")[column].sum() for table in (run.segments, run.clients)
        ]
        assert by_segment[0].equals(by_segment[1])
    assert np.allclose(updates.groupby("round")["weight"].sum(), 1)
    assert (updates.query("outcome != 'complete'")["weight"] == 0).all()
    assert (rounds["bytes_up"] == rounds["accepted"] * 4 * (65 * 64 + 65 * 10)).all()


def test_default_progress_is_nearly_proportional_to_steps(simulate):
    run = simulate("phones", SHORT | {"round.stragglers": "partial", "round.deadline": 30})
    updates = run.updates
    assert updates["steps_done"].nunique() > 4
    assert np.allclose(updates["progress"], 1 - (1 - 0.1 / 9) ** updates["steps_done"])


def test_the_algorithm_does_not_change_the_fleets_luck(simulate):
    columns = ["round", "client", "outcome", "seconds"]
    other = SHORT | {"algorithm.weighting": "equal", "local.lr": 0.01, "model": {"kind": "linear"}}
    updates = simulate("phones", SHORT).updates[columns]
    assert updates.equals(simulate("phones", other).updates[columns])
    assert not updates.equals(simulate("phones", SHORT | {"seed": 1}).updates[columns])


@pytest.mark.parametrize(
    ("least", "expected", "outcome"), [(1, 3, "complete"), (3, 0, "abandoned")]
)
def test_a_failed_client_drops_out_of_the_sum(simulate, least, expected, outcome):
    run = simulate(
        quadratic({"a": {"clients": 3, "target": [2, 1e300, 4]}}), {"round.min_clients": least}
    )
    assert w(run) == pytest.approx(expected)
    assert run.updates["outcome"].tolist() == [outcome, "failed", outcome]
    assert run.updates["error"].notna().tolist() == [False, True, False]
    assert "client 1, round 1" in run.info["notes"][0]


def test_a_run_that_cannot_start_a_round_finishes_and_says_why(simulate):
    run = simulate(quadratic({"a": {"clients": 2, "gates": {"charging": {"share": 0}}}}))
    assert (run.status, len(run.rounds), len(run.clients)) == ("finished", 0, 2)
    assert "the gate charging" in run.info["ended_early"]


def test_a_diverging_model_stops_the_run_and_keeps_the_last_good_one(simulate):
    with pytest.raises(raysim.RunError, match="diverged in round 1"):
        simulate(quadratic({"a": {"clients": 1, "target": 1e10}}), {"server.lr": 1e300})
    run = raysim.load("run-0")
    assert (run.status, w(run)) == ("failed", 0)


def test_a_sample_of_each_segment_is_scored_and_stands_for_all_of_it(simulate):
    segments = {"many": {"clients": 90, "target": 1.0}, "few": {"clients": 10, "target": 3.0}}
    job = quadratic(segments, rounds=2, evaluate={"sample": 4, "every": 1})
    run, other = simulate(job, hosts=3), simulate(job, {"rounds": 1})
    scored = run.clients.dropna(subset="test_loss")
    assert scored["segment"].value_counts().to_dict() == {"many": 4, "few": 4}
    assert scored.index.equals(other.clients.dropna(subset="test_loss").index)
    assert run.summary["test_loss"] == pytest.approx((0.9 * 0.2**2 + 0.1 * 1.8**2) / 2)
    assert "a fixed sample of each segment, 8 clients" in run.info["notes"][0]


@pytest.mark.parametrize("model", [{"kind": "mlp", "hidden": [90, 80]}, {"kind": "lenet"}])
@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "fedprox", "mu": 3},
        {"name": ["scaffold", "fedprox"], "option": 1, "mu": 1},
        {"name": "scaffold"},
    ],
)
def test_steps_that_are_fused_into_a_stack_equal_the_loops(simulate, model, algorithm):
    rng = np.random.default_rng(0)
    data = {n: (rng.random((n, 1, 16, 16)), np.arange(n) % 3) for n in (3, 8, 9, 14)}
    job = {"rounds": 3, "model": model, "algorithm": algorithm, "local": {"batch_size": 4}}
    stacked, looped = (simulate(job, {"local.trainer": t}, data=data) for t in ("stacked", "loop"))
    for name, values in weights(looped).items():
        np.testing.assert_allclose(weights(stacked)[name], values, atol=2e-6)
    np.testing.assert_allclose(stacked.rounds["drift"], looped.rounds["drift"], rtol=1e-3)
