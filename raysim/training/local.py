"""One stack's round, from the global model to its upload, as fast as the rules allow."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raysim.job.schema.job import Job
from raysim.job.schema.job import Local as LocalKeys
from raysim.job.user_code.seeding import seeded
from raysim.models.flat import Layout, flatten_buffers
from raysim.models.parameters import Parameters
from raysim.rules.algorithms.fedprox import FedProx
from raysim.rules.compose import local_optimizer
from raysim.rules.masks import mask_of
from raysim.rules.rule import Rule, having
from raysim.rules.survival import is_measured, surviving_part
from raysim.rules.views import Local, Vectors
from raysim.training.batches import Batch, Group
from raysim.training.descent import checked, descend, shift_of
from raysim.training.reply import BUFFERS, LOSS_RMS, SURVIVED, UPDATE, UPLOAD, Reply
from raysim.training.stacked.trainer import StackedTrainer
from raysim.training.trainer import Trainer
from raysim.util.arrays import Array, Ints

_GRADIENT_ROWS = 1024
Batches = Callable[[], Iterator[Batch]]  # the same ones at every call


@dataclass(frozen=True)
class Settings:
    """What clients need to know of the job and of the fleet."""

    seed: int
    keys: LocalKeys
    rows: Ints  # [clients] for the whole fleet
    segment_sizes: dict[str, int]
    equal_weights: bool = False  # for the buffers, which otherwise go by rows
    augment: bool = False
    has_users_methods: bool = False  # whose hooks may draw from the global generators

    @staticmethod
    def of(job: Job, rows: Ints) -> "Settings":
        sizes = {name: segment.clients for name, segment in job.segments.items()}
        is_equal, augment = job.algorithm.weighting == "equal", bool(job.data.augment)
        return Settings(job.seed, job.local, rows, sizes, is_equal, augment, job.has_users_methods)

    @property
    def batch_size(self) -> int:
        return 2**62 if self.keys.batch_size == "all" else self.keys.batch_size


@dataclass(frozen=True)
class Received:
    """What the server sent, on the device."""

    start: Tensor
    buffers: Tensor
    broadcast: Vectors


@dataclass(frozen=True)
class Remembered:
    """A copy of some clients' state, which the rules change in place."""

    state: Vectors  # [clients, parameters] each
    is_new: Tensor  # [clients, 1]


STATELESS = Remembered({}, torch.empty(0, 1, dtype=torch.bool))


class LocalTraining:
    def __init__(
        self,
        settings: Settings,
        rules: list[Rule],
        trainer: Trainer,
        layout: Layout,
        parameters: Parameters,
    ) -> None:
        self._settings, self._rules, self._trainer = settings, rules, trainer
        self._layout, self._parameters = layout, parameters
        self._all_rows, self._segment_names = int(settings.rows.sum()), [*settings.segment_sizes]
        self._segment_ends = np.cumsum([*settings.segment_sizes.values()])
        self._mask = functools.lru_cache(4)(self._mask_of)

        self._shifting, self._uploading = having(rules, "gradient_shift"), having(rules, "upload")
        self._is_measured = [is_measured(rule) for rule in self._uploading]
        self._is_masked = bool(having(rules, "parameter_mask"))
        self._sends_each = bool(having(rules, "aggregate"))
        self._keeps_some = parameters.shared_size < parameters.size
        self._needs_updates = bool(self._uploading or self._sends_each or self._keeps_some)
        # A stack can take its steps as the gradient passes back, unless a rule must see them.
        sees_steps = having(rules, "gradient", "initial_model", "parameter_mask", "loss_term")
        self._fused = trainer if isinstance(trainer, StackedTrainer) and not sees_steps else None
        # Model-sized vectors that a client touches at each step. Fused, that is at most an offset.
        states = sum(len(rule.client_state) for rule in rules)
        steering = len(having(rules, "gradient", "gradient_shift")) + self._is_masked
        self._copies = int(self._needs_updates) if self._fused else 2 + steering + states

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
    ) -> Reply:
        local = functools.cache(lambda: self._local(received, group, batches, remembered))
        with self._seeded(group, received.start):
            if self._fused is None:
                return self._stepwise(local(), received, batches, weights, measure)
            return self._in_one_pass(local, received.start, group, batches, weights, measure)

    def _in_one_pass(
        self,
        local: Callable[[], Local],
        start: Tensor,
        group: Group,
        batches: Batches,
        weights: Tensor,
        measure: bool,
    ) -> Reply:
        """With each step taken as the gradient passes back."""
        assert self._fused
        shifts = [shift_of(rule, local()) for rule in self._shifting]
        pull = sum(pull for pull, _ in shifts)
        offsets = [offset for _, offset in shifts if offset is not None]
        if not (offsets or self._needs_updates):
            total, losses, norm = self._fused.summed(
                start, group, batches(), group.lr, pull, weights, measure
            )
            return Reply(group.clients, _arrays({UPLOAD: total}), each=_numbers(losses, norm))
        offset = functools.reduce(torch.add, offsets) if offsets else None
        update, losses = self._fused.updates(start, group, batches(), group.lr, pull, offset)
        if self._keeps_some or any(rule.writes_into_update for rule in self._uploading):
            done = replace(local(), _model=start + update)
        else:
            done = replace(local(), _moved=update)
        return self._upload(update, losses, done, weights, measure)

    @torch.no_grad()
    def alone(self, received: Received, group: Group, batches: Batches, models: Tensor) -> Tensor:
        """Train [clients, parameters] models in place, by no method. Returns [buffers]."""
        local = replace(self._local(received, group, batches, STATELESS), _model=models, mask=None)
        buffers = self._layout.buffers(received.buffers)
        with self._seeded(group, models):
            descend(self._trainer, local, buffers, batches(), local_optimizer(self._settings.keys))
        return flatten_buffers(buffers)

    def _stepwise(
        self, local: Local, received: Received, batches: Batches, weights: Tensor, measure: bool
    ) -> Reply:
        """With every gradient formed, so that the rules can see it."""
        model = local.model.clone(memory_format=torch.contiguous_format)
        for rule in having(self._rules, "initial_model"):
            made = checked(rule.initial_model(model, local), model, rule, "initial_model")
            model.copy_(made)
        if local.mask is not None:
            model.mul_(local.mask)
        local, buffers = replace(local, _model=model), self._layout.buffers(received.buffers)
        losses = descend(self._trainer, local, buffers, batches(), self._rules)
        update = model - local.start
        if local.mask is not None:
            local = replace(local, _moved=update.mul_(local.mask).clone())
        reply = self._upload(update, losses, local, weights, measure)
        if buffers:
            settings = self._settings
            weight = 1 if settings.equal_weights else settings.rows[local.clients[0]]
            with_one = torch.nn.functional.pad(flatten_buffers(buffers), (0, 1), value=1)
            reply.summed |= _arrays({BUFFERS: with_one * float(weight)})
        return reply

    def _upload(
        self, update: Tensor, losses: Tensor, local: Local, weights: Tensor, measure: bool
    ) -> Reply:
        if self._keeps_some:
            update[:, self._parameters.kept] = 0
        norm = update.norm(dim=1) if measure else None
        weighted = {UPDATE: weights @ update} if measure else {}
        local = replace(local, train_loss=losses[0])
        update, survived = self._through_rules(update, local)
        if local.mask is not None:
            update = update * local.mask
        weighted[UPLOAD] = weights @ update
        each = local.measured | survived | ({UPLOAD: update} if self._sends_each else {})
        return Reply(
            local.clients,
            _arrays(weighted),
            _arrays(local.sums),
            _numbers(losses, norm) | _arrays(each),
        )

    def _through_rules(self, update: Tensor, local: Local) -> tuple[Tensor, Vectors]:
        """The upload; and if any rule's change to it is measured, the part that survived them."""
        survived: Vectors = {}
        for rule, measured in zip(self._uploading, self._is_measured, strict=True):
            before = update.clone() if measured and rule.writes_into_update else update
            update = checked(rule.upload(update, local), update, rule, "upload")
            if measured:
                so_far = survived.get(SURVIVED, before.new_ones(len(before)))
                is_same = update is before
                survived[SURVIVED] = so_far if is_same else so_far * surviving_part(update, before)
        return update, survived

    def _seeded(self, group: Group, like: Tensor) -> contextlib.AbstractContextManager[None]:
        if isinstance(self._trainer, StackedTrainer) and not self._settings.has_users_methods:
            return contextlib.nullcontext()
        return seeded(self._settings.seed, group.number, int(group.clients[0]), device=like.device)

    def _local(
        self, received: Received, group: Group, batches: Batches, remembered: Remembered
    ) -> Local:
        start, settings = received.start, self._settings
        segment = self._segment_ends.searchsorted(group.clients, "right")
        mask = None
        if self._is_masked:
            mask = torch.stack([self._mask(each, group.number) for each in segment]).to(start)

        def train_beside(models: Tensor, pull: float) -> Tensor:
            local = replace(self._local(received, group, batches, remembered), _model=models)
            rules = [FedProx(pull), *local_optimizer(settings.keys)]
            descend(self._trainer, local, self._layout.buffers(received.buffers), batches(), rules)
            return models

        return Local(
            number=group.number,
            lr=group.lr,
            momentum=settings.keys.momentum,
            start=start,
            parameters=self._parameters,
            clients=group.clients,
            segment=segment,
            segment_names=self._segment_names,
            steps=start.new_tensor(group.steps)[:, None],
            fair_share=start.new_tensor(settings.rows[group.clients] / self._all_rows)[:, None],
            fleet_size=len(settings.rows),
            broadcast=received.broadcast,
            state=remembered.state,
            is_new=remembered.is_new,
            shard_gradient=lambda: self._shard_gradient(received, group),
            train_beside=train_beside,
            mask=mask,
        )

    def _mask_of(self, segment: int, number: int) -> Tensor:
        name = self._segment_names[segment]
        return mask_of(self._rules, name, number, self._parameters, self._settings.seed)

    def _shard_gradient(self, received: Received, group: Group) -> Tensor:
        start, buffers = received.start, self._layout.buffers(received.buffers)
        gradients = start.new_zeros(len(group.clients), len(start))
        differentiate = self._trainer.at(start[None].clone(), buffers)
        steps = -(-group.counts // _GRADIENT_ROWS)
        whole = replace(group, steps=steps, batch_size=_GRADIENT_ROWS, chosen=None, augment=None)
        for place, rows in enumerate(group.counts.tolist()):
            for batch in whole[place : place + 1].batches():
                gradients[place] += differentiate(batch, None)[0][0] * (batch.real.sum() / rows)
        return gradients


def _arrays(tensors: Vectors) -> dict[str, Array]:
    return {name: each.cpu().numpy() for name, each in tensors.items()}


def _numbers(losses: Tensor, norm: Tensor | None) -> dict[str, Array]:
    """`losses` is [2, clients]: the mean row loss, and the mean of its square."""
    mean, square = losses.cpu().numpy().astype(float)
    numbers = {"train_loss": mean, LOSS_RMS: np.sqrt(square)}
    return numbers if norm is None else numbers | _arrays({"update_norm": norm})
