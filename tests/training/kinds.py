"""Small modules of many kinds. Each takes [rows, 2, 6, 6] values to 3 scores."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class Wrapped(nn.Module):
    """`run(self, x)` is the forward pass, over the named parts."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def tokens(x):
    return x.reshape(-1, 9, 8)


def wide():
    """A plain chain, whose first two layers take the low-rank form."""
    hidden = [nn.Linear(72, 90), nn.Tanh(), nn.Linear(90, 80), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(80, 3))


def convolved():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3))


def normalised():
    first = [nn.Linear(72, 80, bias=False), nn.BatchNorm1d(80), nn.ReLU(True), nn.Dropout(0.3)]
    return nn.Sequential(nn.Flatten(), *first, nn.Linear(80, 5), nn.LayerNorm(5), nn.Linear(5, 3))


def residual(norm=lambda: nn.GroupNorm(2, 4)):
    def run(m, x):
        before = m.stem(x)
        x = m.block(before)
        x += before
        x = functional.avg_pool2d(functional.max_pool2d(x.relu(), 2, 1), 2)
        return m.head(x.view(len(x), -1))

    block = [nn.Conv2d(4, 4, 3, padding="same", groups=2), norm(), nn.Dropout2d(0.2)]
    stem = nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect")
    return Wrapped(run, stem=stem, block=nn.Sequential(*block), head=nn.Linear(16, 3))


def residual_batch_norm():
    return residual(lambda: nn.BatchNorm2d(4))


def along_time():
    layers = [nn.Conv1d(2, 4, 5, 2), nn.InstanceNorm1d(4, affine=True), nn.MaxPool1d(2)]
    return nn.Sequential(nn.Flatten(2), *layers, nn.Dropout(0.1), nn.Flatten(), nn.Linear(32, 3))


def recurrent(kind, width=5, **options):
    def run(m, x):
        outputs, last = m.layer(tokens(x) if m.layer.batch_first else tokens(x).transpose(0, 1))
        lasts = sum(each.sum((0, 2)) for each in (last if kind is nn.LSTM else [last]))
        return m.head(outputs.mean(int(m.layer.batch_first))) + lasts[:, None] * torch.arange(3)

    return Wrapped(run, layer=kind(8, 5, **options), head=nn.Linear(width, 3))


def lstm():
    return recurrent(nn.LSTM, batch_first=True)


def deep_lstm():
    return recurrent(nn.LSTM, 10, num_layers=2, dropout=0.2, bidirectional=True, bias=False)


def projected_lstm():
    return recurrent(nn.LSTM, 2, proj_size=2)


def gru():
    return recurrent(nn.GRU, 10, num_layers=2, dropout=0.2, bidirectional=True, batch_first=True)


def rnn():
    return recurrent(nn.RNN, nonlinearity="relu")


def cells():
    def run(m, x):
        first = second = third = None
        for step in tokens(x).unbind(1)[:3]:
            first = m.lstm(step, first)
            second = m.gru(first[0], second)
            third = m.rnn(second, third)
        return third

    return Wrapped(run, lstm=nn.LSTMCell(8, 4), gru=nn.GRUCell(4, 4), rnn=nn.RNNCell(4, 3))


def encoder():
    def run(m, x):
        patches = m.patches(x).flatten(2).transpose(1, 2)
        return m.head(m.layer(torch.cat([m.first.expand(len(x), -1, -1), patches], 1))[:, 0])

    return Wrapped(
        run,
        patches=nn.Conv2d(2, 8, 2, 2),
        first=nn.Parameter(torch.zeros(1, 1, 8)),
        layer=nn.TransformerEncoderLayer(8, 2, 6, batch_first=True),
        head=nn.Linear(8, 3),
    )


def decoder():
    def run(m, x):
        x, later = tokens(x).transpose(0, 1), torch.ones(9, 9).triu(1).bool()
        padding = (x[:4, :, 0].T > 0.5) & (torch.arange(4) > 0)
        x = m.layer(x, x[:4], later, tgt_is_causal=True, memory_key_padding_mask=padding)
        return m.head(m.pool(x[-1:], x, x)[0][0])

    layer, pool = nn.TransformerDecoderLayer(8, 2, 6), nn.MultiheadAttention(8, 2)
    return Wrapped(run, layer=layer, pool=pool, head=nn.Linear(8, 3))


def grouped_queries():
    def run(m, x):
        query, key = m.query(x.flatten(2, 3).view(-1, 4, 3, 6)), m.key(x)
        seen = functional.scaled_dot_product_attention(
            query, key, key, key[:, :1, :3] > 0.2, scale=0.3, enable_gqa=True
        )
        return seen.mean((1, 3))

    return Wrapped(run, query=nn.Linear(6, 6), key=nn.Linear(6, 6))


def adapted():
    def run(m, x):
        x = m.stem(x).flatten(1)
        return m.base(x) + m.up(m.down(x))

    frozen = {"stem": nn.Conv2d(2, 4, 3), "base": nn.Linear(64, 3)}
    module = Wrapped(run, **frozen, down=nn.Linear(64, 2, False), up=nn.Linear(2, 3, False))
    for name in frozen:
        getattr(module, name).requires_grad_(False)
    module.base.bias.requires_grad_(True)
    return module


def tied():
    def run(m, x):
        x = m.embedding((tokens(x)[..., 0] * 3).long()).mean(1)
        return m.head(m.twice(m.twice(x).tanh()))

    module = Wrapped(run, embedding=nn.Embedding(3, 70), twice=nn.Linear(70, 70))
    module.head = nn.Linear(70, 3)
    module.head.weight = module.embedding.weight
    return module


def padded_tokens():
    def run(m, x):
        return m.embedding((x[:, 0, 0].nan_to_num() * 4).long()).mean(1)

    return Wrapped(run, embedding=nn.Embedding(4, 3, padding_idx=2))


def sampled():
    """Its noise is drawn into memory that a stack lays out in another way than the loop."""

    def run(m, x):
        mean = m.norm(m.first(x.flatten(1)))
        return m.head(mean + torch.empty_like(mean).normal_())

    return Wrapped(run, first=nn.Linear(72, 4), norm=nn.BatchNorm1d(4), head=nn.Linear(4, 3))


def wide_lstm():
    def run(m, x):
        outputs, (_, memory) = m.layer(tokens(x)[:, :3].transpose(0, 1))
        return m.head(outputs[-1] + memory[0])

    return Wrapped(run, layer=nn.LSTM(8, 90), head=nn.Linear(90, 3))


def shaken():
    """It draws from NumPy, but only on a batch of four rows."""

    def run(m, x):
        return m.first(x.flatten(1) / x.max()) * (np.random.rand() if len(x) == 4 else 1)  # noqa: NPY002

    return Wrapped(run, first=nn.Linear(72, 3))


def rebinding():
    def run(m, x):
        m.first.weight.data = m.first.weight.data.renorm(2, 0, 100.0)
        return m.first(x.flatten(1))

    return Wrapped(run, first=nn.Linear(72, 3))


def noisy():
    def run(m, x):
        x = m.first(x.flatten(1))
        kept = x.new_empty(len(x), 1).bernoulli_(0.8)
        return x * (1 + kept) + 0.1 * torch.randn_like(x) + 0.1 * torch.rand(len(x), 3)

    return Wrapped(run, first=nn.Linear(72, 3))


def centred():
    """Its rows affect one another, though only when a later one is the largest."""
    return Wrapped(lambda m, x: m.first(x.flatten(1) / x.max()), first=nn.Linear(72, 3))


def wary():
    """It treats a lone row in its own way."""
    return Wrapped(lambda m, x: m.first(x.flatten(1)) * min(len(x), 2), first=nn.Linear(72, 3))


def remembering():
    def run(m, x):
        x = m.first(x.flatten(1))
        m.mean = 0.5 * m.mean + x.detach().mean(0)
        return x - m.mean

    module = Wrapped(run, first=nn.Linear(72, 3))
    module.register_buffer("mean", torch.zeros(3))
    return module


def parametrized():
    layer = nn.utils.parametrize.register_parametrization(nn.Linear(72, 3), "weight", nn.Tanh())
    return nn.Sequential(nn.Flatten(), layer)


def moody():
    """It reads a value, which a stack cannot, but only on a batch of two rows."""

    def run(m, x):
        return m.first(x.flatten(1) / x.max()) * (x.sum().item() / 50 if len(x) == 2 else 1)

    return Wrapped(run, first=nn.Linear(72, 3), spare=nn.Linear(2, 2))


CHAINS = [wide, convolved]
PADDED = [
    *(residual, along_time, lstm, deep_lstm, projected_lstm, gru, rnn, cells, encoder, decoder),
    *(grouped_queries, adapted, parametrized, padded_tokens, wide_lstm),
]
UNPADDED = [normalised, residual_batch_norm, noisy, centred, remembering, tied, wary, sampled]
