"""Personal models: how each is made, and how it is scored."""

import copy
import re
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

import raysim
from raysim.data.load import load_data
from raysim.engine.backends.in_process import InProcess
from raysim.engine.messages import Stopped
from raysim.experiment.prepare import prepare
from raysim.job.load import load_job
from raysim.results.tables import ON_OTHERS
from tests.rules.test_every_rule import JOB
from tests.support import (
    assert_same_results,
    command,
    in_process,
    quadratic,
    resume_on,
    run_on,
    shared_file,
    w,
    weights,
)

# Each step goes half of the way. After one round the shared model is at 0.5, and after two 0.75.
BOWLS = quadratic(
    {
        "a": {"clients": 1, "target": 4.0},
        "b": {"clients": 1, "target": -2.0},
        "away": {"clients": 1, "target": 8.0, "availability": 0},
    },
    rounds=2,
    local={"lr": 0.5, "steps": 1},
)
TARGETS = np.array([4.0, -2.0, 8.0])
PERSONAL = ["personal_loss", "personal_accuracy", *ON_OTHERS]
MLP = {"model": {"kind": "mlp", "hidden": [5]}}
KINDS = {
    "finetune": {"personalization.method": "finetune", "local.momentum": 0.5},
    "local": {"personalization": {"method": "local", "steps": 6}},
    "ditto": {"algorithm.name": "ditto"},
    "fedper": {"algorithm.name": "fedper"},
    "fedper, fine-tuned": {"algorithm.name": "fedper", "personalization.method": "finetune"},
}
every_kind = pytest.mark.parametrize("changes", KINDS.values(), ids=list(KINDS))


@pytest.mark.parametrize(
    ("changes", "models"),
    [
        ({"personalization.method": "finetune"}, [2.375, -0.625, 4.375]),
        (
            {"personalization": {"method": "finetune", "lr": 0.1, "steps": 2}},
            [1.3675, 0.2275, 2.1275],
        ),
        ({"personalization": {"method": "local", "steps": 2}}, [3, -1.5, 6]),
        # 0 → 2 → 2 − (−2 + 1.5) / 2, and 0 → −1 → −1 − (1 − 1.5) / 2
        ({"algorithm": {"name": "ditto", "lambda": 1}}, [2.25, -0.75, 0.75]),
        ({"algorithm": {"name": "ditto", "lambda": 0}}, [3, -1.5, 0.75]),
        (
            {"algorithm": {"name": "ditto", "lambda": 1}, "personalization.method": "finetune"},
            [3.125, -1.375, 4.375],
        ),
    ],
)
def test_the_worked_values_on_a_clients_own_rows_and_on_the_others(simulate, changes, models):
    run = simulate(BOWLS, changes, hosts=2)
    losses = (np.array([*models, 0.75])[:, None] - TARGETS) ** 2 / 2  # [model, whose rows]
    own, shared = losses.diagonal(), losses[3]
    assert w(run) == 0.75
    for table in (run.clients, run.audit):
        assert table["test_loss"].tolist() == pytest.approx(shared)
        assert table["personal_loss"].tolist() == pytest.approx(own)
        assert table["shared_loss_on_others"].tolist() == pytest.approx((shared.sum() - shared) / 2)
        assert table["personal_loss_on_others"].tolist() == pytest.approx(
            (losses[:3].sum(axis=1) - own) / 2
        )


def test_ditto_settles_between_a_clients_optimum_and_the_shared_model(simulate):
    run = simulate(BOWLS, {"rounds": 80, "algorithm": {"name": "ditto", "lambda": 0.5}})
    settled = (TARGETS[:2] + 0.5 * 1) / 1.5
    assert run.clients["personal_loss"][:2].tolist() == pytest.approx(
        (settled - TARGETS[:2]) ** 2 / 2
    )
    assert "never had an update accepted have only the shared model: 1" in str(run.info["notes"])
    assert not run.info["method_remembers"]


def test_ditto_keeps_a_personal_model_that_is_exactly_zero(simulate):
    changes = {"segments.b.target": 0.0, "algorithm": {"name": "ditto", "lambda": 0}}
    assert simulate(BOWLS, changes).clients["personal_loss"][1] == 0


@pytest.mark.parametrize("trainer", ["stacked", "loop"])
def test_fedper_matches_plain_torch(simulate, trainer):
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    job = {
        "rounds": 6,
        "data": {"source": "synthetic", "features": 3, "classes": 2},
        "local": {"lr": 0.2, "steps": 2, "batch_size": "all", "trainer": trainer},
        "algorithm": {"name": "fedper"},
        "segments": {"all": {"clients": 4, "rows": [20, 30, 10, 40], "dropout": 0.3}},
    }
    run, (_, _, shards) = simulate(job, model=first, hosts=2), load_data(load_job(job))

    def loss(body, head, part, clients):
        rows = shards.rows(part, np.array(clients)).copied()
        output = head(body(torch.tensor(rows.x)).relu())
        return nn.functional.cross_entropy(output, torch.tensor(rows.y))

    body, heads = copy.deepcopy(first[0]), [copy.deepcopy(first[2]) for _ in range(4)]
    for _, cohort in run.updates[run.updates["weight"] > 0].groupby("round"):
        total = 0
        for client, weight in zip(cohort["client"], cohort["weight"], strict=True):
            own = copy.deepcopy(body)
            optimizer = torch.optim.SGD([*own.parameters(), *heads[client].parameters()], 0.2)
            for _ in range(2):
                optimizer.zero_grad()
                loss(own, heads[client], "train", [client]).backward()
                optimizer.step()
            total = total + weight * nn.utils.parameters_to_vector(own.parameters()).detach()
        nn.utils.vector_to_parameters(total, body.parameters())

    np.testing.assert_allclose(weights(run)["0.weight"], body.weight.detach(), atol=1e-5)
    assert np.array_equal(weights(run)["2.weight"], first[2].weight.detach())
    for client, row in run.clients.iterrows():
        others = [each for each in range(4) if each != client]
        for column, whose in (("personal_loss", [client]), ("personal_loss_on_others", others)):
            assert row[column] == pytest.approx(
                loss(body, heads[client], "test", whose).item(), 1e-4
            )
    assert run.rounds["bytes_up"].tolist() == (run.rounds["accepted"] * 16 * 4).tolist()
    assert run.rounds["bytes_down"].tolist() == [4 * 16 * 4] * 6


def test_a_clients_own_layers_are_no_part_of_its_update_in_any_order_of_rules(simulate):
    one, other = (
        simulate(JOB, MLP | {"algorithm.name": names})
        for names in (["fedper", "mifa"], ["mifa", "fedper"])
    )
    assert_same_results(one, other)
    alone = {"segments": {"all": {"clients": 1}}, "round": {}, "algorithm.name": "fedper"}
    run = simulate(JOB, MLP | alone)
    assert run.updates["update_norm"].iloc[-1] == pytest.approx(run.rounds["update_norm"].iloc[-1])


def test_a_personal_model_that_diverged_is_not_averaged_away(simulate):
    changes = {"personalization": {"method": "finetune", "lr": 1e200, "steps": 9}}
    run = simulate(BOWLS, changes | {"segments.away.target": 0.75})
    assert run.clients["personal_loss"][2] == 0
    assert not np.isfinite(run.summary["personal_loss"])
    assert "diverged: 2. Lower personalization.lr" in str(run.info["notes"])


def test_a_users_own_accuracy_and_loss_are_used_on_the_others_rows_too(simulate):
    def squared(output, y):
        return (output.softmax(1) - nn.functional.one_hot(y, 10)).square().sum(1).mean()

    objects = {"loss": squared, "metrics": {"accuracy": lambda output, y: 2 * squared(output, y)}}
    clients = simulate(JOB, {"personalization.method": "finetune"}, **objects).clients
    for name in ("shared_{}_on_others", "personal_{}_on_others", "personal_{}"):
        doubled = 2 * clients[name.format("loss")]
        np.testing.assert_allclose(clients[name.format("accuracy")], doubled, 1e-5)
    totals, rows = clients["test_loss"] * clients["test_rows"], clients["test_rows"]
    expected = (totals.sum() - totals) / (rows.sum() - rows)
    np.testing.assert_allclose(clients["shared_loss_on_others"], expected, 1e-5)


def test_a_clients_own_layers_get_no_noise_and_take_no_bytes(simulate):
    changes = MLP | {"algorithm.name": "fedper", "round": {}}
    plain = simulate(JOB, changes)
    keys = {"privacy": {"clip": 1, "noise_multiplier": 1}, "compression": {"bits": 8, "top_k": 1}}
    run = simulate(JOB, changes | keys)
    assert np.array_equal(weights(run)["output.weight"], weights(plain)["output.weight"])
    assert run.rounds["bytes_up"].tolist() == (run.rounds["accepted"] * (35 + 8)).tolist()


@every_kind
def test_it_is_the_same_stacked_or_looped_and_on_two_actors(simulate, on_ray, changes):
    changes = changes | MLP
    expected = simulate(JOB, changes).clients[PERSONAL]
    assert expected.notna().all(axis=None)
    for run in (simulate(JOB, changes | {"local.trainer": "loop"}), on_ray(JOB, changes)):
        np.testing.assert_allclose(run.clients[PERSONAL], expected, atol=1e-4)


@pytest.mark.slow
@every_kind
def test_it_is_the_same_on_the_wall_clock(simulate, on_ray, changes):
    changes = changes | MLP | {"rounds": 4}
    run = on_ray(JOB, changes | {"clock": "wall", "time_scale": 0.05})
    np.testing.assert_allclose(
        run.clients[PERSONAL], simulate(JOB, changes).clients[PERSONAL], atol=1e-4
    )


@every_kind
def test_a_run_that_is_stopped_as_it_personalizes_is_resumed(simulate, folders, changes):
    class Stopping(InProcess):
        def compare(self, shared, own):
            raise Stopped

    cut = run_on(in_process(kind=Stopping), JOB, changes | MLP, next(folders))
    assert cut.status == "interrupted"
    assert cut.clients[PERSONAL].isna().all(axis=None)
    assert command("report", cut.path).exit_code == 0
    assert_same_results(resume_on(in_process(1), cut.path), simulate(JOB, changes | MLP))


def test_a_sample_of_the_others_rows_is_near_to_all_of_them(simulate):
    job = {"rounds": 3, "data": {"source": "digits"}, "segments": {"all": {"clients": 6}}}
    job["personalization"] = {"method": "finetune"}
    whole, some = (
        simulate(job, {"personalization.rows_of_others": rows}, hosts=2).clients
        for rows in (None, 150)
    )
    assert some["personal_loss"].equals(whole["personal_loss"])
    assert not some["personal_loss_on_others"].equals(whole["personal_loss_on_others"])
    np.testing.assert_allclose(
        some["personal_loss_on_others"], whole["personal_loss_on_others"], 0.05
    )
    right = whole["test_accuracy"] * whole["test_rows"]
    expected = (right.sum() - right) / (whole["test_rows"].sum() - whole["test_rows"])
    np.testing.assert_allclose(whole["shared_accuracy_on_others"], expected)


def test_fine_tuning_moves_a_clients_own_batch_statistics(simulate):
    model = nn.Sequential(nn.BatchNorm1d(64), nn.Linear(64, 10))
    job = {"rounds": 1, "data": {"source": "digits"}, "segments": {"all": {"clients": 2}}}
    job |= {
        "local": {"steps": 1},
        "personalization": {"method": "finetune", "lr": 1e-12, "steps": 30},
    }
    clients = simulate(job, model=model).clients
    assert ((clients["personal_loss"] - clients["test_loss"]).abs() > 1e-3).all()


def test_the_twins_and_the_summary(simulate):
    changes = {"algorithm.name": "ditto", "audit.twins": ["ideal", "pooled"]}
    run = simulate(BOWLS, changes)
    assert run.summary["personal_loss"] == pytest.approx(run.clients["personal_loss"].mean())
    assert run.twins["ideal"].clients["personal_loss"][2] < run.clients["personal_loss"][2]
    assert load_job(run.twins["pooled"].path / "job.toml").personalization is None


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"algorithm.name": "fedper"}, "the model has 1, so keeping 1 .* nothing to share"),
        ({"algorithm.name": ["fedper", "ditto"]}, "in its own way"),
        ({"algorithm.name": ["fedper", "fedprox"]}, "own layers would be pulled"),
        ({"algorithm.lambda": 1}, "algorithm.lambda: belongs to ditto"),
        ({"personalization.epochs": 2}, "personalization.method: is missing"),
        ({"personalization.method": "local", "algorithm.name": "ditto"}, "throw away"),
        ({"personalization": {"method": "local", "steps": 1, "epochs": 1}}, "contradicts"),
    ],
)
def test_bad_keys_are_refused(changes, said):
    with pytest.raises(raysim.InputError, match=said):
        prepare(load_job(JOB, changes))


def test_the_keyboards_baseline_is_the_commonest_training_word():
    prepared = prepare(load_job("keyboard", {"data.path": shared_file("shakespeare")}))
    train, test = (
        prepared.shards.rows(part, np.arange(prepared.job.clients)).copied().y
        for part in ("train", "test")
    )
    commonest = Counter(train.tolist()).most_common(1)[0][0]
    (stated,) = re.findall(
        r"commonest .* accuracy of (0\.\d+)", " ".join(prepared.data_summary.notes)
    )
    assert float(stated) == pytest.approx((test == commonest).mean(), abs=5e-4)


def test_with_no_test_rows_the_run_says_that_no_personal_model_is_made(simulate):
    run = simulate(JOB, {"data.test_fraction": 0, "personalization.method": "local"})
    assert "made only to be scored" in str(run.info["notes"])


def test_ditto_as_a_method_points_to_its_key():
    with pytest.raises(
        raysim.InputError, match=r'personalization\.method: .*algorithm\.name = "ditto"'
    ):
        load_job(JOB, {"personalization.method": "Ditto"})
