"""One parameter of every client in a stack, and how a step changes it.

A `descent` is a multiple of the gradient of each client's mean loss: −lr for SGD, and otherwise 1.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from raysim.training.fused import adam_step
from raysim.training.trainer import Optimizer

_CACHED_BYTES = 2**19


@dataclass
class Cursor:
    """Which step this is, and which clients take it. A stack's parameters share one."""

    clients: slice
    step: int = 0  # from 0


class Parameter:
    """In each step, a client's parameter is given one descent, once nothing needs its values."""

    def __init__(self, values: Tensor, cursor: Cursor) -> None:
        self._values, self._cursor = values, cursor

    @property
    def values(self) -> Tensor:
        """[clients, ...]"""
        return self._values[self._cursor.clients]

    def forward(self, x: Tensor) -> Tensor:
        """[clients, rows, outputs] x Wᵀ, for a linear layer's weights."""
        return torch.bmm(x, self.values.mT)

    def backward(self, descent: Tensor) -> Tensor:
        """[clients, rows, inputs] The descent on x, from that on x Wᵀ."""
        return torch.bmm(descent, self.values)

    def step(self, descent: Tensor) -> None:
        """Take the descent on the parameter itself."""
        raise NotImplementedError

    def step_from(self, descent: Tensor, x: Tensor) -> None:
        """Take the descent on x Wᵀ."""
        raise NotImplementedError


class Gradient(Parameter):
    """The parameter stays as it is, and its gradient is written into [clients, ...] `into`."""

    def __init__(self, values: Tensor, into: Tensor, cursor: Cursor) -> None:
        super().__init__(values, cursor)
        self._into = into

    def step(self, descent: Tensor) -> None:
        self._into[self._cursor.clients] = descent

    def step_from(self, descent: Tensor, x: Tensor) -> None:
        self._into[self._cursor.clients].baddbmm_(descent.mT, x, beta=0)


class Trained(Parameter):
    """A parameter that takes its own steps from the global model's."""

    def add_up(self, weights: Tensor, total: Tensor, squares: Tensor | None) -> None:
        """Add Σ weight × update to `total`, and each update's squared norm to `squares`."""
        raise NotImplementedError

    def write_updates(self, updates: Tensor) -> None:
        """Write each client's update into [clients, ...]. Called in place of `add_up`."""
        raise NotImplementedError


class Copies(Trained):
    """Each client has its own copy, which a step changes in place."""

    def __init__(
        self, start: Tensor, size: int, optimizer: Optimizer, offset: Tensor | None, cursor: Cursor
    ) -> None:
        super().__init__(start.repeat(size, *[1] * start.ndim), cursor)
        self._start, self._optimizer, self._offset = start, optimizer, offset
        self._velocity = torch.zeros_like(self._values) if optimizer.momentum else None  # −lr × v

    def step(self, descent: Tensor) -> None:
        self._settle(self._drifted().add_(descent))

    def step_from(self, descent: Tensor, x: Tensor) -> None:
        self._settle(self._drifted().baddbmm_(descent.mT, x))

    def add_up(self, weights: Tensor, total: Tensor, squares: Tensor | None) -> None:
        flat = self._values.sub_(self._start).reshape(len(weights), -1)
        total.view(-1).addmv_(flat.t(), weights)
        if squares is not None:
            squares += flat.square().sum(1)

    def write_updates(self, updates: Tensor) -> None:
        torch.sub(self._values, self._start, out=updates)

    def _drifted(self) -> Tensor:
        """What the descent is added to, with the rest of the step in it already."""
        optimizer, some = self._optimizer, self._cursor.clients
        into = values = self.values
        if self._velocity is not None:
            into = self._velocity[some].mul_(optimizer.momentum)
        if optimizer.pull or optimizer.decay:
            into.add_(values, alpha=-optimizer.lr * (optimizer.pull + optimizer.decay))
        if optimizer.pull:
            into.add_(self._start, alpha=optimizer.lr * optimizer.pull)
        if self._offset is not None:
            into.add_(self._offset[some], alpha=-optimizer.lr)
        return into

    def _settle(self, moved: Tensor) -> None:
        if self._velocity is not None:
            self.values.add_(moved)


class AdamCopies(Copies):
    def __init__(
        self, start: Tensor, size: int, optimizer: Optimizer, offset: Tensor | None, cursor: Cursor
    ) -> None:
        super().__init__(start, size, optimizer, offset, cursor)
        self._mean, self._square = torch.zeros_like(self._values), torch.zeros_like(self._values)

    def step(self, descent: Tensor) -> None:
        self._move(self._cursor.clients.start or 0, descent.contiguous())

    def step_from(self, descent: Tensor, x: Tensor) -> None:
        """A few clients at a time, so that their gradients never leave a CPU's cache."""
        most = max(1, _CACHED_BYTES // self._start.nbytes) if x.is_cpu else len(x)
        for first in range(0, len(x), most):
            gradient = torch.bmm(descent[first : first + most].mT, x[first : first + most])
            self._move((self._cursor.clients.start or 0) + first, gradient)

    def _move(self, first: int, gradient: Tensor) -> None:
        some = slice(first, first + len(gradient))
        values, state = self._values[some], (self._mean[some], self._square[some])
        if self._optimizer.pull:
            gradient = gradient.add(values - self._start, alpha=self._optimizer.pull)
        if self._offset is not None:
            gradient = gradient + self._offset[some]
        count = values.new_full((), self._cursor.step + 1, dtype=torch.float32)
        adam_step(self._optimizer, *([each] for each in (values, gradient, *state, count)))
