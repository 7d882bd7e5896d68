"""A module as a list of stacked layers, each of which steps as the gradient passes back."""

import math
from collections.abc import Iterable

from torch import Tensor, nn

from raysim.models.builtin import Point
from raysim.models.losses import Loss
from raysim.training.batches import Batch
from raysim.training.stacked.chain import dense, images, pointwise
from raysim.training.stacked.chain.layer import Layer
from raysim.training.stacked.chain.links import POINTWISE, Link, Reshape, chain_of
from raysim.training.stacked.low_rank import LowRank
from raysim.training.stacked.trainer import Pass, Stack, StackedTrainer


class ChainTrainer(StackedTrainer):
    def __init__(self, module: nn.Module, loss: Loss, shape: tuple[int, ...]) -> None:
        """Raises `Unstackable`."""
        self._loss, self._links = loss, _with_turns(chain_of(module, shape))
        learning = [link for link in self._links if link.learns]
        self._first_learning = self._links.index(learning[0])
        widths = [link.after[0] for link in learning if isinstance(link.module, nn.Conv2d)]
        self._channels = min(widths, default=1)
        values = math.prod(shape) + sum(math.prod(link.after) for link in learning)
        linear = [link.prefix for link in learning if isinstance(link.module, nn.Linear)]
        super().__init__(module, values, {f"{prefix}weight": 1 for prefix in linear})

    def passes(self, stack: Stack) -> Pass:
        layers = self._layers(stack)
        first, *later = layers[self._first_learning :]

        def one_pass(batch: Batch, multiple: float) -> Tensor:
            stack.cursor.clients = slice(len(batch.x))
            output = _through(layers, batch.x)
            losses, gradient = self._loss.with_gradient(output, batch.y, batch.real)
            share = batch.share.view(*batch.share.shape, *[1] * (gradient.ndim - 2))
            descent = gradient.mul_(share * multiple)
            for layer in reversed(later):
                earlier = layer.backward(descent)
                layer.step(descent)
                descent = earlier
            first.step(descent)
            return losses

        return one_pass

    def before_offsets(self, stack: Stack, batches: Iterable[Batch]) -> Iterable[Batch]:
        weight = self._links[self._first_learning].own(stack.parameters).get("weight")
        if isinstance(weight, LowRank):
            batches, fixed = list(batches), self._layers(stack)[: self._first_learning]
            weight.foresee([_through(fixed, each.x) for each in batches])
        return batches

    def _layers(self, stack: Stack) -> list[Layer]:
        split = images.Split(self._channels)
        return [_layer(link, split, stack) for link in self._links]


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


def _layer(link: Link, split: images.Split, stack: Stack) -> Layer:
    own = link.own(stack.parameters)
    match module := link.module:
        case nn.Linear():
            return dense.Linear(**own)
        case nn.ReLU():
            return pointwise.ReLU()
        case Point():
            return dense.Constant(**own)
        case nn.Conv2d():
            return images.Conv(module, split, own)
        case nn.MaxPool2d():
            return images.MaxPool(module)
        case _Turn():
            return images.Turn(link.before[0], split, module.into)
        case Reshape():
            return pointwise.Reshape(link.before, link.after)
        case nn.LogSoftmax():
            return pointwise.LogSoftmax()
    return pointwise.Activation(module)
