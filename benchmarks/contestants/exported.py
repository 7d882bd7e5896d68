"""An exported workload in plain PyTorch: what Flower, pfl and pooled training have in common."""

import functools
import json
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def _dense(inputs: int, first: int, second: int) -> list[nn.Module]:
    hidden = [nn.Linear(inputs, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()]
    return [nn.Flatten(), *hidden, nn.Linear(second, 10)]


def _convolution(inputs: int, filters: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, filters, 5), nn.ReLU(), nn.MaxPool2d(2)]


LAYERS = {
    "linear": lambda: [nn.Flatten(), nn.Linear(784, 10)],
    "mlp": lambda: _dense(784, 200, 200),
    "lenet": lambda: [*_convolution(1, 6), *_convolution(6, 16), *_dense(256, 120, 84)],
}


def _model(kind: str) -> nn.Module:
    """`kind` is as in raysim's job: a built-in name, or a file and a function in it."""
    file, _, name = kind.rpartition(":")
    return runpy.run_path(file)[name]() if file else nn.Sequential(*LAYERS[name]())


class Exported:
    def __init__(self, file: Path) -> None:
        self._file = np.load(file)
        self.cohort, self.batch_size = int(self._file["cohort"]), int(self._file["batch_size"])
        self.lr = float(self._file["lr"])
        self._starts, self._counts = self._file["starts"].tolist(), self._file["counts"].tolist()
        self.clients = len(self._counts)
        self.model = _model(str(self._file["model"]))
        weights = torch.from_numpy(self._file["weights"])
        parts = weights.split([each.numel() for each in self.model.parameters()])
        for parameter, part in zip(self.model.parameters(), parts, strict=True):
            parameter.data.copy_(part.view_as(parameter))

    @functools.cached_property
    def _train(self) -> tuple[Tensor, Tensor]:
        """Read on first use, so that a server never holds it."""
        return torch.from_numpy(self._file["x"]), torch.from_numpy(self._file["y"])

    @functools.cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        """It outlasts a client, so `step` suits only plain SGD, which has no state."""
        return self.optimizer_maker()(self.model.parameters(), lr=self.lr)

    def optimizer_maker(self, **options: bool) -> Callable[..., torch.optim.Optimizer]:
        """A function of the parameters and `lr`. `options` are further ones of torch's."""
        make, keys = torch.optim.Adam, {"weight_decay": float(self._file["weight_decay"])}
        if self._file["optimizer"] == "sgd":
            make, keys = torch.optim.SGD, keys | {"momentum": float(self._file["momentum"])}
        return lambda parameters, lr: make(
            [each for each in parameters if each.requires_grad], lr=lr, **keys, **options
        )

    def cohorts(self) -> Iterator[list[int]]:
        """The same in every process."""
        generator = np.random.default_rng(0)
        while True:
            yield generator.choice(self.clients, self.cohort, replace=False).tolist()

    def shuffled(self, clients: list[int]) -> Tensor:
        """The positions of these clients' rows."""
        own = torch.cat([self._starts[each] + torch.arange(self._counts[each]) for each in clients])
        return own[torch.randperm(len(own))]

    def rows(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        x, y = self._train
        return x.index_select(0, positions).float().div_(255), y[positions]

    def step(self, x: Tensor, y: Tensor) -> None:
        self._optimizer.zero_grad()
        functional.cross_entropy(self.model(x), y).backward()
        self._optimizer.step()

    @torch.no_grad()
    def accuracy(self) -> float:
        """In small batches, so that it does not set the peak of memory."""
        self.model.eval()
        x, y = torch.from_numpy(self._file["test_x"]), torch.from_numpy(self._file["test_y"])
        guesses = torch.cat([self.model(batch / 255).argmax(1) for batch in x.split(250)])
        return (guesses == y).float().mean().item()


def write_result(scratch: Path, ends: list[float], accuracy: float | None) -> None:
    """`ends` holds the time.time() at which each round ended."""
    (scratch / "result.json").write_text(json.dumps({"ends": ends, "accuracy": accuracy}))
