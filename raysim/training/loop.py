"""The plain way to get gradients: one client, and autograd. It takes any module."""

import threading
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from raysim.models.flat import Layout, trainable
from raysim.models.losses import Loss
from raysim.models.own import copied, forward
from raysim.training.batches import Batch
from raysim.training.stacked.layer import Named
from raysim.training.trainer import Differentiate
from raysim.util.arrays import Ints

# The weights lie where the rules can see them, and not as cuDNN would like.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")


class LoopTrainer:
    def __init__(self, module: nn.Module, loss: Loss) -> None:
        self._module, self._loss, self._layout = module, loss, Layout(module)
        self._idle: list[_Worker] = []
        self._lock = threading.Lock()

    def group_size(self, steps: Ints, widths: Ints, copies: int) -> int:
        return 1

    def at(self, models: Tensor, buffers: Named) -> Differentiate:
        parameters = self._layout.views(models[0])

        @torch.enable_grad()
        def differentiate(batch: Batch) -> tuple[Tensor, Tensor]:
            size, worker = int(batch.sizes[0]), self._worker()
            try:
                output, leaves = worker.forward(parameters, buffers, batch.x[0, :size])
                losses = self._loss.of_rows(output, batch.y[0, :size])
                gradients = torch.autograd.grad(losses.mean(), leaves, materialize_grads=True)
            finally:
                self._idle.append(worker)
            flat = torch.cat([each.to_dense().reshape(-1) for each in gradients])
            padded = nn.functional.pad(losses.detach(), (0, batch.real.shape[1] - size))
            return flat[None], padded[None]

        return differentiate

    def _worker(self) -> "_Worker":
        with self._lock:
            return self._idle.pop() if self._idle else _Worker(self._module)


class _Worker:
    """A copy of the module, which one thread at a time points at a client's tensors."""

    def __init__(self, original: nn.Module) -> None:
        frozen = (each for each in original.parameters() if not each.requires_grad)
        self._module = module = copied(original, shared=frozen)
        module.train()
        self._leaves = [*trainable(module).values()]
        for layer in module.modules():
            if isinstance(layer, _BatchNorm) and layer.training:
                layer.register_forward_pre_hook(_rest_on_a_lone_value)

    def forward(
        self, parameters: Named, buffers: Named, x: Tensor
    ) -> tuple[Any, list[nn.Parameter]]:
        for leaf, values in zip(self._leaves, parameters.values(), strict=True):
            leaf.data = values
        for name, buffer in self._module.named_buffers() if buffers else ():
            buffer.data = buffers.get(name, buffer.data)
        output = forward(self._module, x)
        # A module may replace a buffer instead of writing into it.
        for name, buffer in self._module.named_buffers() if buffers else ():
            if name in buffers:
                buffers[name] = buffer.detach()
        return output, self._leaves


def _rest_on_a_lone_value(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One value has no variance, so such a batch uses the running statistics and leaves them be."""
    layer.training = inputs[0].numel() > inputs[0].shape[1]
