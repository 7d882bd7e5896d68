"""The plain way to get gradients: one client, and autograd. It takes any module."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from raysim.models.flat import Layout, trainable
from raysim.models.frozen import sharing_frozen
from raysim.models.lone_values import allow_lone_values
from raysim.models.task import Task
from raysim.rules.views import Forward
from raysim.training.batches import Batch
from raysim.training.reader import indexed
from raysim.training.stacked.layer import Named
from raysim.training.trainer import Term
from raysim.util.arrays import Ints

# The weights lie where the rules can see them, and not as cuDNN would like.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")


class LoopTrainer:
    def __init__(self, module: nn.Module, task: Task) -> None:
        self._module, self.task, self.layout = module, task, Layout(module)
        self._idle: dict[bool, list[_Worker]] = {True: [], False: []}  # by whether they train
        self._lock = threading.Lock()

    def group_size(self, steps: Ints, widths: Ints, copies: int) -> int:
        return 1

    def at(self, models: Tensor, buffers: Named) -> "LoopGradients":
        return LoopGradients(self, self.layout.views(models[0]), buffers)

    @contextlib.contextmanager
    def worker(self, training: bool) -> Iterator["_Worker"]:
        idle = self._idle[training]
        with self._lock:
            worker = idle.pop() if idle else _Worker(self._module, training)
        try:
            yield worker
        finally:
            idle.append(worker)


class LoopGradients:
    """A `Differentiate` that also tells which parameters the last loss did not depend on."""

    def __init__(self, trainer: LoopTrainer, parameters: Named, buffers: Named) -> None:
        self._trainer, self._parameters, self._buffers = trainer, parameters, buffers
        self._received = {name: each.clone() for name, each in buffers.items()}
        self.unreached: Tensor | None = None  # [parameters], if there are any

    @torch.enable_grad()
    def __call__(self, batch: Batch, term: Term | None) -> tuple[Tensor, Tensor]:
        size = int(batch.sizes[0])
        x, y = indexed(batch.x, (0, slice(size))), batch.y[0, :size]
        with self._trainer.worker(training=True) as worker:
            losses, output = worker.run(self._trainer.task, self._parameters, self._buffers, x, y)
            loss, leaves = losses.mean(), worker.leaves
            if term:
                other = functools.partial(self._output_at, x, y)
                loss = loss + term(Forward(x, y, output, dict(leaves), other))
            gradients = torch.autograd.grad(loss, [*leaves.values()], allow_unused=True)
        padded = nn.functional.pad(losses.detach(), (0, batch.real.shape[1] - size))
        return self._flat(gradients)[None], padded[None]

    def _flat(self, gradients: tuple[Tensor | None, ...]) -> Tensor:
        pairs = [*zip(gradients, self._parameters.values(), strict=True)]
        self.unreached = None
        if any(each is None for each in gradients):
            flags = [torch.full_like(like, each is None, dtype=torch.bool) for each, like in pairs]
            self.unreached = torch.cat([each.reshape(-1) for each in flags])
        dense = [
            torch.zeros_like(like) if each is None else each.to_dense() for each, like in pairs
        ]
        return torch.cat([each.reshape(-1) for each in dense])

    @torch.no_grad()
    def _output_at(self, x: Any, y: Tensor, model: Tensor) -> Any:
        trainer = self._trainer
        with trainer.worker(training=False) as other:
            parameters, buffers = trainer.layout.views(model), dict(self._received)
            return other.run(trainer.task, parameters, buffers, x, y)[1]


class _Worker:
    """A copy of the module, which one thread at a time points at a client's tensors."""

    def __init__(self, original: nn.Module, training: bool) -> None:
        self._module = module = sharing_frozen(original)
        allow_lone_values(module.train(training))
        self.leaves: Named = dict(trainable(module))

    def run(
        self, task: Task, parameters: Named, buffers: Named, x: Any, y: Tensor
    ) -> tuple[Tensor, Any]:
        for leaf, values in zip(self.leaves.values(), parameters.values(), strict=True):
            leaf.data = values
        for name, buffer in self._module.named_buffers() if buffers else ():
            buffer.data = buffers.get(name, buffer.data)
        made = task(self._module, x, y)
        # A module may replace a buffer instead of writing into it.
        for name, buffer in self._module.named_buffers() if buffers else ():
            if name in buffers:
                buffers[name] = buffer.detach()
        return made
