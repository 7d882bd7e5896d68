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
from raysim.job.user_code.seeding import ClientDraws, generator_states, seeded
from raysim.models.flat import Layout, flatten_buffers
from raysim.models.parameters import Parameters
from raysim.rules.algorithms.fedprox import FedProx
from raysim.rules.compose import local_optimizer
from raysim.rules.masks import mask_of, scale_of
from raysim.rules.rule import ON_ALL_UPLOADS, Rule, having
from raysim.rules.survival import is_measured, surviving_part
from raysim.rules.views import Local, Vectors
from raysim.training.at_work import AtWork, Batches, Received
from raysim.training.batches import Group
from raysim.training.descent import checked, optimizer_of, shift_of
from raysim.training.relabelling import Relabelling
from raysim.training.reply import BUFFERS, LOSS_RMS, SURVIVED, UPDATE, UPLOAD, Reply
from raysim.training.stacked.trainer import StackedTrainer
from raysim.training.trainer import Trainer, Unstackable
from raysim.util.arrays import Array, Ints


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
    outputs: int = 0  # the data's classes, or values to predict

    @staticmethod
    def of(job: Job, rows: Ints, outputs: int = 0) -> "Settings":
        sizes = {name: segment.clients for name, segment in job.segments.items()}
        is_equal, augment = job.algorithm.weighting == "equal", bool(job.data.augment)
        return Settings(
            job.seed, job.local, rows, sizes, is_equal, augment, job.has_users_methods, outputs
        )

    def relabelling(self, rules: list[Rule]) -> Relabelling | None:
        own = having(rules, "relabel")
        return Relabelling(own, self.segment_sizes, self.outputs) if own else None

    @property
    def batch_size(self) -> int:
        return 2**62 if self.keys.batch_size == "all" else self.keys.batch_size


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
        self._scale = functools.lru_cache(4)(self._scale_of)

        self._shifting, self._uploading = having(rules, "gradient_shift"), having(rules, "upload")
        self._is_measured = [is_measured(rule) for rule in self._uploading]
        self._is_masked = bool(having(rules, "parameter_mask"))
        self._sends_each = bool(having(rules, *ON_ALL_UPLOADS))
        self._keeps_some = parameters.shared_size < parameters.size
        self._needs_updates = bool(self._uploading or self._sends_each or self._keeps_some)
        # A stack can take its steps as the gradient passes back, unless a rule must see them.
        self._optimizer = optimizer_of(rules) if isinstance(trainer, StackedTrainer) else None
        # Model-sized vectors that a client touches at each step. Fused SGD needs none of its own.
        states = sum(len(rule.client_state) for rule in rules)
        steering = len(having(rules, "gradient", "gradient_shift")) + self._is_masked
        self._copies = 2 + steering + states
        if self._optimizer:
            self._copies = self._needs_updates + (3 if self._optimizer.betas else 0)

    def group_size(self, waiting: Group) -> int:
        return self._trainer.group_size(waiting, self._copies)

    def after_failure(self, stack: Group) -> list[Group]:
        """One bad client spoils its stack's sum, so the stack is halved until that one is alone.

        But where lone clients have another trainer, the fault may be the stack's own.
        """
        count = len(stack.clients)
        size = -(-count // 2) if self._trainer.for_clients(1) is self._trainer else 1
        return [stack[first : first + size] for first in range(0, count, size)]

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
        at_work = self._at_work(received, group, batches)
        local = functools.cache(lambda: self._local(at_work, remembered))
        buffers = at_work.buffers()
        with self._seeded(at_work):
            if self._optimizer and isinstance(at_work.trainer, StackedTrainer):
                reply = self._in_one_pass(at_work, local, buffers, weights, measure)
            else:
                reply = self._stepwise(at_work, local(), buffers, weights, measure)
        if buffers:
            rows = self._settings.rows[group.clients]
            shares = np.ones(len(rows)) if self._settings.equal_weights else rows.astype(float)
            each = flatten_buffers(buffers, len(rows)).cpu().numpy()
            reply.summed[BUFFERS] = np.append(shares @ each, shares.sum())
        return reply

    @torch.no_grad()
    def alone(
        self, received: Received, group: Group, batches: Batches, models: Tensor
    ) -> tuple[Tensor, Tensor]:
        """[clients, parameters] models, trained by no method; and [clients, buffers]."""
        at_work = self._at_work(received, group, batches)
        local = replace(
            self._local(at_work, STATELESS), _model=models.clone(), mask=None, scale=None
        )
        buffers = at_work.buffers()
        with self._seeded(at_work):
            at_work.descend(local, buffers, local_optimizer(self._settings.keys))
        return local.model, flatten_buffers(buffers, len(models))

    def _in_one_pass(
        self,
        at_work: AtWork,
        local: Callable[[], Local],
        buffers: Vectors,
        weights: Tensor,
        measure: bool,
    ) -> Reply:
        """With each step taken as the gradient passes back."""
        trainer, start, group = at_work.trainer, at_work.received.start, at_work.group
        assert self._optimizer
        assert isinstance(trainer, StackedTrainer)
        shifts = [shift_of(rule, local()) for rule in self._shifting]
        optimizer = replace(self._optimizer, lr=group.lr, pull=sum(pull for pull, _ in shifts))
        offsets = [offset for _, offset in shifts if offset is not None]
        offset = functools.reduce(torch.add, offsets) if offsets else None
        is_summed = not (offsets or self._needs_updates)
        with torch.inference_mode() if is_summed and not trainer.calls_module else torch.no_grad():
            batches = at_work.batches()
            stack = trainer.descend(
                start, buffers, at_work.draws, group, batches, optimizer, offset
            )
            if is_summed:
                total, norm = stack.summed(weights, measure)
                numbers = _numbers(stack.losses, norm)
                return Reply(group.clients, _arrays({UPLOAD: total}), each=numbers)
        update = stack.updates()
        if self._keeps_some or any(rule.writes_into_update for rule in self._uploading):
            done = replace(local(), _model=start + update)
        else:
            done = replace(local(), _moved=update)
        return self._upload(update, stack.losses, done, weights, measure)

    def _stepwise(
        self, at_work: AtWork, local: Local, buffers: Vectors, weights: Tensor, measure: bool
    ) -> Reply:
        """With every gradient formed, so that the rules can see it."""
        model = local.model.clone(memory_format=torch.contiguous_format)
        for rule in having(self._rules, "initial_model"):
            made = checked(rule.initial_model(model, local), model, rule, "initial_model")
            model.copy_(made)
        if local.mask is not None:
            model.mul_(local.mask)
        local = replace(local, _model=model)
        losses = at_work.descend(local, buffers, self._rules)
        update = model - local.start
        if local.mask is not None:
            local = replace(local, _moved=update.mul_(local.mask).clone())
        return self._upload(update, losses, local, weights, measure)

    def _upload(
        self, update: Tensor, losses: Tensor, local: Local, weights: Tensor, measure: bool
    ) -> Reply:
        if self._keeps_some:
            update[:, self._parameters.kept] = 0
        norm = update.norm(dim=1) if measure else None
        weighted = {UPDATE: weights @ update} if measure and self._uploading else {}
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

    def _at_work(self, received: Received, group: Group, batches: Batches) -> AtWork:
        trainer = self._trainer.for_clients(len(group.clients))
        draws = ClientDraws(self._settings.seed, group.number, group.clients, received.start.device)
        return AtWork(trainer, self._layout, received, group, batches, draws)

    @contextlib.contextmanager
    def _seeded(self, at_work: AtWork) -> Iterator[None]:
        draws, calls_module = at_work.draws, at_work.trainer.calls_module
        if not (calls_module or self._settings.has_users_methods):
            yield
            return
        with seeded(draws.seed, draws.number, int(draws.clients[0]), device=draws.device):
            before = calls_module and len(draws.clients) > 1 and generator_states(draws.device)
            yield
            if before and generator_states(draws.device) != before:
                raise Unstackable("something drew random numbers for all its clients at once")

    def _local(self, at_work: AtWork, remembered: Remembered) -> Local:
        received, group = at_work.received, at_work.group
        start, settings = received.start, self._settings
        segment = self._segment_ends.searchsorted(group.clients, "right")
        mask = None
        if self._is_masked:
            mask = torch.stack([self._mask(each, group.number) for each in segment]).to(start)

        scale = None
        if having(self._rules, "parameter_scale"):
            scale = torch.stack([self._scale(each, group.number) for each in segment]).to(start)

        def train_beside(models: Tensor, pull: float) -> Tensor:
            local = replace(self._local(at_work, remembered), _model=models)
            rules = [FedProx(pull), *local_optimizer(settings.keys)]
            at_work.descend(local, at_work.buffers(), rules)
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
            shard_gradient=at_work.shard_gradient,
            train_beside=train_beside,
            mask=mask,
            scale=scale,
        )

    def _scale_of(self, segment: int, number: int) -> Tensor:
        return scale_of(self._rules, self._segment_names[segment], number, self._parameters)

    def _mask_of(self, segment: int, number: int) -> Tensor:
        name = self._segment_names[segment]
        return mask_of(self._rules, name, number, self._parameters, self._settings.seed)


def _arrays(tensors: Vectors) -> dict[str, Array]:
    return {name: each.cpu().numpy() for name, each in tensors.items()}


def _numbers(losses: Tensor, norm: Tensor | None) -> dict[str, Array]:
    """`losses` is [2, clients]: the mean row loss, and the mean of its square."""
    mean, square = losses.cpu().numpy().astype(float)
    numbers = {"train_loss": mean, LOSS_RMS: np.sqrt(square)}
    return numbers if norm is None else numbers | _arrays({"update_norm": norm})
