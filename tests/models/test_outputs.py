"""Outputs and targets of the kinds that are easily scored wrongly, against plain torch."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import f1_score
from torch import nn
from torch.nn import functional

from raysim import InputError

JOB = {"rounds": 1, "local": {"lr": 0.3, "batch_size": "all", "steps": 4}}
X = np.random.default_rng(0).normal(size=(40, 6)).astype("f")
Y = X[:, :3].argmax(1)
TAGS = (X[:, :4] > 0.3).astype(int)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def alone(x, y):
    return {"only": (x, y, x, y)}


def trained(module, x, y, loss, optimizer=lambda each: torch.optim.SGD(each, lr=0.3)):
    module = copy.deepcopy(module)
    steps = optimizer(module.parameters())
    for _ in range(4):
        steps.zero_grad()
        loss(module(torch.as_tensor(x)), torch.as_tensor(y)).backward()
        steps.step()
    return module.eval()


def assert_saved(run, expected):
    for name, values in load_file(run.path / "model.safetensors").items():
        np.testing.assert_allclose(values, expected.state_dict()[name], atol=1e-5, err_msg=name)


def notes(run):
    return "\n".join(run.info["notes"])


@dataclass
class Both:
    features: torch.Tensor
    pred: torch.Tensor


class TwoOutputs(nn.Module):
    def __init__(self, pack, width=16):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.head, self.pack = nn.Linear(6, width), nn.Linear(width, 3), pack

    def forward(self, x):
        features = self.body(x).tanh()
        return self.pack(features, self.head(features))


@pytest.mark.parametrize("has_loss", [False, True])
@pytest.mark.parametrize(
    ("pack", "logits", "key"),
    [
        (lambda h, o: (h, o), lambda out: out[1], "1"),
        (lambda h, o: {"features": h, "pred": o}, lambda out: out["pred"], "'pred'"),
        (Both, lambda out: out.pred, "'pred'"),
    ],
)
def test_the_one_output_that_fits_the_classes_is_trained_and_scored(
    simulate, pack, logits, key, has_loss
):
    def loss(output, y):
        return functional.cross_entropy(logits(output), y)

    model = TwoOutputs(pack)
    run = simulate(JOB, model=model, data=alone(X, Y), loss=loss if has_loss else None)
    expected = trained(model, X, Y, loss)
    assert_saved(run, expected)
    right = logits(expected(torch.tensor(X))).argmax(1).numpy() == Y
    assert run.summary["test_accuracy"] == pytest.approx(right.mean())
    assert f"its output {key}, the only one that fits" in notes(run)


def test_the_first_output_stays_the_choice_where_it_fits_and_a_key_names_another(simulate):
    model = TwoOutputs(lambda h, o: (h, o), width=3)
    first = simulate(JOB, model=model, data=alone(X, Y))
    assert_saved(first, trained(model, X, Y, lambda out, y: functional.cross_entropy(out[0], y)))
    assert "no gradient to head.weight" in notes(first)
    named = simulate(JOB, {"model.output": 1}, model=model, data=alone(X, Y))
    assert_saved(named, trained(model, X, Y, lambda out, y: functional.cross_entropy(out[1], y)))
    assert "gradient" not in notes(named)
    with pytest.raises(InputError, match=r"no output 'pred'. For a row, 0 is \[3\], 1 is \[3\]"):
        simulate(JOB, {"model.output": "pred"}, model=model, data=alone(X, Y))


def test_with_a_score_to_spare_the_features_are_still_passed_over(simulate):
    model, y = TwoOutputs(lambda h, o: (h, o)), Y % 2
    model.head = nn.Linear(16, 5)
    run = simulate(JOB, model=model, data=alone(X, y))
    assert_saved(run, trained(model, X, y, lambda out, y: functional.cross_entropy(out[1], y)))


def test_one_hot_rows_and_float_masks_get_an_accuracy(simulate):
    model = nn.Linear(6, 3)
    run = simulate(JOB, model=model, data=alone(X, np.eye(3)[Y]), loss=nn.CrossEntropyLoss())
    right = trained(model, X, Y, functional.cross_entropy)(torch.tensor(X)).argmax(1).numpy() == Y
    assert run.summary["test_accuracy"] == pytest.approx(right.mean())
    x = X.reshape(40, 1, 2, 3)
    masks, model, loss = (x > 0.5).astype("f"), nn.Conv2d(1, 1, 1), nn.BCEWithLogitsLoss()
    run = simulate(JOB, model=model, data=alone(x, masks), loss=loss)
    right = (trained(model, x, masks, loss)(torch.tensor(x)) > 0).numpy() == masks
    assert run.summary["test_accuracy"] == pytest.approx(right.mean())


def test_a_built_in_model_scores_several_labels_a_row(simulate):
    run = simulate(JOB, data=alone(X, TAGS.astype(float)))
    saved = load_file(run.path / "model.safetensors")
    said = torch.tensor(X) @ saved["output.weight"].T + saved["output.bias"] > 0.5
    assert run.summary["test_accuracy"] == pytest.approx((said.numpy() == TAGS).mean())


def test_two_outputs_that_fit_after_one_that_does_not_must_be_told_apart(simulate):
    with pytest.raises(InputError, match=r"model\.output: is missing"):
        simulate(JOB, model=TwoOutputs(lambda h, o: (h, o, -o)), data=alone(X, Y))


class Sometimes(nn.Module):
    """One parameter is never used, and one only once the model has grown, from the second step."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3)
        nn.init.zeros_(self.layer.bias)
        self.never, self.later = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(3))

    def forward(self, x):
        return self.layer(x) * self.later if self.layer.bias.any() else self.layer(x)


@pytest.mark.parametrize(
    ("keys", "kind"), [({}, "SGD"), ({"momentum": 0.9}, "SGD"), ({"optimizer": "adam"}, "Adam")]
)
def test_a_parameter_with_no_gradient_is_passed_over_as_torch_does(simulate, keys, kind):
    model, local = Sometimes(), JOB["local"] | keys | {"weight_decay": 0.5}
    run = simulate(JOB | {"local": local}, model=model, data=alone(X, Y))
    arguments = {key: local[key] for key in ("lr", "momentum", "weight_decay") if key in local}
    optimizer = getattr(torch.optim, kind)
    expected = trained(model, X, Y, functional.cross_entropy, lambda p: optimizer(p, **arguments))
    assert_saved(run, expected)
    assert expected.never.item() == 1 != expected.later[0].item()


@pytest.mark.parametrize(("classes", "channel"), [(3, False), (6, False), (3, True)])
def test_masks_are_scored_pixel_by_pixel(simulate, classes, channel):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(8, 1, 6, 6)).astype("f"), rng.integers(0, classes, (8, 6, 6))
    model = nn.Conv2d(1, classes, 1)
    for loss, kind in [(None, int), (nn.CrossEntropyLoss(), int), (nn.CrossEntropyLoss(), float)]:
        given = (y[:, None] if channel else y).astype(kind)
        run = simulate(JOB, model=model, data=alone(x, given), loss=loss)
        expected = trained(model, x, y, functional.cross_entropy)
        assert_saved(run, expected)
        right = expected(torch.tensor(x)).argmax(1).numpy() == y
        assert run.summary["test_accuracy"] == pytest.approx(right.mean())


@pytest.mark.parametrize(
    ("last", "kind", "loss", "threshold"),
    [
        (nn.Identity, int, None, 0),
        (nn.Identity, float, nn.BCEWithLogitsLoss(pos_weight=torch.full((4,), 9.0)), 0),
        (nn.Sigmoid, float, nn.BCELoss(), 0.5),
        (nn.Sigmoid, int, None, 0.5),
        (nn.Identity, float, nn.MSELoss(), 0.5),
        (nn.Identity, float, None, 0.5),
    ],
)
def test_several_labels_a_row_get_an_accuracy_and_an_f1(simulate, last, kind, loss, threshold):
    model = nn.Sequential(nn.Linear(6, 4), last())
    run = simulate(JOB, model=model, data=alone(X, TAGS.astype(kind)), loss=loss)
    by_default = nn.BCELoss() if threshold else nn.BCEWithLogitsLoss()
    expected = trained(
        model, X, TAGS.astype("f"), loss or (by_default if kind is int else nn.MSELoss())
    )
    assert_saved(run, expected)
    said = expected(torch.tensor(X)).detach().numpy() > threshold
    assert run.summary["test_accuracy"] == pytest.approx((said == TAGS).mean())
    f1 = f1_score(TAGS, said, average="samples", zero_division=1)
    assert run.rounds["test_f1"].item() == pytest.approx(f1)


@pytest.mark.parametrize("loss", [None, nn.CrossEntropyLoss()])
def test_whole_floats_are_classes_to_a_model_that_cannot_take_values(simulate, loss):
    model = nn.Linear(6, 3)
    run = simulate(JOB, model=model, data=alone(X, Y.astype(float)), loss=loss)
    assert_saved(run, trained(model, X, Y, functional.cross_entropy))
    assert "They are taken as classes" in notes(run)
    values = simulate(JOB, model=nn.Linear(6, 1), data=alone(X, Y.astype(float)))
    assert np.isnan(values.summary["test_accuracy"])


def test_bfloat16_inputs_keep_their_values(simulate):
    model, x = nn.Linear(6, 3), torch.tensor(X).bfloat16()
    run = simulate(JOB, model=model, data=alone(x, Y))
    assert_saved(run, trained(model, x.float(), Y, functional.cross_entropy))


def test_batch_norm_with_no_running_statistics_gives_its_bias_for_one_row(simulate):
    model = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3, track_running_stats=False))
    job = {"rounds": 1, "local": {"batch_size": 13}}  # The last batch has one row too.
    run = simulate(job, model=model, data={"only": (X, Y, X[:1], Y[:1])})
    bias = load_file(run.path / "model.safetensors")["1.bias"]
    assert run.summary["test_loss"] == pytest.approx(-bias.log_softmax(0)[Y[0]].item())
    assert not run.rounds["failed"].any()


def test_autocast_follows_a_plain_loop_under_autocast(simulate):
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))

    class Cast(nn.Sequential):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(x).float()

    one = alone(X[:1].repeat(2, 0), Y[:1].repeat(2))  # Equal rows, so their order cannot matter.
    run = simulate(JOB, {"local.autocast": "bfloat16"}, model=model, data=one)
    assert_saved(run, trained(Cast(*model), *one["only"][:2], functional.cross_entropy))
    assert run.summary["test_loss"] != simulate(JOB, model=model, data=one).summary["test_loss"]
