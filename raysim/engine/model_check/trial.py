"""Three clients' gradients on a few rows by the loop, which a stack must then give too."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.job.user_code.seeding import ClientDraws, seeded
from raysim.models.flat import Layout, averaged, flatten, flatten_buffers
from raysim.models.spec import Mask
from raysim.models.task import Task
from raysim.training.batches import Batch
from raysim.training.loop import LoopTrainer
from raysim.training.reader import indexed
from raysim.training.stacked.mapped.draws import DropoutInputs
from raysim.training.trainer import Trainer, Unstackable

_CLIENTS = 3


@dataclass(frozen=True)
class Result:
    gradients: Tensor  # [clients, parameters]
    losses: Tensor  # [clients, rows]
    buffers: Tensor  # [clients, buffers]

    def is_close_to(self, expected: "Result") -> bool:
        pairs = zip(vars(self).values(), vars(expected).values(), strict=True)
        return all(((a - b).norm(dim=1) <= 1e-3 * b.norm(dim=1)).all() for a, b in pairs)


class Trial:
    """The clients' models are moved a little, so that no weight of 0 hides a difference."""

    def __init__(self, module: nn.Module, task: Task, x: Any, y: Tensor, fewer: int = 3) -> None:
        """Two clients have all the rows, in opposite orders, and a third has `fewer`."""
        start, sizes = flatten(module), np.array([len(y), len(y), fewer])
        with seeded(0):
            self.models = start + 0.01 * torch.rand(_CLIENTS, len(start), dtype=start.dtype)
        self._layout, self._buffers = Layout(module), flatten_buffers(averaged(module))
        real = start.new_tensor(np.arange(len(y)) < sizes[:, None])
        rows = torch.stack([order := torch.arange(len(y)), order.flip(0), order.roll(1)])
        self.batch = Batch(indexed(x, rows), y[rows], real, real / real.sum(1, True), sizes)
        self._loop = LoopTrainer(module, task)
        inputs, alone = [DropoutInputs() for _ in sizes], []
        for client, noting in enumerate(inputs):
            with noting:
                alone.append(vars(self._alone(client, self.batch_of(client))).values())
        self._expected = Result(*map(torch.cat, zip(*alone, strict=True)))
        self.masks: tuple[Mask, ...] = inputs[0].masks(inputs[-1])

    def batch_of(self, client: int) -> Batch:
        one = slice(client, client + 1)
        return Batch(*(indexed(each, one) for each in vars(self.batch).values()))

    def check(self, trainer: Trainer) -> None:
        if not self._result(trainer, slice(_CLIENTS), self.batch).is_close_to(self._expected):
            raise Unstackable("stacking gave a different gradient in a trial on a few rows")

    def keeps_rows_apart(self) -> bool:
        """Whether a row of NaNs, or of token 0, changes the loss of no other."""
        x = (batch := self.batch_of(0)).x
        spoilt = {name: _spoilt(x[name]) for name in x} if isinstance(x, dict) else _spoilt(x)
        losses = self._alone(0, replace(batch, x=spoilt)).losses
        return torch.equal(losses[0, :-1], self._expected.losses[0, :-1])

    def _alone(self, client: int, batch: Batch) -> Result:
        with seeded(0, 0, client):
            return self._result(self._loop, slice(client, client + 1), batch)

    def _result(self, trainer: Trainer, some: slice, batch: Batch) -> Result:
        models = self.models[some].clone()
        buffers = self._layout.buffers(self._buffers.expand(len(models), -1))
        draws = ClientDraws(0, 0, np.arange(_CLIENTS)[some], None)
        with torch.no_grad():
            gradients, losses, _ = trainer.at(models, buffers, draws)(batch, None)
        return Result(gradients, losses * batch.real, flatten_buffers(buffers, len(models)))


def _spoilt(x: Tensor) -> Tensor:
    return x.index_fill(1, torch.tensor(x.shape[1] - 1), torch.nan if x.is_floating_point() else 0)
