"""The fast way to train: many clients in each tensor operation, with no autograd.

A module is turned into a list of stacked layers. Each layer holds every client's copy of its
parameters. For plain SGD it takes its step as the gradient passes back through it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from raysim.arrays import Ints
from raysim.models.builtin import Point
from raysim.models.flat import views
from raysim.models.losses import Loss
from raysim.training import dense, images
from raysim.training.batches import Batch, Group
from raysim.training.layer import Layer, Named
from raysim.training.trainer import Differentiate, LossTally, Trained

# A stack is as wide as keeps the bytes that one step touches within these.
STACK_BYTES = {"cpu": 12 * 2**20, "cuda": 512 * 2**20}


@dataclass(frozen=True)
class _Part:
    prefix: str  # of its parameters' names
    module: nn.Module
    channels: int | None  # of its input, once a convolution has laid the clients side by side

    def own(self, named: Named) -> Named:
        return {name: named[self.prefix + name] for name, _ in self.module.named_parameters()}


class StackedTrainer:
    def __init__(self, module: nn.Module, loss: Loss, shape: tuple[int, ...]) -> None:
        self._module, self._loss = module, loss
        self._parts = _parts(module)
        self._first_learning = next(
            at for at, part in enumerate(self._parts) if [*part.module.parameters()]
        )
        example = next(module.parameters())
        self._budget = STACK_BYTES[example.device.type] // example.element_size()
        x = example.new_zeros(1, *shape)
        self._values_per_row = x.numel()
        with torch.no_grad():
            for part in self._parts:
                x = part.module(x)
                self._values_per_row += x.numel() * any(True for _ in part.module.parameters())

    def group_size(self, steps: Ints, widths: Ints, copies: int) -> int:
        width = np.maximum.accumulate(widths)
        values = width * self._values_per_row
        for part in self._parts:
            if isinstance(part.module, nn.Linear) and not copies:
                values = values + dense.values_held(part.module, steps[0] * width)
            else:
                values = values + max(1, copies) * sum(
                    each.numel() for each in part.module.parameters()
                )
        most = max(1, int((values * np.arange(1, len(width) + 1) <= self._budget).sum()))
        # Stacks of even width: a narrow one left over would cost nearly as much as a full one.
        return math.ceil(len(width) / math.ceil(len(width) / most))

    def at(self, models: Tensor) -> Differentiate:
        gradients = torch.empty_like(models)
        own, into = views(models, self._module), views(gradients, self._module)
        layers = [_stack(part, part.own(own), part.own(into)) for part in self._parts]

        def differentiate(batch: Batch) -> tuple[Tensor, Tensor]:
            gradient = gradients[: len(batch.x)].zero_()
            return gradient, self._pass(layers, batch, 1.0)

        return differentiate

    @torch.inference_mode()
    def plain_sgd(
        self,
        model: Tensor,
        group: Group,
        batches: Iterable[Batch],
        lr: float,
        weights: Tensor,
        measure: bool,
    ) -> Trained:
        """When no rule needs to see a gradient, none is ever stored."""
        size, named = len(group.clients), views(model, self._module)
        most_rows = int(group.steps[0]) * group.width
        layers = [_in_place(part, part.own(named), size, most_rows) for part in self._parts]
        tally = LossTally(model, size)
        for batch in batches:
            tally.add(self._pass(layers, batch, -lr), batch)

        total = torch.empty_like(model)
        totals = views(total, self._module)
        squares = model.new_zeros(size) if measure else None
        for part, layer in zip(self._parts, layers, strict=True):
            layer.finish(part.own(named), weights, part.own(totals), squares)
        return Trained(total, tally.means(), None if squares is None else squares.sqrt())

    def _pass(self, layers: list[Layer], batch: Batch, multiple: float) -> Tensor:
        """Forward and back. Returns the rows' losses."""
        x = images.side_by_side(batch.x) if isinstance(layers[0], images.Conv) else batch.x
        for layer in layers:
            x = layer.forward(x)
        losses, gradient = self._loss.with_gradient(x, batch.y)
        descent = gradient.mul_(batch.share[..., None] * multiple)
        for layer in layers[: self._first_learning : -1]:
            earlier = layer.backward(descent)
            layer.step(descent)
            descent = earlier
        layers[self._first_learning].step(descent)
        return losses


def _parts(module: nn.Module) -> list[_Part]:
    if not isinstance(module, nn.Sequential):
        return [_Part("", module, None)]
    parts, channels = [], None
    for name, child in module.named_children():
        parts.append(_Part(f"{name}.", child, channels))
        channels = child.out_channels if isinstance(child, nn.Conv2d) else channels
    for index in range(len(parts) - 1):
        # The two commute, and after pooling there are fewer values to rectify.
        first, second = parts[index : index + 2]
        if isinstance(first.module, nn.ReLU) and isinstance(second.module, nn.MaxPool2d):
            parts[index : index + 2] = second, first
    return parts


def _in_place(part: _Part, start: Named, size: int, most_rows: int) -> Layer:
    module = part.module
    if (
        isinstance(module, nn.Linear)
        and dense.values_held(module, most_rows) < module.weight.numel()
    ):
        return dense.LowRankLinear(start, size, most_rows)
    own = {name: each.expand(size, *each.shape).clone() for name, each in start.items()}
    return _stack(part, own, own)


def _stack(part: _Part, own: Named, into: Named) -> Layer:
    match module := part.module:
        case nn.Linear():
            return dense.Linear(own, into)
        case nn.ReLU():
            return dense.ReLU()
        case Point():
            return dense.Constant(own, into)
        case nn.Conv2d():
            return images.Conv(module, own, into)
        case nn.MaxPool2d():
            return images.MaxPool(module)
        case nn.Flatten():
            return images.Flatten(part.channels)
    raise TypeError(f"{type(module).__name__} cannot be stacked")
