"""Passes of a stack through the module's own `forward`, with autograd."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.models.spec import Mapped
from raysim.models.task import Task
from raysim.training.batches import Batch, Group
from raysim.training.loop import LoopTrainer
from raysim.training.reader import indexed
from raysim.training.stacked.mapped.axis import Axis
from raysim.training.stacked.mapped.mode import AsClients
from raysim.training.stacked.mapped.products import Products
from raysim.training.stacked.trainer import Pass, Stack, StackedTrainer
from raysim.training.trainer import Trainer, Unstackable
from raysim.training.worker import Worker
from raysim.util.arrays import Ints

_LOOPS_PER_PASS = 2  # A pass of a stack, however narrow, costs about this many of the loop's.


class MappedTrainer(StackedTrainer):
    """Whatever fails in a stack is tried again by the loop, which also trains lone clients."""

    calls_module = True

    def __init__(self, module: nn.Module, task: Task, found: Mapped) -> None:
        super().__init__(module, found.values_per_row, found.linear)
        self._loop, self._found = LoopTrainer(module, task), found

    def for_clients(self, count: int) -> Trainer:
        return self if count > 1 else self._loop

    def group_size(self, waiting: Group, copies: int) -> int:
        size = super().group_size(waiting, copies)
        group = waiting[:size]
        if self._found.pads or _LOOPS_PER_PASS * _passes(group) <= group.steps.sum():
            return size
        return _edges(group.counts)[1]  # Clients with as many rows have batches of one size.

    def passes(self, stack: Stack) -> Pass:
        @torch.enable_grad()
        def one_pass(batch: Batch, multiple: float) -> Tensor:
            losses, descents = torch.zeros_like(batch.real), batch.share * multiple
            edges = [0, len(losses)] if self._found.pads else _edges(batch.sizes)
            for some in itertools.starmap(slice, itertools.pairwise(edges)):
                stack.cursor.clients, sizes = some, batch.sizes[some].tolist()
                rows = (some, slice(max(sizes)))
                x, y = indexed(batch.x, rows), batch.y[rows]
                losses[rows] = self._run(stack, x, y, sizes, descents[rows])
            return losses

        return one_pass

    def _run(self, stack: Stack, x: Any, y: Tensor, sizes: list[int], descents: Tensor) -> Tensor:
        """Forward and back for the clients at the cursor. Returns their rows' losses."""
        found, some, anchor = self._found, stack.cursor.clients, torch.empty(0, requires_grad=True)
        leaves, products = {}, {}
        for name, each in stack.parameters.items():
            if name in found.linear:
                products[name] = Products(name, each, anchor)
            else:
                leaves[name] = each.values.detach().requires_grad_()
        with self._loop.worker(training=True) as worker:
            axis = Axis(
                len(sizes),
                {id(worker.leaves[name]): each for name, each in leaves.items()}
                | {id(worker.buffer(name)): each[some] for name, each in stack.buffers.items()},
                {id(worker.leaves[name]): each for name, each in products.items()},
                stack.draws[some],
                iter(found.masks),
                sizes,
                max(sizes),
            )

            def forward(x: Any, y: Tensor) -> Tensor:
                axis.enter()
                with _keeping_replaced(worker, axis), AsClients(axis):
                    return self._loop.task(worker.module, x, y)[0]

            losses: Tensor = torch.vmap(forward)(x, y)
        inputs = [*leaves.values(), anchor]
        gradients = torch.autograd.grad((losses * descents).sum(), inputs, allow_unused=True)
        unreached = {name for name, each in zip(leaves, gradients, strict=False) if each is None}
        unreached |= {name for name, each in products.items() if not each.uses}
        if unreached != found.unreached:
            raise Unstackable("some of its weights get a gradient only at times")
        with torch.no_grad():
            for (name, leaf), made in zip(leaves.items(), gradients, strict=False):
                stack.parameters[name].step(torch.zeros_like(leaf) if made is None else made)
            for used in products.values():
                used.step()
        return losses.detach()


@contextlib.contextmanager
def _keeping_replaced(worker: Worker, axis: Axis) -> Iterator[None]:
    """A module may replace a buffer instead of writing into it."""
    before = {name: worker.buffer(name) for name in worker.owners}
    try:
        yield
        for name, original in before.items():
            if (now := worker.buffer(name)) is not original:
                axis.as_clients(original).copy_(axis.as_clients(now).detach())
    finally:
        for name, original in before.items():
            if worker.buffer(name) is not original:
                setattr(*worker.owners[name], original)


def _edges(values: Ints) -> list[int]:
    """Where each run of equal values begins, and where the last one ends."""
    return [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]


def _passes(group: Group) -> int:
    """About how many a stack takes, if each short batch must have its own and splits the rest."""
    firsts, width = _edges(group.counts)[:-1], group.width
    counts, steps = group.counts[firsts], group.steps[firsts]
    epochs = steps / -(-counts // width)
    return int(group.steps[0] + (np.maximum(0, 2 * np.floor(epochs) - 1) @ (counts % width > 0)))
