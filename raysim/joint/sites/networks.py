"""The bottom and top models, their optimisers and the loss."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raysim.job.schema.joint import JointJob
from raysim.joint.sites.columns import Targets
from raysim.joint.sites.messages import Score
from raysim.joint.sites.widths import bottom_widths, top_widths
from raysim.util.arrays import Array, Floats, Ints
from raysim.util.draws import Draws


class Network:
    """Linear layers with ReLU between them. Weights are named as in such an `nn.Sequential`."""

    def __init__(self, job: JointJob, widths: list[int], draws: Draws) -> None:
        self.weights: dict[str, Tensor] = {}
        for layer, (before, after) in enumerate(pairwise(widths)):
            # The range that `nn.Linear` starts from, with keyed draws in place of torch's.
            luck, bound = draws.generator(layer), 1 / math.sqrt(max(before, 1))
            for name, shape in (("weight", (after, before)), ("bias", (after,))):
                start = torch.tensor(luck.uniform(-bound, bound, shape), dtype=torch.float32)
                self.weights[f"{2 * layer}.{name}"] = start.requires_grad_()
        keys, weights = job.training, list(self.weights.values())
        self._optimizer = (
            torch.optim.Adam(weights, keys.lr, weight_decay=keys.weight_decay)
            if keys.optimizer == "adam"
            else torch.optim.SGD(weights, keys.lr, keys.momentum, weight_decay=keys.weight_decay)
        )

    def __call__(self, x: Tensor) -> Tensor:
        """[people, first width] to [people, last width]"""
        for at in range(0, len(self.weights), 2):
            x = x.relu() if at else x
            x = functional.linear(x, self.weights[f"{at}.weight"], self.weights[f"{at}.bias"])
        return x

    def step(self) -> None:
        self._optimizer.step()
        self._optimizer.zero_grad()

    def state(self) -> dict[str, Any]:
        return {"weights": self.weights, "optimizer": self._optimizer.state_dict()}

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(state["weights"][name])
        self._optimizer.load_state_dict(state["optimizer"])


def bottom_model(job: JointJob, site: str, inputs: int) -> Network:
    return Network(job, bottom_widths(job, inputs), Draws(job.seed, "bottom model", site))


class Top:
    """The top model with the targets that it is to predict."""

    def __init__(self, job: JointJob, sites: int, targets: Targets) -> None:
        widths = top_widths(job, sites, targets.width)
        self.network = Network(job, widths, Draws(job.seed, "top model"))
        self._targets = targets

    def backward(self, outputs: Sequence[Tensor], batch: Ints) -> Score:
        """Pass the gradient of a batch's mean loss back. Each output is [batch, model.outputs]."""
        targets, raw = self._targets, self.network(torch.cat([*outputs], dim=1))
        y = targets.train[batch]
        if targets.classes:
            functional.cross_entropy(raw, torch.from_numpy(y)).backward()
        else:
            scaled = torch.tensor((y - targets.centre) / targets.spread, dtype=torch.float32)
            functional.mse_loss(raw[:, 0], scaled).backward()
        return Predictions(raw, y, targets).score

    @torch.no_grad()
    def test(self, outputs: Sequence[Tensor]) -> "Predictions":
        raw = self.network(torch.cat([*outputs], dim=1))
        return Predictions(raw, self._targets.test, self._targets)


class Predictions:
    """Arrays are [people]. The loss is cross-entropy, or squared error in the target's units."""

    predicted: Array
    losses: Floats
    hits: Floats  # NaN for amounts

    def __init__(self, raw: Tensor, y: Array, targets: Targets) -> None:
        raw = raw.detach().double()
        if targets.classes:
            self.predicted = raw.argmax(dim=1).numpy()
            self.losses = functional.cross_entropy(raw, torch.tensor(y), reduction="none").numpy()
            self.hits = (self.predicted == y).astype(np.float64)
        else:
            self.predicted = raw[:, 0].numpy() * targets.spread + targets.centre
            self.losses, self.hits = (self.predicted - y) ** 2, np.full(len(y), np.nan)
        self.score = Score(float(self.losses.mean()), float(self.hits.mean()))


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """As at a site's actor, so that sums round alike with actors and without."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
