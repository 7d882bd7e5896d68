"""The plain way to get gradients: one client, and autograd. It takes any module."""

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from raysim.job.user_code.seeding import ClientDraws
from raysim.models.flat import Layout
from raysim.models.task import Task
from raysim.rules.views import Vectors
from raysim.training.batches import Batch, Group
from raysim.training.fused import Fused
from raysim.training.trainer import Differentiate, Gradients, LossTally, Optimizer, Term, Trainer
from raysim.training.worker import Worker

# The weights lie where the rules can see them, and not as cuDNN would like.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")


class LoopTrainer:
    calls_module = True

    def __init__(self, module: nn.Module, task: Task) -> None:
        self._module, self.task, self.layout = module, task, Layout(module)
        self._idle: dict[bool, list[Worker]] = {True: [], False: []}  # by whether they train
        self._lock = threading.Lock()

    def group_size(self, waiting: Group, copies: int) -> int:
        return 1

    def for_clients(self, count: int) -> Trainer:
        return self

    def at(self, models: Tensor, buffers: Vectors, draws: ClientDraws) -> Differentiate:
        """A lone client draws from the global generators, which the caller has seeded for it."""
        parameters, own = self.layout.views(models[0]), _of_first(buffers)
        received = {name: each.clone() for name, each in own.items()}

        @torch.no_grad()
        def output_at(x: Any, y: Tensor, model: Tensor) -> Any:
            with self.worker(training=False) as other:
                other.point_at(self.layout.views(model), received)
                return self.task(other.module, x, y)[1]

        @torch.enable_grad()
        def differentiate(batch: Batch, term: Term | None) -> Gradients:
            with self.worker(training=True) as worker:
                worker.point_at(parameters, own)
                gradients, losses = worker.gradients(self.task, batch, term, output_at)
                worker.keep_replaced(own)
            return _as_vector(gradients, parameters, losses)

        return differentiate

    @torch.enable_grad()
    def descend(
        self, models: Tensor, buffers: Vectors, batches: Iterator[Batch], optimizer: Optimizer
    ) -> Tensor:
        """Move [1, parameters] by torch's own fused optimiser. Returns `LossTally.means`."""
        named, own, tally = self.layout.views(models[0]), _of_first(buffers), LossTally(models, 1)
        fused = Fused(optimizer, [*named.values()])
        with self.worker(training=True) as worker:
            for batch in batches:
                worker.point_at(named, own)  # A forward may have pointed its weights elsewhere.
                gradients, losses = worker.gradients(self.task, batch)
                worker.keep_replaced(own)
                fused.step(gradients)
                tally.add(losses, batch)
        return tally.means()

    @contextlib.contextmanager
    def worker(self, training: bool) -> Iterator[Worker]:
        idle = self._idle[training]
        with self._lock:
            worker = idle.pop() if idle else Worker(self._module, training)
        try:
            yield worker
        finally:
            idle.append(worker)


def _of_first(buffers: Vectors) -> Vectors:
    return {name: each[0] for name, each in buffers.items()}


def _as_vector(
    gradients: Sequence[Tensor | None], parameters: Vectors, losses: Tensor
) -> Gradients:
    pairs = [*zip(gradients, parameters.values(), strict=True)]
    dense = [torch.zeros_like(like) if each is None else each.to_dense() for each, like in pairs]
    means = torch.cat([each.reshape(1, -1) for each in dense], 1)
    if all(each is not None for each in gradients):
        return Gradients(means, losses)
    flags = [torch.full_like(like, each is None, dtype=torch.bool) for each, like in pairs]
    return Gradients(means, losses, torch.cat([each.reshape(-1) for each in flags]))
