"""Which rows each client trains on at each step.

Every epoch is a fresh shuffle of the shard, keyed by the round, the client and the epoch, and ends
with a short batch if the rows do not divide evenly. So a client sees the same batches alone, in any
stack and on any actor.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysim.training.augment import augmented
from raysim.training.reader import Reader, indexed, take
from raysim.util.arrays import Bools, Ints, offsets, ranges
from raysim.util.draws import Draws, extend

_ROWS_PLANNED_AT_ONCE = 2**20
_VALUES_TAKEN_AT_ONCE = 2**17
# Iterating over a tensor makes all its slices in one call, during which no other thread runs.
_STEPS_SLICED_AT_ONCE = 64


@dataclass(frozen=True)
class Batch:
    """One step of the clients that are still at work, who come first in their group."""

    x: Any  # [clients, rows, *shape], or a dictionary of such tensors
    y: Tensor  # [clients, rows] or [clients, rows, outputs]
    real: Tensor  # [clients, rows]: 0 where a short batch is padded with the client's own rows
    share: Tensor  # [clients, rows]: each row's part in its client's mean
    sizes: Ints  # [clients]: the rows that are not padding


@dataclass(frozen=True)
class Group:
    """Clients that train together, with the most steps first. Arrays are [clients]."""

    number: int  # of the round
    clients: Ints
    steps: Ints
    starts: Ints  # into x and y
    counts: Ints
    x: Tensor | Reader
    y: Tensor
    batch_size: int
    shuffle: Draws
    chosen: list[Bools] | None = None  # [epochs, rows] for each client, if rules chose its rows
    inputs: torch.dtype = torch.float32  # what the model takes
    augment: Draws | None = None
    lr: float = 0.0  # Clients at different rates are in different groups.
    relabel: Callable[[Tensor, Ints], Tensor] | None = None  # from y and its clients

    def __getitem__(self, some: slice) -> "Group":
        return replace(
            self,
            clients=self.clients[some],
            steps=self.steps[some],
            starts=self.starts[some],
            counts=self.counts[some],
            chosen=self.chosen and self.chosen[some],
        )

    @property
    def width(self) -> int:
        """Rows in the widest batch."""
        return min(self.batch_size, int(self.counts.max()))

    def batches(self) -> Iterator[Batch]:
        window = max(1, _ROWS_PLANNED_AT_ONCE // (len(self.clients) * self.width))
        for first in range(0, int(self.steps[0]), window):
            steps = np.arange(first, min(first + window, self.steps[0]))
            planned, is_real = self._plan_chosen(steps) if self.chosen else self._plan(steps)
            index = torch.from_numpy(planned).to(self.x.device)
            real = torch.from_numpy(is_real).to(self.x.device)
            real = real.to(torch.promote_types(self.inputs, torch.float32))
            sizes = is_real.sum(-1)
            share = real / real.sum(-1, keepdim=True)
            at_work = (self.steps > steps[:, None]).sum(axis=1).tolist()
            if isinstance(self.x, Reader):
                rows: Iterator[tuple[Any, Tensor]] = (
                    self._read(self.x, planned[step, :count], is_real[step, :count], first + step)
                    for step, count in enumerate(at_work)
                )
            else:
                rows = self._taken(self.x, index, at_work)
            by_step = zip(rows, _by_step(real), _by_step(share), sizes, strict=True)
            for step, ((x, y), *own) in enumerate(by_step, first):
                if self.augment:
                    keys = (step, self.clients[: len(y), None], np.arange(self.width))
                    x = augmented(x, self.augment.bits(self.number, *keys))
                if self.relabel:
                    y = self.relabel(y, self.clients[: len(y)])
                is_whole = at_work[step - first] == len(self.clients)
                yield Batch(x, y, *(own if is_whole else (each[: len(y)] for each in own)))

    def _taken(self, x: Tensor, index: Tensor, at_work: list[int]) -> Iterator[tuple[Any, Tensor]]:
        """Each step's x and y. Small ones are taken several at once, which costs as much as one."""
        values = index[0].numel() * math.prod(x.shape[1:])
        most, step = min(max(1, _VALUES_TAKEN_AT_ONCE // values), _STEPS_SLICED_AT_ONCE), 0
        for count, same in itertools.groupby(at_work):
            end = step + len(list(same))
            for first in range(step, end, most):
                rows = index[first : min(first + most, end), :count]
                yield from zip(take(x, rows, self.inputs), take(self.y, rows), strict=True)
            step = end

    def _read(self, reader: Reader, rows: Ints, is_real: Bools, step: int) -> tuple[Any, Tensor]:
        """[clients, width, ...] Each real row is read once, and a client's last fills its batch."""
        x, y = reader.read(rows[is_real], self.inputs, self.number, step)
        places = torch.from_numpy(is_real.cumsum().reshape(is_real.shape) - 1).to(y.device)
        return indexed(x, places), y[places]

    def _plan(self, steps: Ints) -> tuple[Ints, Bools]:
        """[steps, clients, width] Row numbers for a run of steps, and which are not padding."""
        per_epoch = -(-self.counts // self.width)
        epoch, batch = np.divmod(np.minimum(steps[:, None], self.steps - 1), per_epoch)
        place = (batch * self.width)[..., None] + np.arange(self.width)
        is_real = place < self.counts[:, None]
        if (per_epoch == 1).all():
            return self.starts[:, None] + place * is_real, is_real

        # Shuffle every (client, epoch) in one sort: its number goes above the random bits.
        epochs = epoch[-1] - epoch[0] + 1
        owner = np.repeat(np.arange(len(epochs)), epochs)
        sizes = self.counts[owner]
        seeds = self.shuffle.bits(self.number, self.clients[owner], ranges(epoch[0], epochs))
        rows = ranges(np.zeros_like(sizes), sizes)
        keys = extend(np.repeat(seeds, sizes), rows) >> np.uint64(22)
        keys |= np.repeat(np.arange(len(sizes), dtype=np.uint64) << np.uint64(42), sizes)
        shuffled = rows[np.argsort(keys)]
        # A shard that is one batch keeps its order, as above, so dropout falls on the same rows.
        shuffled = np.where(np.repeat(per_epoch[owner] == 1, sizes), rows, shuffled)
        begins = offsets(sizes)[offsets(epochs) + epoch - epoch[0]]
        return self.starts[:, None] + shuffled[begins[..., None] + place * is_real], is_real

    def _plan_chosen(self, steps: Ints) -> tuple[Ints, Bools]:
        """`_plan` where each epoch keeps only the chosen rows of its shuffle."""
        plans = []
        for client, epochs in zip(self.clients.tolist(), self.chosen or [], strict=True):
            batches = []
            for epoch, chosen in enumerate(epochs):
                keys = self.shuffle.bits(self.number, client, epoch, np.arange(len(chosen)))
                order = np.argsort(keys >> np.uint64(22))
                rows = order[chosen[order]]
                batches.append(np.pad(rows, (0, -len(rows) % self.width), constant_values=-1))
            plan = np.concatenate(batches).reshape(-1, self.width)
            plans.append(plan[np.minimum(steps, len(plan) - 1)])
        planned = np.stack(plans, axis=1)
        return self.starts[:, None] + planned.clip(min=0), planned >= 0


def _by_step(values: Tensor) -> Iterator[Tensor]:
    for first in range(0, len(values), _STEPS_SLICED_AT_ONCE):
        yield from values[first : first + _STEPS_SLICED_AT_ONCE]
