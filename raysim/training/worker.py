"""A copy of the module, which one thread at a time points at a client's tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from raysim.models.flat import averaged, trainable
from raysim.models.frozen import sharing_frozen
from raysim.models.lone_values import allow_lone_values
from raysim.models.task import Task
from raysim.rules.views import Forward, Vectors
from raysim.training.batches import Batch
from raysim.training.trainer import Term


class Worker:
    def __init__(self, original: nn.Module, training: bool) -> None:
        self.module = module = sharing_frozen(original)
        allow_lone_values(module.train(training))
        self.leaves: Vectors = dict(trainable(module))
        layers = dict(module.named_modules())
        paths = {name: name.rpartition(".") for name in averaged(module)}
        #: For each buffer that is averaged, its layer and its name there.
        self.owners = {name: (layers[path], own) for name, (path, _, own) in paths.items()}

    def buffer(self, name: str) -> Tensor:
        found: Tensor = getattr(*self.owners[name])
        return found

    def point_at(self, parameters: Vectors, buffers: Vectors) -> None:
        for leaf, values in zip(self.leaves.values(), parameters.values(), strict=True):
            leaf.data = values
        for name, values in buffers.items():
            self.buffer(name).data = values

    def gradients(
        self,
        task: Task,
        batch: Batch,
        term: Term | None = None,
        output_at: Callable[[Any, Tensor, Tensor], Any] | None = None,
    ) -> tuple[Sequence[Tensor | None], Tensor]:
        """Each parameter's, if the loss reaches it; and [1, rows] losses."""
        size, width = int(batch.sizes[0]), batch.real.shape[1]
        x, y = _own(batch.x, size, width), _own(batch.y, size, width)
        losses, output = task(self.module, x, y)
        loss = losses.mean()
        if term and output_at:
            other = functools.partial(output_at, x, y)
            loss = loss + term(Forward(x, y, output, dict(self.leaves), other))
        gradients = torch.autograd.grad(loss, [*self.leaves.values()], allow_unused=True)
        losses = losses.detach().unsqueeze(0)
        return gradients, losses if size == width else nn.functional.pad(losses, (0, width - size))

    def keep_replaced(self, buffers: Vectors) -> None:
        """A module may replace a buffer instead of writing into it."""
        for name, values in buffers.items():
            if (now := self.buffer(name)).data_ptr() != values.data_ptr():
                values.copy_(now.detach())


def _own(x: Any, size: int, width: int) -> Any:
    """The lone client's rows, which the module may write to, without the padding."""
    if isinstance(x, dict):
        return {name: _own(each, size, width) for name, each in x.items()}
    return (x[0] if size == width else x[0, :size]).detach()
