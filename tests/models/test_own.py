import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_model
from sklearn import metrics
from torch import nn
from torch.nn import functional

from raysim import InputError, RunError
from raysim.report.text import facts as words
from tests.models import zoo

JOB = {"rounds": 2, "local": {"lr": 0.1, "batch_size": 4}}
WHOLE = {"rounds": 1, "local": {"lr": 0.1, "batch_size": "all", "steps": 3}}
SIZES = {"a": 9, "b": 5, "c": 13}  # Each ends its epoch with a batch of one row.


def rows(count, seed, tokens=False, classes=3):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 3, (count, 6)) if tokens else rng.normal(size=(count, 6)).astype("f")
    return x, rng.permutation(count) % classes


def fleet(**kind):
    return {
        name: (*rows(size, seed, **kind), *rows(2 * size, 10 + seed, **kind))
        for seed, (name, size) in enumerate(SIZES.items())
    }


def saved(run):
    return load_file(run.path / "model.safetensors")


def by_hand(start, data, loss=functional.cross_entropy):
    """One round of FedAvg as a researcher would write it: every entry of the state, by rows."""
    states = []
    for x, y, *_ in data.values():
        module = copy.deepcopy(start).train()
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            loss(module(torch.tensor(x)), torch.tensor(y)).backward()
            optimizer.step()
        states.append(module.state_dict())
    shares = np.array([len(each[0]) for each in data.values()]) / sum(SIZES.values())
    return {
        name: sum(share * state[name].double() for share, state in zip(shares, states, strict=True))
        for name in states[0]
    }


def assert_state(run, expected):
    assert not run.rounds["failed"].any(), run.updates["error"].tolist()
    assert saved(run).keys() == expected.keys()
    for name, values in saved(run).items():
        np.testing.assert_allclose(values, expected[name], atol=2e-6, err_msg=name)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (zoo.normalised, None),
        (zoo.frozen, None),
        (zoo.Tied, None),
        (zoo.twice, None),
        (zoo.Residual, None),
        (zoo.Branching, "reads the values of tensors"),
        (zoo.Functional, None),
    ],
)
def test_a_round_equals_plain_torch(simulate, make, reason):
    start, data = make(), fleet(tokens=make is zoo.Tied)
    before = copy.deepcopy(start.state_dict())
    run = simulate(WHOLE, hosts=2, model=start, data=data)
    assert_state(run, by_hand(start, data))
    assert all(torch.equal(before[name], each) for name, each in start.state_dict().items())
    assert run.info["trainer"] == ("loop" if reason else "stacked")
    assert (reason or "stacked") in words.facts(run)["Model"]
    make().load_state_dict(saved(run), strict=True)


@pytest.mark.parametrize("make", [zoo.activated, zoo.Functional])
@pytest.mark.parametrize("name", ["fedavg", "scaffold"])
def test_a_stacked_module_of_ones_own_equals_its_loop(simulate, make, name):
    stacked, looped = (
        simulate(JOB, {"local.trainer": trainer, "algorithm.name": name}, model=make, data=fleet())
        for trainer in ("auto", "loop")
    )
    assert (stacked.info["trainer"], looped.info["trainer"]) == ("stacked", "loop")
    assert_state(stacked, saved(looped))


@pytest.mark.parametrize("make", [zoo.Branching, zoo.Counting, zoo.Skipping, zoo.masked])
def test_what_would_differ_in_a_stack_is_looped_or_refused(simulate, make):
    assert simulate(JOB, model=make, data=fleet()).info["trainer"] == "loop"
    with pytest.raises(InputError, match="cannot be stacked, because"):
        simulate(JOB, {"local.trainer": "stacked"}, model=make, data=fleet())


@pytest.mark.parametrize(
    "changes",
    [
        *({"algorithm.name": name} for name in ("fedsgd", "fedprox", "fednova", "scaffold")),
        *({"algorithm.name": name} for name in ("mifa", "fedvarp", "fedstale")),
        {"algorithm": {"name": "scaffold", "option": 1}},
        {"algorithm": {"name": "fedbss", "warmup": 0}, "local.epochs": 2},
        {"algorithm": {"name": "fedbuff", "buffer": 2}, "rounds": 4},
        {"server.optimizer": "yogi", "local.optimizer": "adam", "local.weight_decay": 0.1},
        {"round": {"selection": "power-of-choice", "clients": 2}, "algorithm.weighting": "fedau"},
    ],
    ids=str,
)
def test_every_kind_of_layer_works_under_every_algorithm(simulate, changes):
    start, data = zoo.Everything(), fleet(tokens=True)
    run, again = (simulate(JOB, changes, hosts, model=start, data=data) for hosts in (1, 3))
    assert_state(again, saved(run))  # Dropout does not depend on who hosts a client.
    state, before = saved(run), start.state_dict()
    zoo.Everything().load_state_dict(state, strict=True)
    assert torch.equal(state["head.weight"], state["embedding.weight"])
    assert not torch.equal(state["head.weight"], before["head.weight"])
    for name in ("recurrent.bias_hh_l0", "mask"):
        assert torch.equal(state[name], before[name])
    assert state["seen"].dtype == state["norm.num_batches_tracked"].dtype == torch.int64
    assert state["seen"] >= 5
    assert ((state["norm.running_var"] > 0) & (state["norm.running_var"] < 1)).all()


@pytest.mark.parametrize(
    "changes",
    [
        {"algorithm.name": "fednova", "server.lr": 7.0},
        {"algorithm": {"name": "scaffold", "option": 1}, "server.optimizer": "adam"},
    ],
)
def test_buffers_pass_through_no_rule(simulate, changes):
    start, data = zoo.normalised(), fleet()
    state, expected = saved(simulate(WHOLE, changes, model=start, data=data)), by_hand(start, data)
    for name in ("1.running_mean", "1.running_var", "1.num_batches_tracked"):
        np.testing.assert_allclose(state[name], expected[name], atol=1e-6)


def test_dropout_differs_by_client_and_round_and_is_off_in_evaluation(simulate):
    start, (x, y) = zoo.dropping(), rows(8, 0)
    job = WHOLE | {"rounds": 2, "local": {"lr": 1e-9, "batch_size": "all"}}
    run = simulate(job, model=start, data=dict.fromkeys("ab", (x, y, x, y)))
    assert run.updates["train_loss"].round(5).nunique() == 4
    expected = functional.cross_entropy(start.eval()(torch.tensor(x)), torch.tensor(y))
    assert run.summary["test_loss"] == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("trainer", ["stacked", "loop"])
def test_a_loss_of_ones_own_is_what_trains(simulate, trainer):
    loss = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 5.0, 0.2]), label_smoothing=0.1)
    start, data = nn.Linear(6, 3), fleet()
    run = simulate(WHOLE, {"local.trainer": trainer}, model=start, data=data, loss=loss)
    assert_state(run, by_hand(start, data, loss))


@pytest.mark.parametrize(
    "loss", [nn.L1Loss(), lambda out, y: (out.squeeze(1) - y).abs(), lambda out, y: (out - y).abs()]
)
def test_targets_come_in_the_shape_that_a_loss_expects(simulate, loss):
    data = {name: (x, x[:, 0], x, x[:, 0]) for name, (x, *_) in fleet().items()}
    start = nn.Linear(6, 1)
    run = simulate(WHOLE, model=start, data=data, loss=loss)
    assert_state(run, by_hand(start, data, lambda out, y: (out[:, 0] - y).abs().mean()))


class Last(nn.Module):
    def forward(self, x):
        return x[:, 1].clamp(1e-6, 1)


@pytest.mark.parametrize(
    ("layers", "loss", "chance"),
    [
        ([nn.Linear(6, 2)], None, lambda out: out.softmax(1)[:, 1]),
        ([nn.Linear(6, 1)], None, torch.sigmoid),
        ([nn.Linear(6, 1)], nn.BCEWithLogitsLoss, torch.sigmoid),
        ([nn.Linear(6, 1), nn.Sigmoid(), nn.Flatten(0)], nn.BCELoss(), lambda out: out),
        ([nn.Linear(6, 1), nn.Sigmoid()], None, lambda out: out),
        ([nn.Linear(6, 2), nn.Softmax(1), Last()], nn.BCELoss(), lambda out: out),
    ],
)
def test_binary_scores_equal_scikit_learns_by_segment(simulate, layers, loss, chance):
    data, module = fleet(classes=2), nn.Sequential(*layers)
    torch.manual_seed(0)
    module[0].reset_parameters()
    data["c"][2][:4] = data["a"][2][0]  # ties, across clients and classes
    segments = {"pair": {"members": ["c", "a"]}, "rest": {}}
    run = simulate(JOB | {"segments": segments}, hosts=2, model=module, data=data, loss=loss)
    module.load_state_dict(saved(run))
    for row, names in [
        (run.rounds.iloc[-1], "abc"),
        (run.audit.iloc[0], "ac"),
        (run.segments.iloc[-1], "b"),
        (run.clients.iloc[0], "c"),
    ]:
        x, y = (np.concatenate([data[name][at] for name in names]) for at in (2, 3))
        p = chance(module(torch.tensor(x))).detach().numpy().ravel()
        assert row["test_auc"] == pytest.approx(metrics.roc_auc_score(y, p), abs=2e-3)
        assert row["test_sensitivity"] == pytest.approx(metrics.recall_score(y, p > 0.5))
        assert row["test_specificity"] == pytest.approx(metrics.recall_score(1 - y, p <= 0.5))
        assert row["test_accuracy"] == pytest.approx(metrics.accuracy_score(y, p > 0.5))
        assert row["test_loss"] == pytest.approx(metrics.log_loss(y, p), rel=1e-4)
    assert "auc" in words.shares_grid(run).headers


def test_a_label_for_each_position_is_scored_where_it_is_not_ignored(simulate):
    x = rows(12, 0, tokens=True)[0]
    y = np.where(np.arange(6) < 4, x, -100)
    module = nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 3))
    run = simulate(JOB, model=module, data={"a": (x, y, x, y)})
    module.load_state_dict(saved(run))
    output = module(torch.tensor(x))
    expected = functional.cross_entropy(output.transpose(1, 2), torch.tensor(y))
    assert run.summary["test_loss"] == pytest.approx(expected.item(), rel=1e-5)
    assert run.summary["test_accuracy"] == pytest.approx(
        (output.argmax(2).numpy() == x)[:, :4].mean()
    )


def test_a_hook_on_a_weight_masks_its_gradient(simulate):
    weight = saved(simulate(JOB, model=zoo.masked, data=fleet()))["weight"]
    assert torch.equal(weight != 0, torch.ones(3, 6).tril() > 0)
    with pytest.raises(InputError, match="Pass a function that makes the model"):
        simulate(JOB, model=zoo.masked(), data=fleet())


@pytest.mark.parametrize(
    "make", [zoo.Keeping, lambda: nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(3))]
)
def test_modules_that_cannot_be_deep_copied_train_even_on_lone_rows(simulate, make):
    data = {name: (x, y, x[:1], y[:1]) for name, (x, y, *_) in fleet().items()}
    run = simulate(JOB, model=make(), data=data)
    assert run.rounds["complete"].tolist() == [3, 3]
    assert run.clients["test_loss"].notna().all()


def test_a_numpy_metric_is_not_broadcast_either(simulate):
    def hits(output, y):
        return ((output.numpy() > 0) == y.numpy()).mean()

    run = simulate(JOB, model=nn.Linear(6, 1), data=fleet(classes=2), metrics={"hits": hits})
    np.testing.assert_allclose(run.clients["test_hits"], run.clients["test_accuracy"], rtol=1e-6)


def test_a_penalty_on_the_callers_copy_of_the_model_is_pointed_out(simulate):
    net = nn.Linear(6, 3)
    run = simulate(
        JOB,
        model=net,
        data=fleet(),
        loss=lambda o, y: functional.cross_entropy(o, y) + net.bias.sum(),
    )
    assert "they do not train" in run.info["notes"][0]


def test_classes_that_cannot_be_told_from_positions_are_refused(simulate):
    class Transposed(nn.Embedding):
        def forward(self, x):
            return super().forward(x).mT

    x = np.arange(24).reshape(4, 6) % 6
    assert simulate(JOB, model=nn.Embedding(6, 6), data={"a": (x, x)}).status == "finished"
    with pytest.raises(InputError, match="cannot be told from its positions"):
        simulate(JOB, model=Transposed(6, 6), data={"a": (x, x)})


FILES = {
    "mine.py": """
import torch
from parts.blocks import block
import sizes

class Net(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = block(sizes.INPUTS, width)

    def forward(self, x):
        if self.training and x.max() > 100:
            raise ValueError("too large")
        return self.body(x)

def top_score(output, y):
    return output.amax(1)

def picky(output, y):
    return [0.0][len(y) == 10]
""",
    "sizes.py": "INPUTS = 6\n",
    "parts/blocks.py": "from torch import nn\nfrom . import last\n\n"
    "def block(a, b):\n    return nn.Sequential(nn.Linear(a, b), last.layer(b))\n",
    "parts/last.py": "from torch import nn\n\ndef layer(b):\n    return nn.Linear(b, 3)\n",
}
MINE = {"model": {"kind": "mine.py:Net", "args": {"width": 7}}}


@pytest.fixture
def _files():
    Path("parts").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.usefixtures("_files")
def test_a_module_from_files_runs_on_actors_with_its_metric(on_ray):
    data = fleet()
    run = on_ray(JOB | MINE, {"model.metrics": {"top": "mine.py:top_score"}}, data=data)
    state = saved(run)
    assert state["body.0.weight"].shape == (7, 6)
    x = torch.tensor(np.concatenate([each[2] for each in data.values()]))
    for layer in "01":
        x = functional.linear(x, state[f"body.{layer}.weight"], state[f"body.{layer}.bias"])
    assert run.rounds["test_top"].iloc[-1] == pytest.approx(x.amax(1).mean().item(), rel=1e-5)


@pytest.mark.usefixtures("_files")
def test_an_exception_shows_the_client_and_the_users_lines(simulate):
    data = fleet()
    data["b"][0][:] = 101
    run = simulate(JOB | MINE, data=data)
    (note,) = run.info["notes"]
    assert "client 1 (b), round 1: ValueError: too large (mine.py, line 13)" in note
    assert note.endswith('in forward\n    raise ValueError("too large")')
    assert run.updates.query("outcome == 'failed'")["traceback"].str.contains("mine.py").all()
    with pytest.raises(RunError, match=r"(?s)client 1 \(b\): IndexError.*in picky"):
        simulate(JOB | MINE, {"model.metrics": {"p": "mine.py:picky"}}, data=fleet())


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (nn.Linear(5, 3), r"fails on 5 rows of client 0 \(a\), each of shape \[6\]: RuntimeError"),
        (nn.Linear(6, 2), "a score for each of 3 classes"),
        (nn.Linear(6, 3).requires_grad_(False), "not all frozen"),
        (lambda: "net", "must return a torch.nn.Module, not str"),
        ("mlp", "must be a torch.nn.Module or a function"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_the_run(simulate, model, expected):
    with pytest.raises(InputError, match=expected):
        simulate(JOB, model=model, data=fleet())
    assert not [*Path().iterdir()]


def test_a_run_starts_from_a_file_that_saved_a_tied_weight_once(simulate):
    start, data = zoo.Tied(), fleet(tokens=True)
    save_model(start, "start.safetensors")
    run = simulate(WHOLE, {"model.weights": "start.safetensors"}, model=zoo.Tied, data=data)
    assert_state(run, by_hand(start, data))


def test_an_object_cannot_come_back_from_job_toml(simulate):
    run = simulate(JOB, model=nn.Linear(6, 3), data=fleet())
    with pytest.raises(InputError, match=r"Pass it from Python, as data=\.\.\."):
        simulate(run.job)
    with pytest.raises(InputError, match=r"Pass it from Python, as model=\.\.\."):
        simulate(run.job, data=fleet())
