"""The plain way to get gradients: one client, and autograd. It takes any module."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from raysim.models.copying import copied
from raysim.models.flat import Layout, trainable
from raysim.models.task import Task
from raysim.rules.views import Forward
from raysim.training.batches import Batch
from raysim.training.stacked.layer import Named
from raysim.training.trainer import Differentiate, Term
from raysim.util.arrays import Ints

# The weights lie where the rules can see them, and not as cuDNN would like.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")


class LoopTrainer:
    def __init__(self, module: nn.Module, task: Task) -> None:
        self._module, self._task, self._layout = module, task, Layout(module)
        self._idle: dict[bool, list[_Worker]] = {True: [], False: []}  # by whether they train
        self._lock = threading.Lock()

    def group_size(self, steps: Ints, widths: Ints, copies: int) -> int:
        return 1

    def at(self, models: Tensor, buffers: Named) -> Differentiate:
        parameters = self._layout.views(models[0])
        received = {name: each.clone() for name, each in buffers.items()}

        @torch.no_grad()
        def output_at(x: Tensor, y: Tensor, model: Tensor) -> Any:
            with self._worker(training=False) as other:
                return other.run(self._task, self._layout.views(model), dict(received), x, y)[1]

        @torch.enable_grad()
        def differentiate(batch: Batch, term: Term | None) -> tuple[Tensor, Tensor]:
            size = int(batch.sizes[0])
            x, y = batch.x[0, :size], batch.y[0, :size]
            with self._worker(training=True) as worker:
                losses, output = worker.run(self._task, parameters, buffers, x, y)
                loss, leaves = losses.mean(), worker.leaves
                if term:
                    other = functools.partial(output_at, x, y)
                    loss = loss + term(Forward(x, y, output, dict(leaves), other))
                gradients = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
            flat = torch.cat([each.to_dense().reshape(-1) for each in gradients])
            padded = nn.functional.pad(losses.detach(), (0, batch.real.shape[1] - size))
            return flat[None], padded[None]

        return differentiate

    @contextlib.contextmanager
    def _worker(self, training: bool) -> Iterator["_Worker"]:
        idle = self._idle[training]
        with self._lock:
            worker = idle.pop() if idle else _Worker(self._module, training)
        try:
            yield worker
        finally:
            idle.append(worker)


class _Worker:
    """A copy of the module, which one thread at a time points at a client's tensors."""

    def __init__(self, original: nn.Module, training: bool) -> None:
        frozen = (each for each in original.parameters() if not each.requires_grad)
        self._module = module = copied(original, shared=frozen)
        module.train(training)
        self.leaves: Named = dict(trainable(module))
        for layer in module.modules():
            if isinstance(layer, _BatchNorm) and layer.training:
                layer.register_forward_pre_hook(_rest_on_a_lone_value)

    def run(
        self, task: Task, parameters: Named, buffers: Named, x: Tensor, y: Tensor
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


def _rest_on_a_lone_value(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One value has no variance, so such a batch uses the running statistics and leaves them be."""
    layer.training = inputs[0].numel() > inputs[0].shape[1]
