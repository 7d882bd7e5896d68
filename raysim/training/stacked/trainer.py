"""The fast way to train: many clients in each tensor operation.

This is what the two kinds of stack have in common: which clients go together, and the form in which
their parameters are held. Each kind has its own way to pass a batch through the model.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from raysim.job.user_code.seeding import ClientDraws
from raysim.models.flat import Layout, first_trainable
from raysim.rules.views import Vectors
from raysim.training.batches import Batch, Group
from raysim.training.stacked.low_rank import LowRank, is_faster, values_held
from raysim.training.stacked.parameter import (
    AdamCopies,
    Copies,
    Cursor,
    Gradient,
    Parameter,
    Trained,
)
from raysim.training.trainer import Differentiate, Gradients, LossTally, Optimizer, Term, Trainer

# A stack is as wide as keeps the bytes that one step touches within these.
STACK_BYTES = {"cpu": 24 * 2**20, "cuda": 512 * 2**20}
# Gives each parameter this multiple of its gradient on a batch. Returns [clients, rows] losses.
Pass = Callable[[Batch, float], Tensor]


@dataclass(frozen=True)
class Stack:
    """Some clients' models during a round."""

    parameters: Mapping[str, Parameter]
    cursor: Cursor
    buffers: Vectors  # [clients, ...] each
    draws: ClientDraws


@dataclass(frozen=True)
class Descended:
    """A stack that has taken its steps. Only one of its two methods may be called."""

    layout: Layout
    parameters: dict[str, Trained]
    start: Tensor
    losses: Tensor  # of `LossTally.means`

    def summed(self, weights: Tensor, measure: bool) -> tuple[Tensor, Tensor | None]:
        """Σ weight × update, and the updates' norms if `measure`. No update is ever stored."""
        total = torch.zeros_like(self.start)
        squares = total.new_zeros(len(weights)) if measure else None
        for name, part in self.layout.views(total).items():
            self.parameters[name].add_up(weights, part, squares)
        return total, None if squares is None else squares.sqrt()

    def updates(self) -> Tensor:
        """[clients, parameters]"""
        updates = self.start.new_empty(self.losses.shape[1], len(self.start))
        for name, part in self.layout.views(updates).items():
            self.parameters[name].write_updates(part)
        return updates


class StackedTrainer:
    #: Whether its passes run the module's own code, which may draw random numbers.
    calls_module = False

    def __init__(self, module: nn.Module, values_per_row: int, linear: Mapping[str, int]) -> None:
        """`values_per_row` is what a pass keeps for each row of a batch.

        `linear` names the weights that only linear layers use, with their rows for each such row.
        """
        self.layout, self._values_per_row, self._linear = Layout(module), values_per_row, linear
        example = first_trainable(module)
        self._budget = STACK_BYTES[example.device.type] // example.element_size()

    def passes(self, stack: Stack) -> Pass:
        raise NotImplementedError

    def for_clients(self, count: int) -> Trainer:
        return self

    def group_size(self, waiting: Group, copies: int) -> int:
        width = np.maximum.accumulate(np.minimum(waiting.counts, waiting.batch_size))
        values = width * self._values_per_row
        for name, shape in self.layout.shapes.items():
            if name in self._linear and not copies:
                values = values + values_held(shape, waiting.steps[0] * width * self._linear[name])
            else:
                values = values + max(1, copies) * math.prod(shape)
        most = max(1, int((values * np.arange(1, len(width) + 1) <= self._budget).sum()))
        # Stacks of even width: a narrow one left over would cost nearly as much as a full one.
        return math.ceil(len(width) / math.ceil(len(width) / most))

    def at(self, models: Tensor, buffers: Vectors, draws: ClientDraws) -> Differentiate:
        gradients, cursor = torch.empty_like(models), Cursor(slice(None))
        into = self.layout.views(gradients)
        parameters = {
            name: Gradient(values, into[name], cursor)
            for name, values in self.layout.views(models).items()
        }
        one_pass = self.passes(Stack(parameters, cursor, buffers, draws))

        def differentiate(batch: Batch, term: Term | None) -> Gradients:
            assert term is None
            losses = one_pass(batch, 1.0)
            return Gradients(gradients[: len(losses)], losses)

        return differentiate

    def descend(
        self,
        start: Tensor,
        buffers: Vectors,
        draws: ClientDraws,
        group: Group,
        batches: Iterable[Batch],
        optimizer: Optimizer,
        offset: Tensor | None,
    ) -> Descended:
        """Steps where no rule needs to see a gradient. `offset` is [clients, parameters]."""
        size, cursor = len(group.clients), Cursor(slice(None))
        offsets = {} if offset is None else self.layout.views(offset)
        parameters: dict[str, Trained] = {}
        for name, values in self.layout.views(start).items():
            rows, own = group.width * self._linear.get(name, 0), offsets.get(name)
            if optimizer.betas:
                parameters[name] = AdamCopies(values, size, optimizer, own, cursor)
            elif rows and is_faster(values.shape, int(group.steps[0]) * rows):
                parameters[name] = LowRank(values, group.steps, rows, optimizer, own, cursor)
            else:
                parameters[name] = Copies(values, size, optimizer, own, cursor)
        stack, tally = Stack(parameters, cursor, buffers, draws), LossTally(start, size)
        one_pass = self.passes(stack)
        for batch in batches if offset is None else self.before_offsets(stack, batches):
            tally.add(one_pass(batch, optimizer.multiple), batch)
            cursor.step += 1
        return Descended(self.layout, parameters, start, tally.means())

    def before_offsets(self, stack: Stack, batches: Iterable[Batch]) -> Iterable[Batch]:
        """A chance to look ahead at the batches, when there are offsets to multiply them by."""
        return batches
