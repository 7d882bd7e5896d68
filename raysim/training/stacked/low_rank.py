"""A linear layer's weights for clients with few rows, which are never formed.

A client's weights are the global ones + Dᵀ X, where X holds the inputs that it has seen and D their
descents. So the global weights are multiplied once for the whole stack, and so is the sum of the
updates. Momentum, decay, a pull and an offset are all linear: they only scale each step's D, and
add multiples of the global weights and of the offset.
"""

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from raysim.training.stacked.parameter import Cursor, Trained
from raysim.training.trainer import Optimizer
from raysim.util.arrays import Floats, Ints


def values_held(shape: tuple[int, ...], rows: int | Ints) -> Ints:
    """What a client holds for such weights, in the smaller of the two forms."""
    outputs, inputs = shape
    held: Ints = np.minimum(inputs * outputs, rows * (inputs + outputs))
    return held


def is_faster(shape: tuple[int, ...], rows: int) -> bool:
    """A step reads half of X and D on average, where it would read and write all of a copy."""
    return rows * sum(shape) < 2 * math.prod(shape)


@functools.lru_cache(16)
def responses(optimizer: Optimizer, steps: int) -> Floats:
    """[steps] How much of a descent is in the model, when this many more steps have followed it."""
    moved, velocity = np.ones(steps), 1.0
    for step in range(1, steps):
        velocity = (
            optimizer.momentum * velocity
            - optimizer.lr * (optimizer.pull + optimizer.decay) * moved[step - 1]
        )
        moved[step] = moved[step - 1] + velocity
    return moved


class LowRank(Trained):
    def __init__(
        self,
        start: Tensor,
        steps: Ints,
        rows: int,
        optimizer: Optimizer,
        offset: Tensor | None,
        cursor: Cursor,
    ) -> None:
        """`steps` is [clients], the most first. `rows` is the most that a client has in a step."""
        self._start, self._steps, self._rows = start, steps, rows
        self._optimizer, self._offset, self._cursor = optimizer, offset, cursor
        (outputs, inputs), most = start.shape, int(steps[0])
        self._inputs = start.new_empty(len(steps), most * rows, inputs)
        self._descents = start.new_empty(len(steps), most * rows, outputs)
        self._foreseen: Tensor | None = None
        response = responses(optimizer, most)
        # After this many steps, the multiple of what is added at every step: the offset, and decay.
        self._multiples: list[float] = [0.0, *(-optimizer.lr * response.cumsum()).tolist()]
        self._factors = (
            start.new_tensor(response[::-1].repeat(rows)) if (response != 1).any() else None
        )

    def foresee(self, inputs: list[Tensor]) -> None:
        """Multiply the offsets by every step's input at once, so that they are read only once."""
        assert self._offset is not None
        rows = self._rows
        for step, x in enumerate(inputs):
            self._inputs[: len(x), step * rows : (step + 1) * rows] = x
            self._inputs[len(x) :, step * rows : (step + 1) * rows] = 0
        self._foreseen = torch.bmm(self._inputs[:, rows:], self._offset.mT)

    def forward(self, x: Tensor) -> Tensor:
        output, some, step = x @ self._start.t(), self._cursor.clients, self._cursor.step
        if step:
            inputs, descents = self._history(some, step)
            products = self._scaled(torch.bmm(x, inputs.mT), step)
            output.baddbmm_(products, descents, beta=1 + self._decayed(step))
            if self._foreseen is not None:
                foreseen = self._foreseen[some, (step - 1) * self._rows : step * self._rows]
                output.add_(foreseen, alpha=self._multiples[step])
            elif self._offset is not None:
                output.baddbmm_(x, self._offset[some].mT, alpha=self._multiples[step])
        return output

    def backward(self, descent: Tensor) -> Tensor:
        earlier, some, step = descent @ self._start, self._cursor.clients, self._cursor.step
        if step:
            inputs, descents = self._history(some, step)
            products = self._scaled(torch.bmm(descent, descents.mT), step)
            earlier.baddbmm_(products, inputs, beta=1 + self._decayed(step))
            if self._offset is not None:
                earlier.baddbmm_(descent, self._offset[some], alpha=self._multiples[step])
        return earlier

    def step_from(self, descent: Tensor, x: Tensor) -> None:
        some, first, rows = self._cursor.clients, self._cursor.step * self._rows, x.shape[1]
        for kept, new in ((self._inputs, x), (self._descents, descent)):
            slot = kept[some, first : first + self._rows]
            if rows != self._rows:
                slot = slot.zero_().narrow(1, 0, rows)
            slot.copy_(new)

    def add_up(self, weights: Tensor, total: Tensor, squares: Tensor | None) -> None:
        assert self._offset is None
        for some, steps in self._runs():
            inputs, descents = self._history(some, steps)
            descents, decayed = self._scaled(descents.mT, steps).mT, self._decayed(steps)
            if squares is not None:
                products = torch.bmm(inputs, inputs.mT) * torch.bmm(descents, descents.mT)
                square = products.sum((1, 2))
                if decayed:
                    along = (inputs @ self._start.t()).mul_(descents).sum((1, 2))
                    square += 2 * decayed * along + decayed**2 * self._start.square().sum()
                squares[some] += square.clamp_(min=0)
            weighted = descents.mul_(weights[some, None, None])
            total.addmm_(weighted.flatten(0, 1).t(), inputs.flatten(0, 1))
            if decayed:
                total.addcmul_(self._start, weights[some].sum(), value=decayed)

    def write_updates(self, updates: Tensor) -> None:
        for some, steps in self._runs():
            inputs, descents = self._history(some, steps)
            descents = self._scaled(descents.mT, steps)
            for place, client in enumerate(range(some.start, some.stop)):
                factors, update = (descents[place], inputs[place]), updates[client]
                if self._offset is None:
                    torch.mm(*factors, out=update)
                else:
                    multiple = self._multiples[steps]
                    torch.addmm(self._offset[client], *factors, beta=multiple, out=update)
                if decayed := self._decayed(steps):
                    update.add_(self._start, alpha=decayed)

    def _history(self, some: slice, steps: int) -> tuple[Tensor, Tensor]:
        seen = steps * self._rows
        return self._inputs[some, :seen], self._descents[some, :seen]

    def _scaled(self, by_row: Tensor, steps: int) -> Tensor:
        """[..., rows seen] In place, each by its factor after this many steps."""
        if self._factors is None:
            return by_row
        return by_row.mul_(self._factors[-steps * self._rows :])

    def _decayed(self, steps: int) -> float:
        """The multiple of the global weights that is in the update after this many steps."""
        return self._optimizer.decay * self._multiples[steps]

    def _runs(self) -> list[tuple[slice, int]]:
        """Each run of clients that took as many steps, so that none is padded."""
        edges = [0, *(np.flatnonzero(np.diff(self._steps)) + 1).tolist(), len(self._steps)]
        return [(slice(a, b), int(self._steps[a])) for a, b in itertools.pairwise(edges)]
