"""The benchmark's own models, in plain torch. Each takes images, [rows, 1, 28, 28], to 10 scores.

raysim's jobs and the peers load this same file.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


def mlp() -> nn.Module:
    hidden = [nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, 10))


def normalised() -> nn.Module:
    first = [nn.Linear(784, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2)]
    second = [nn.Linear(64, 32), nn.LayerNorm(32), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *first, *second, nn.Linear(32, 10))


def lenet() -> nn.Module:
    first = [nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    hidden = [nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()]
    return nn.Sequential(*first, *second, nn.Flatten(), *hidden, nn.Linear(84, 10))


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm1 = nn.GroupNorm(4, channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm2 = nn.GroupNorm(4, channels)

    def forward(self, x: Tensor) -> Tensor:
        out = functional.relu(self.norm1(self.conv1(x)))
        return functional.relu(x + self.norm2(self.conv2(out)))


def residual() -> nn.Module:
    stem = [nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.ReLU()]
    head = [nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16 * 7 * 7, 10)]
    return nn.Sequential(*stem, Block(16), Block(16), *head)


class Recurrent(nn.Module):
    """Reads an image as 28 steps of one line each."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.lstm = nn.LSTM(28, width, batch_first=True)
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.lstm(x.squeeze(1))
        return self.head(states[:, -1])


def lstm() -> nn.Module:
    return Recurrent()


class Patches(nn.Module):
    """Turns an image into 16 tokens, [rows, 16, width], of 7 by 7 pixels each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(49, width)
        self.position = nn.Parameter(torch.randn(1, 16, width))

    def forward(self, x: Tensor) -> Tensor:
        patches = x.reshape(-1, 4, 7, 4, 7).transpose(2, 3).reshape(-1, 16, 49)
        return self.project(patches) + self.position


class Transformer(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.patches = Patches(width)
        self.layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layer(self.patches(x)).mean(1))


def transformer() -> nn.Module:
    return Transformer()


class LowRank(nn.Module):
    """A linear layer with a LoRA adapter, which starts at zero."""

    def __init__(self, base: nn.Linear, rank: int = 4, alpha: float = 8) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        self.scale = alpha / rank
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.scale * self.up(self.down(x))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm1(x)
        query, key, value = (
            layer(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class Adapted(nn.Module):
    """Two frozen transformer layers. The adapters on queries and values train, as does the head."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.patches = Patches(width)
        self.layers = nn.Sequential(EncoderLayer(width), EncoderLayer(width))
        self.norm = nn.LayerNorm(width)
        self.requires_grad_(False)
        for layer in self.layers:
            layer.query, layer.value = LowRank(layer.query), LowRank(layer.value)
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.layers(self.patches(x))).mean(1))


def lora() -> nn.Module:
    return Adapted()
