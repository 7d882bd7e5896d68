"""The fast way to train: many clients in each tensor operation, with no autograd.

A module is turned into a list of stacked layers. Each layer holds every client's copy of its
parameters. For SGD it takes its step as the gradient passes back through it.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from raysim.models.builtin import Point
from raysim.models.flat import Layout
from raysim.models.losses import Loss
from raysim.training.batches import Batch, Group
from raysim.training.stacked import dense, images, pointwise
from raysim.training.stacked.chain import POINTWISE, Link, Reshape, chain_of
from raysim.training.stacked.layer import Drift, Layer, Named
from raysim.training.trainer import Differentiate, LossTally, Term
from raysim.util.arrays import Ints

# A stack is as wide as keeps the bytes that one step touches within these.
STACK_BYTES = {"cpu": 12 * 2**20, "cuda": 512 * 2**20}


class StackedTrainer:
    def __init__(self, module: nn.Module, loss: Loss, shape: tuple[int, ...]) -> None:
        """Raises `Unstackable`."""
        self._layout, self._loss = Layout(module), loss
        self._links = _with_turns(chain_of(module, shape))
        self._first_learning = next(at for at, link in enumerate(self._links) if link.learns)
        widths = [link.after[0] for link in self._links if isinstance(link.module, nn.Conv2d)]
        self._channels = min(widths, default=1)
        example = next(module.parameters())
        self._budget = STACK_BYTES[example.device.type] // example.element_size()
        outputs = (math.prod(link.after) for link in self._links if link.learns)
        self._values_per_row = math.prod(shape) + sum(outputs)

    def group_size(self, steps: Ints, widths: Ints, copies: int) -> int:
        width = np.maximum.accumulate(widths)
        values = width * self._values_per_row
        for link in self._links:
            if isinstance(link.module, nn.Linear) and not copies:
                values = values + dense.values_held(link.module, steps[0] * width)
            else:
                values = values + max(1, copies) * sum(
                    each.numel() for each in link.module.parameters()
                )
        most = max(1, int((values * np.arange(1, len(width) + 1) <= self._budget).sum()))
        # Stacks of even width: a narrow one left over would cost nearly as much as a full one.
        return math.ceil(len(width) / math.ceil(len(width) / most))

    def at(self, models: Tensor, buffers: Named) -> Differentiate:
        gradients = torch.empty_like(models)
        own, into = self._layout.views(models), self._layout.views(gradients)
        split = images.Split(self._channels)
        layers = [
            _stack(link, split, link.own(own), link.own(into), {}, Drift()) for link in self._links
        ]

        def differentiate(batch: Batch, term: Term | None) -> tuple[Tensor, Tensor]:
            assert term is None
            gradient = gradients[: len(batch.x)].zero_()
            return gradient, self._pass(layers, batch, 1.0)

        return differentiate

    @torch.inference_mode()
    def summed(
        self,
        start: Tensor,
        group: Group,
        batches: Iterable[Batch],
        lr: float,
        pull: float,
        weights: Tensor,
        measure: bool,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """SGD where no rule needs to see a gradient or an update, so neither is ever stored.

        Returns Σ weight × update, the losses, and the updates' norms if `measure`.
        """
        layers, losses = self._descend(start, group, batches, lr, Drift(lr * pull))
        total = torch.zeros_like(start)
        totals = self._layout.views(total)
        squares = start.new_zeros(len(weights)) if measure else None
        for link, layer in zip(self._links, layers, strict=True):
            layer.add_up(weights, link.own(totals), squares)
        return total, losses, None if squares is None else squares.sqrt()

    @torch.no_grad()
    def updates(
        self,
        start: Tensor,
        group: Group,
        batches: Iterable[Batch],
        lr: float,
        pull: float,
        offset: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """The same for rules that shape the upload: [clients, parameters], and the losses."""
        drift = Drift(lr * pull, -lr, None if offset is None else self._layout.views(offset))
        layers, losses = self._descend(start, group, batches, lr, drift)
        updates = start.new_empty(len(group.clients), len(start))
        named = self._layout.views(updates)
        for link, layer in zip(self._links, layers, strict=True):
            layer.write_updates(link.own(named))
        return updates, losses

    def _descend(
        self, start: Tensor, group: Group, batches: Iterable[Batch], lr: float, drift: Drift
    ) -> tuple[list[Layer], Tensor]:
        size, named = len(group.clients), self._layout.views(start)
        most_rows = int(group.steps[0]) * group.width
        layers, split = [], images.Split(self._channels)
        for link in self._links:
            own = replace(drift, offsets=drift.offsets and link.own(drift.offsets))
            layers.append(_in_place(link, split, link.own(named), size, most_rows, own))
        first = layers[self._first_learning]
        if drift.offsets and isinstance(first, dense.LowRankLinear):
            batches = list(batches)
            first.foresee([_through(layers[: self._first_learning], each.x) for each in batches])
        tally, drifts = LossTally(start, size), bool(drift.pull or drift.offsets)
        for batch in batches:
            tally.add(self._pass(layers, batch, -lr, drifts), batch)
        return layers, tally.means()

    def _pass(
        self, layers: list[Layer], batch: Batch, multiple: float, drifts: bool = False
    ) -> Tensor:
        """Forward and back. Returns the rows' losses."""
        x = _through(layers, batch.x)
        losses, gradient = self._loss.with_gradient(x, batch.y, batch.real)
        share = batch.share.view(*batch.share.shape, *[1] * (gradient.ndim - 2))
        descent = gradient.mul_(share * multiple)
        first = layers[self._first_learning]
        for layer in reversed(layers[self._first_learning :]):
            earlier = descent if layer is first else layer.backward(descent)
            if drifts:
                layer.drift(len(batch.x))
            layer.step(descent)
            descent = earlier
        return losses


def _through(layers: list[Layer], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer.forward(x)
    return x


class _Turn(nn.Module):
    def __init__(self, into: bool) -> None:
        super().__init__()
        self.into = into


def _with_turns(links: list[Link]) -> list[Link]:
    """Image layers want the clients side by side, and the others a leading client axis."""
    turned, is_beside = [], False
    for link in links:
        wants = isinstance(link.module, nn.Conv2d | nn.MaxPool2d)
        if wants != is_beside and not isinstance(link.module, POINTWISE):
            turned.append(Link("", _Turn(wants), link.before, link.before))
            is_beside = wants
        turned.append(link)
    last = links[-1].after
    return [*turned, Link("", _Turn(False), last, last)] if is_beside else turned


def _in_place(
    link: Link, split: images.Split, start: Named, size: int, most_rows: int, drift: Drift
) -> Layer:
    module = link.module
    if (
        isinstance(module, nn.Linear)
        and dense.values_held(module, most_rows) < module.weight.numel()
    ):
        return dense.LowRankLinear(start, size, most_rows, drift)
    own = {name: each.expand(size, *each.shape).clone() for name, each in start.items()}
    return _stack(link, split, own, own, start, drift)


def _stack(
    link: Link, split: images.Split, own: Named, into: Named, start: Named, drift: Drift
) -> Layer:
    match module := link.module:
        case nn.Linear():
            return dense.Linear(own, into, start, drift)
        case nn.ReLU():
            return pointwise.ReLU()
        case Point():
            return dense.Constant(own, into, start, drift)
        case nn.Conv2d():
            return images.Conv(module, split, own, into, start, drift)
        case nn.MaxPool2d():
            return images.MaxPool(module)
        case _Turn():
            return images.Turn(link.before[0], split, module.into)
        case Reshape():
            return pointwise.Reshape(link.before, link.after)
        case nn.LogSoftmax():
            return pointwise.LogSoftmax()
    return pointwise.Activation(module)
