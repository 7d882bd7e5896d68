"""One stack's round, from the global model to its upload, as fast as the rules allow."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import seeded
from raysim.models.flat import Layout, flatten_buffers
from raysim.rules.affine import Affine
from raysim.rules.algorithms.ditto import FedPer
from raysim.rules.algorithms.fedprox import FedProx
from raysim.rules.choose import local_optimizer
from raysim.rules.rule import Local, Rule, Vectors, is_built_in, overrides
from raysim.training.batches import Batch, Group
from raysim.training.stacked.trainer import StackedTrainer
from raysim.training.trainer import LossTally, Trained, Trainer
from raysim.util.arrays import Ints

_GRADIENT_ROWS = 1024

Batches = Callable[[], Iterator[Batch]]  # the same ones at every call


@dataclass(frozen=True)
class Received:
    """What the server sent, on the device."""

    start: Tensor
    buffers: Tensor
    broadcast: Vectors


@dataclass(frozen=True)
class Remembered:
    """A copy of some clients' state."""

    state: Vectors  # [clients, parameters] each
    is_new: Tensor  # [clients, 1]


STATELESS = Remembered({}, torch.empty(0, 1, dtype=torch.bool))


class LocalTraining:
    def __init__(
        self, job: Job, rows: Ints, rules: list[Rule], trainer: Trainer, layout: Layout
    ) -> None:
        """`rows` is [clients] for the whole fleet."""
        self._job, self._rows, self._all_rows = job, rows, int(rows.sum())
        self._trainer, self._layout = trainer, layout
        self._keeping = [rule for rule in rules if isinstance(rule, FedPer)]
        self._steering = [rule for rule in rules if overrides(rule, "gradient")]
        self._shaping = [rule for rule in rules if overrides(rule, "upload")]
        self._affine = [
            rule
            for rule in self._steering
            if isinstance(rule, Affine) and type(rule).gradient is Affine.gradient
        ]
        self._pull = sum(rule.pull for rule in self._affine)
        is_affine = len(self._affine) == len(self._steering) and not self._keeping
        self._fused = trainer if is_affine and isinstance(trainer, StackedTrainer) else None
        states = sum(len(rule.client_state) for rule in rules)
        # Model-sized vectors that a client touches at each step. Fused, that is at most an offset.
        self._copies = int(bool(self._shaping)) if self._fused else 2 + len(self._steering) + states

    def group_size(self, steps: Ints, widths: Ints) -> int:
        return self._trainer.group_size(steps, widths, self._copies)

    @torch.no_grad()
    def train(
        self,
        received: Received,
        group: Group,
        batches: Batches,
        remembered: Remembered,
        weights: Tensor,
        measure: bool,
    ) -> Trained:
        start, lr = received.start, self._job.local.lr_in(group.number)
        if self._fused and not self._shaping:
            return self._fused.summed(start, group, batches(), lr, self._pull, weights, measure)
        local = self._local(received, group, batches, remembered)
        if self._fused:
            offsets = [each for rule in self._affine if (each := rule.offset(local)) is not None]
            offset = functools.reduce(torch.add, offsets) if offsets else None
            update, losses = self._fused.updates(start, group, batches(), lr, self._pull, offset)
            # A user's hook may read the models, and may write into the update that it is handed.
            is_plain = all(map(is_built_in, self._shaping))
            local = (
                replace(local, _moved=update) if is_plain else replace(local, model=start + update)
            )
            return self._upload(update, losses, local, weights, measure)

        local = replace(local, model=local.model.clone(memory_format=torch.contiguous_format))
        buffers, client = self._layout.buffers(received.buffers), int(group.clients[0])
        with self._luck(group, start):
            for rule in self._keeping:
                rule.begin(local)
            losses = self._descend(local, buffers, batches(), self._steering)
            update = local.model - start
            for rule in self._keeping:
                rule.end(update, local)
            trained = self._upload(update, losses, local, weights, measure)
        if not buffers:
            return trained
        say = 1 if self._job.algorithm.weighting == "equal" else self._rows[client]
        with_one = torch.nn.functional.pad(flatten_buffers(buffers), (0, 1), value=1)
        return replace(trained, buffers=with_one * float(say))

    @torch.no_grad()
    def alone(
        self, received: Received, group: Group, batches: Batches, models: Tensor, lr: float
    ) -> Tensor:
        """Train [clients, parameters] models in place, by no method. Returns [buffers]."""
        local = replace(self._local(received, group, batches, STATELESS), model=models, lr=lr)
        buffers = self._layout.buffers(received.buffers)
        with self._luck(group, models):
            self._descend(local, buffers, batches(), local_optimizer(self._job))
        return flatten_buffers(buffers)

    def _luck(self, group: Group, like: Tensor) -> contextlib.AbstractContextManager[None]:
        if isinstance(self._trainer, StackedTrainer):
            return contextlib.nullcontext()
        return seeded(self._job.seed, group.number, int(group.clients[0]), device=like.device)

    def _descend(
        self, local: Local, buffers: Vectors, batches: Iterator[Batch], rules: list[Rule]
    ) -> Tensor:
        """Move `local.model` through its steps, showing the rules each gradient."""
        differentiate = self._trainer.at(local.model, buffers)
        tally = LossTally(local.start, len(local.model))
        for step, batch in enumerate(batches, 1):
            at_work = local.at_step(step, len(batch.x))
            gradient, losses = differentiate(batch)
            for rule in rules:
                gradient = rule.gradient(gradient, at_work)
            at_work.model.sub_(gradient, alpha=local.lr)
            tally.add(losses, batch)
        return tally.means()

    def _upload(
        self, update: Tensor, losses: Tensor, local: Local, weights: Tensor, measure: bool
    ) -> Trained:
        norm, plain = (update.norm(dim=1), weights @ update) if measure else (None, None)
        for rule in self._shaping:
            update = rule.upload(update, local)
        return Trained(
            weights @ update, losses, norm, plain, local.sums, local.state, measured=local.measured
        )

    def _local(
        self, received: Received, group: Group, batches: Batches, remembered: Remembered
    ) -> Local:
        start = received.start

        def train_beside(models: Tensor, pull: float) -> Tensor:
            local = replace(self._local(received, group, batches, remembered), model=models)
            rules = [FedProx(pull), *local_optimizer(self._job)]
            self._descend(local, self._layout.buffers(received.buffers), batches(), rules)
            return models

        return Local(
            number=group.number,
            lr=self._job.local.lr_in(group.number),
            start=start,
            model=start.expand(len(group.clients), -1),
            steps=start.new_tensor(group.steps)[:, None],
            fair_share=start.new_tensor(self._rows[group.clients] / self._all_rows)[:, None],
            fleet_size=len(self._rows),
            broadcast=received.broadcast,
            state=remembered.state,
            shard_gradient=lambda: self._shard_gradient(received, group),
            clients=group.clients,
            is_new=remembered.is_new,
            train_beside=train_beside,
        )

    def _shard_gradient(self, received: Received, group: Group) -> Tensor:
        start, buffers = received.start, self._layout.buffers(received.buffers)
        gradients = start.new_zeros(len(group.clients), len(start))
        differentiate = self._trainer.at(start[None].clone(), buffers)
        steps = -(-group.counts // _GRADIENT_ROWS)
        whole = replace(group, steps=steps, batch_size=_GRADIENT_ROWS, chosen=None, augment=None)
        for place, rows in enumerate(group.counts.tolist()):
            for batch in whole[place : place + 1].batches():
                gradients[place] += differentiate(batch)[0][0] * (batch.real.sum() / rows)
        return gradients
