"""Modules of the kinds that researchers bring. Each takes rows of 6 values, or of 6 tokens."""

import random

import torch
from torch import nn
from torch.nn import functional


def normalised():
    return nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3))


def dropping():
    return nn.Sequential(nn.Linear(6, 20), nn.ReLU(), nn.Dropout(0.5), nn.Linear(20, 3))


def frozen():
    module = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))
    module[0].requires_grad_(False)
    return module


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(3, 4), nn.Linear(4, 3)
        self.recurrent = nn.GRU(4, 4, batch_first=True)
        self.head.weight = self.embedding.weight
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return self.head(self.recurrent(self.embedding(x))[0][:, -1])


class Everything(Tied):
    def __init__(self):
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(4), nn.Dropout(0.2)
        self.recurrent.bias_hh_l0.requires_grad_(False)
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, x):
        if self.training:
            self.seen = self.seen + len(x)
        last = self.recurrent(self.embedding(x))[0][:, -1]
        return self.head(self.dropout(self.norm(last))) + self.mask[:3]


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.first = nn.Linear(4, 3, bias=False), nn.Conv2d(1, 2, 2, padding=1)

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.first(x.view(-1, 1, 2, 3))), 2)
        return functional.log_softmax(self.last(x.view(x.size(0), -1)), dim=1)


def activated():
    kinds = [nn.Tanh(), nn.GELU(), nn.LeakyReLU(0.2, inplace=True), nn.SiLU(), nn.Sigmoid()]
    inner = nn.Sequential(*(layer for each in kinds for layer in (nn.Linear(6, 6), each)))
    return nn.Sequential(inner, nn.Identity(), nn.LazyLinear(3)).double()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.last = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        return self.last(x + self.inner(x))


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * min(self.calls, 3)


def twice():
    shared = nn.Linear(6, 6)
    return nn.Sequential(shared, nn.ReLU(), shared, nn.Linear(6, 3))


class Keeping(nn.Module):
    """It keeps an activation, has extra state, and squeezes away a lone row's axis."""

    def __init__(self):
        super().__init__()
        self.inner = nn.utils.spectral_norm(nn.Linear(6, 3))

    def forward(self, x):
        self.features = self.inner(x)
        return self.features.squeeze()

    def get_extra_state(self):
        return {"version": 2}

    def set_extra_state(self, state):
        pass


class Skipping(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)

    def forward(self, x):
        return super().forward(x.flip(1) if self.training and random.random() < 0.01 else x)


class Branching(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)

    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def masked():
    module = nn.Linear(6, 3)
    nn.init.zeros_(module.weight).register_hook(lambda gradient: gradient.tril())
    return module
