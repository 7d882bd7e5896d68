"""Operations for `flops_per_second`, against arithmetic. A product and its sum count as two."""

import numpy as np
import pytest
import torch
from torch import nn

from raysim.job.load import load_job
from raysim.models.cost import flops_of
from tests.support import quadratic

SEGMENTS = {"a": {"clients": 1, "flops_per_second": 1e6}}
TOKENS, WIDTH, HIDDEN = 100, 16, 32
# Queries, keys, values and the output; then the scores, and the values weighted by them.
ATTENTION = 4 * 2 * TOKENS * WIDTH**2 + 2 * 2 * TOKENS**2 * WIDTH
LAYER = ATTENTION + 2 * 2 * TOKENS * WIDTH * HIDDEN
X = torch.ones(3, TOKENS, WIDTH)


def layer():
    return nn.TransformerEncoderLayer(WIDTH, 2, HIDDEN, batch_first=True)


def attention():
    return nn.MultiheadAttention(WIDTH, 2, batch_first=True)


def counted(module, *inputs, **named):
    return flops_of(load_job(quadratic(SEGMENTS)), lambda: module.eval()(*inputs, **named), 3)


def test_a_step_of_a_transformer_takes_its_operations_over_the_speed(plan):
    model = nn.Sequential(layer(), nn.Flatten(), nn.Linear(TOKENS * WIDTH, 2))
    data = {"a": (np.ones((10, TOKENS, WIDTH), "f"), np.arange(10) % 2) * 2}
    job = {"rounds": 1, "local": {"steps": 1, "batch_size": 10}, "segments": SEGMENTS}
    seconds = 3 * 10 * (LAYER + 2 * TOKENS * WIDTH * 2) / 1e6
    assert seconds == pytest.approx(31.68)
    assert plan(job, model=model, data=data).updates["seconds"][0] == pytest.approx(seconds)


@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
@pytest.mark.parametrize(
    ("make", "inputs", "expected"),
    [
        (attention, (X, X, X), ATTENTION),
        (attention, (X, X, X, None, False), ATTENTION),
        (lambda: layer().requires_grad_(False), (X,), LAYER),
        pytest.param(lambda: torch.jit.script(layer()), (X,), LAYER, marks=pytest.mark.slow),
        (
            lambda: nn.TransformerEncoder(layer(), 2).requires_grad_(False),
            (X, None, torch.arange(TOKENS).expand(3, -1) > 50),
            2 * LAYER,
        ),
        (lambda: nn.Bilinear(WIDTH, WIDTH, 5), (X, X), TOKENS * 5 * 2 * (WIDTH**2 + WIDTH)),
    ],
    ids=["attention", "without its weights", "frozen", "scripted", "padded", "bilinear"],
)
def test_a_fused_layer_is_not_free(make, inputs, expected):
    assert counted(make(), *inputs) == expected
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
def test_the_attention_of_a_hugging_face_model_counts(kernel):
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=9,
        hidden_size=WIDTH,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=HIDDEN,
        attn_implementation=kernel,
    )
    model = transformers.BertModel(config, add_pooling_layer=False)
    assert counted(model, input_ids=torch.ones(3, TOKENS, dtype=torch.int64)) == 2 * LAYER
