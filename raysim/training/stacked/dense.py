"""Stacked layers over rows. Activations are [clients, rows, features]."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from raysim.training.stacked.layer import Drift, Layer, Learning, Named, row_products
from raysim.util.arrays import Ints


def values_held(module: nn.Linear, rows: int | Ints) -> Ints:
    """What a client holds for this layer, in the smaller of the two forms."""
    outputs, inputs = module.weight.shape
    held: Ints = np.minimum(inputs * outputs, rows * (inputs + outputs))
    return held


class Linear(Learning):
    """A linear layer with weights for each client. For SGD a step changes them in place."""

    def forward(self, x: Tensor) -> Tensor:
        self._x = x
        output = row_products(x, self.own["weight"][: len(x)])
        return output.add_(self.own["bias"][: len(x), None]) if "bias" in self.own else output

    def backward(self, descent: Tensor) -> Tensor:
        return torch.bmm(descent, self.own["weight"][: len(descent)])

    def step(self, descent: Tensor) -> None:
        self.into["weight"][: len(descent)].baddbmm_(descent.mT, self._x)
        if "bias" in self.own:
            self.into["bias"][: len(descent)].add_(descent.sum(1))


class LowRankLinear(Layer):
    """A linear layer for clients with few rows. A client's weights are the global ones + Dᵀ X.

    X holds the inputs that it has seen and D their descents. Its weights are never formed, so the
    global ones are multiplied once for the whole stack, and so is the sum of the updates. A pull
    toward the global weights only scales D, and an offset adds a multiple of itself.
    """

    def __init__(self, start: Named, size: int, most_rows: int, drift: Drift) -> None:
        self._weight, self._drift = start["weight"], drift
        outputs, inputs = self._weight.shape
        self._inputs = self._weight.new_empty(size, most_rows, inputs)
        self._descents = self._weight.new_empty(size, most_rows, outputs)
        self._offset = drift.offsets["weight"] if drift.offsets else None
        self._multiples = np.zeros(size)  # of the offset
        biases = {"bias": start["bias"].repeat(size, 1)} if "bias" in start else {}
        self._biases = Learning(biases, biases, start, drift)
        self._seen, self._ends = 0, np.zeros(size, np.int64)
        self._foreseen: Tensor | None = None

    def foresee(self, inputs: list[Tensor]) -> None:
        """Multiply the offsets by every step's input at once, so that they are read only once."""
        assert self._offset is not None
        rows = inputs[0].shape[1]
        for step, x in enumerate(inputs):
            self._inputs[: len(x), step * rows : (step + 1) * rows] = x
            self._inputs[len(x) :, step * rows : (step + 1) * rows] = 0
        self._foreseen = torch.bmm(self._inputs[:, rows:], self._offset.mT)

    def forward(self, x: Tensor) -> Tensor:
        self._x = x
        output = x @ self._weight.t()
        for bias in self._biases.own.values():
            output += bias[: len(x), None]
        if self._seen:
            inputs, descents = self._history(len(x))
            output.baddbmm_(row_products(x, inputs), descents)
            if self._foreseen is not None:
                products = self._foreseen[: len(x), self._seen - x.shape[1] : self._seen]
                output.add_(products, alpha=self._multiples[0])
            elif self._offset is not None:
                output.baddbmm_(x, self._offset[: len(x)].mT, alpha=self._multiples[0])
        return output

    def backward(self, descent: Tensor) -> Tensor:
        earlier = descent @ self._weight
        if self._seen:
            inputs, descents = self._history(len(descent))
            earlier.baddbmm_(row_products(descent, descents), inputs)
            if self._offset is not None:
                earlier.baddbmm_(descent, self._offset[: len(descent)], alpha=self._multiples[0])
        return earlier

    def drift(self, clients: int) -> None:
        kept = 1 - self._drift.pull
        self._multiples[:clients] = kept * self._multiples[:clients] + self._drift.rate
        if self._drift.pull:
            self._history(clients)[1].mul_(kept)
        self._biases.drift(clients)

    def step(self, descent: Tensor) -> None:
        at_work, rows, _ = descent.shape
        new = slice(self._seen, self._seen + rows)
        self._inputs[:at_work, new], self._descents[:at_work, new] = self._x, descent
        for bias in self._biases.own.values():
            bias[:at_work].add_(descent.sum(1))
        self._ends[:at_work] = self._seen = self._seen + rows

    def add_up(self, weights: Tensor, totals: Named, squares: Tensor | None) -> None:
        assert self._offset is None
        for some, inputs, descents in self._runs():
            if squares is not None:
                products = torch.bmm(inputs, inputs.mT) * torch.bmm(descents, descents.mT)
                squares[some] += products.sum((1, 2)).clamp_(min=0)
            weighted = (descents * weights[some, None, None]).flatten(0, 1)
            totals["weight"].addmm_(weighted.t(), inputs.flatten(0, 1))
        self._biases.add_up(weights, totals, squares)

    def write_updates(self, updates: Named) -> None:
        for client, (rows, multiple) in enumerate(zip(self._ends, self._multiples, strict=True)):
            descents, inputs = self._descents[client, :rows].t(), self._inputs[client, :rows]
            if self._offset is None:
                torch.mm(descents, inputs, out=updates["weight"][client])
            else:
                own = self._offset[client]
                torch.addmm(own, descents, inputs, beta=multiple, out=updates["weight"][client])
        self._biases.write_updates(updates)

    def _history(self, clients: int) -> tuple[Tensor, Tensor]:
        return self._inputs[:clients, : self._seen], self._descents[:clients, : self._seen]

    def _runs(self) -> list[tuple[slice, Tensor, Tensor]]:
        """The history of each run of clients that took as many steps, so that none is padded."""
        edges = [0, *(np.flatnonzero(np.diff(self._ends)) + 1).tolist(), len(self._ends)]
        runs = [(slice(a, b), int(self._ends[a])) for a, b in itertools.pairwise(edges)]
        return [(some, self._inputs[some, :end], self._descents[some, :end]) for some, end in runs]


class Constant(Learning):
    """The stacked form of `Point`."""

    def forward(self, x: Tensor) -> Tensor:
        return self.own["w"][: len(x), None].expand(-1, x.shape[1], -1)

    def step(self, descent: Tensor) -> None:
        self.into["w"][: len(descent)].add_(descent.sum(1))
