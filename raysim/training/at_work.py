"""A group of clients that is about to train, with what it received and the trainer for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from torch import Tensor

from raysim.job.user_code.seeding import ClientDraws
from raysim.models.flat import Layout
from raysim.rules.rule import Rule, having
from raysim.rules.views import Local, Vectors
from raysim.training.batches import Batch, Group
from raysim.training.descent import descend, optimizer_of
from raysim.training.loop import LoopTrainer
from raysim.training.trainer import Trainer

_GRADIENT_ROWS = 1024
Batches = Callable[[], Iterator[Batch]]  # the same ones at every call


@dataclass(frozen=True)
class Received:
    """What the server sent, on the device."""

    start: Tensor
    buffers: Tensor
    broadcast: Vectors


@dataclass(frozen=True)
class AtWork:
    trainer: Trainer
    layout: Layout
    received: Received
    group: Group
    batches: Batches
    draws: ClientDraws

    def buffers(self) -> Vectors:
        """[clients, ...] each: new copies of those that were received."""
        return self.layout.buffers(self.received.buffers.expand(len(self.group.clients), -1))

    def descend(self, local: Local, buffers: Vectors, rules: list[Rule]) -> Tensor:
        """Move `local.model` through its steps. Returns the losses of `LossTally.means`."""
        optimizer = None if having(rules, "gradient_shift") else optimizer_of(rules)
        if optimizer and isinstance(self.trainer, LoopTrainer):
            optimizer = replace(optimizer, lr=local.lr)
            return self.trainer.descend(local.model, buffers, self.batches(), optimizer)
        return descend(self.trainer, local, buffers, self.draws, self.batches(), rules)

    def shard_gradient(self) -> Tensor:
        """[clients, parameters] Over all of each client's rows, at the model that was received."""
        group, start = self.group, self.received.start[None].clone()
        gradients = start.new_zeros(len(group.clients), start.shape[1])
        steps = -(-group.counts // _GRADIENT_ROWS)
        whole = replace(group, steps=steps, batch_size=_GRADIENT_ROWS, chosen=None, augment=None)
        for place, rows in enumerate(group.counts.tolist()):
            one, buffers = slice(place, place + 1), self.layout.buffers(self.received.buffers[None])
            differentiate = self.trainer.at(start, buffers, self.draws[one])
            for batch in whole[one].batches():
                gradients[one] += differentiate(batch, None).means * (batch.real.sum() / rows)
        return gradients
